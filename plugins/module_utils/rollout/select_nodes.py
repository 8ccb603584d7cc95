"""The start of a run: find each host in Slurm, and sort the nodes by what this run has to do with them."""

from __future__ import annotations

import re
from typing import Any, Iterable, Literal, Sequence, TypedDict

from .. import times
from ..slurm.parse import NodeState
from . import abort, machine, power, rollback, slurm_node, verdicts, waiting
from .catch_up import catch_up
from .context import Context, RolloutError
from .model import ACCEPTED, Journal, Outcome, Update, Verdict
from .settings import NodeSettings
from .slurm_node import SlurmNode
from .survey import Survey

_PREFLIGHT_KEEPS = 6 * 3600
_CERTIFICATE_KEEPS = 7 * 86400  # long enough to empty a busy fleet
_NOT_IN_SLURM = Verdict("refused", "Slurm has no node of this name", "Set driver_update_slurm_name for it.")


class Selection(TypedDict):
    """Either what the run has to do with a node, or its verdict."""

    name: str
    todo: Literal["prepare", "carry_on", None]
    verdict: dict[str, Any] | None
    needs_cleanup: bool
    from_version: str | None
    to_version: str | None
    accepted_version: str | None  # if it still runs this, it is current
    accepted_kernel: str | None  # and this
    wanted_version: str | None  # what preflight is to ask about
    needs_packages: bool  # preflight is to prepare our transaction
    gpus: int


def open_rollout(context: Context, hosts: Sequence[NodeSettings]) -> dict[str, Any]:
    survey = Survey(context)
    survey.require_site_reservation()
    names = find_in_slurm(hosts, survey.nodes.values())
    _set_targets(context, survey, {names[host.host]: host.target for host in hosts if host.host in names})
    catch_up(context, survey)
    if context.settings.reset:
        reset(context, survey)
    journals = [survey.journals[name] for name in names.values() if name in survey.journals]
    latest = rollback.latest_update(context, journals) if context.settings.purpose == "rollback" else None
    selections = {host.host: _select(context, survey, host, names.get(host.host), latest) for host in hosts}
    if latest and any(each["todo"] for each in selections.values()):
        rollback.stop_the_update(survey)
        context.store.save_rollout(survey.rollout)
        abort.give_back_untouched(context, survey, ["update"])
    context.store.save_rollout(survey.rollout)
    # Preflight needs them to be up, also before a window.
    new = [each for each in selections.values() if each["todo"] == "prepare" and not each["accepted_version"]]
    preparing = [survey.nodes[each["name"]] for each in new]
    asleep = [node for node in preparing if power.may_wake(context, node)]
    power.keep_awake(context, survey.rollout, preparing)
    power.wake(context, asleep)
    return {
        "nodes": selections,
        "waking": [] if context.read_only else [node.name for node in asleep],
        "now": context.now,
        "resolved": survey.rollout.resolved,
        "health_check_program": context.config.get("HealthCheckProgram"),
    }


def _set_targets(context: Context, survey: Survey, targets: dict[str, str]) -> None:
    """Only an update gives targets. A certification or a rollback may come in the middle of one."""
    rollout, purpose = survey.rollout, context.settings.purpose
    updates = {name: journal.target for name, journal in survey.journals.items() if journal.purpose == "update"}
    rollout.targets = known = {**updates, **rollout.targets}
    if purpose != "update":
        rollout.started = rollout.started or context.now
        journals = (survey.journals[name] for name in targets if name in survey.journals)
        carries_on = any(each.purpose == "certify" and each.outcome in ("waiting", "updating") for each in journals)
        if purpose == "certify" and (context.settings.reset or (context.settings.wait and not carries_on)):
            rollout.certifying_since = context.now
        return
    if any(known.get(name, target) != target for name, target in targets.items()):
        verdicts.forget_changes(context)
        rollout.number, rollout.started = rollout.number + 1, context.now
        rollout.proven_kinds, rollout.soaks, rollout.job_starts = [], {}, {}
    elif not set(known.values()) & set(targets.values()):
        rollout.started = context.now
    rollout.targets = {**known, **targets}


def reset(context: Context, survey: Survey) -> None:
    if context.settings.purpose == "update":
        verdicts.forget_changes(context)
    survey.rollout.stop(context.settings.purpose, None)
    for journal in list(survey.journals.values()):
        context.store.save(machine.reset(journal, context.settings.purpose))


def find_in_slurm(hosts: Iterable[NodeSettings], nodes: Iterable[NodeState]) -> dict[str, str]:
    by_name = {node.name: node for node in nodes}
    known = {alias: node.name for node in by_name.values() for alias in (node.address, node.hostname)}
    known.update({name: name for name in by_name})
    hosts_by_name: dict[str, str] = {}
    for host in hosts:
        name = next((known[candidate] for candidate in host.slurm_names if candidate in known), None)
        if name in hosts_by_name:
            raise RolloutError(f"{hosts_by_name[name]} and {host.host} are both the Slurm node {name}. Remove one.")
        if name:
            hosts_by_name[name] = host.host
    return {host: name for name, host in hosts_by_name.items()}


def why_not_ours(context: Context, survey: Survey, journal: Journal) -> Verdict | None:
    node = survey.nodes.get(journal.name)
    if node is None:
        return _NOT_IN_SLURM
    if slurm_node.is_somebody_elses(node, journal, context.settings.adoptable_reasons):
        if journal.standing == "taken" and journal.touched:
            return None  # its journey must end properly
        outcome: Outcome = "held" if journal.state == "held" else "skipped"
        action = "Run again once whoever closed it has resumed it."
        start = re.split(r"[^\w/.-]", node.reason)[0]
        if context.settings.purpose == "certify" and start:
            action = f"If the drain is yours, add -e driver_update_adoptable_reasons={start} to take it over."
        if node.reason.startswith((slurm_node.REASON_PREFIX, slurm_node.LEFT_AFTER_RESUME)):
            action = "Slurm may have closed it under our old reason. Read slurmctld's log, resume it, and run again."
        elif journal.state == "held" and slurm_node.has_registered_wrongly(node):  # a resume would skip the gate
            start = "gres/" if node.reason.startswith("gres/") else node.reason.split(" (")[0]
            action = (
                f"Repair it. If nobody else has drained it, add {start} to driver_update_adoptable_reasons, and run."
            )
        return Verdict(outcome, slurm_node.describe(node), action)
    if journal.standing in ("taken", "held"):
        return None
    if not power.exists(node):
        return Verdict("skipped", f"it does not exist now: {slurm_node.describe(node)}", "Update the image it boots.")
    if power.is_asleep(node) and slurm_node.is_closed(node):
        action = "Power it up, see that it still has that reason, and run again."
        return Verdict("skipped", f"it is switched off: {slurm_node.describe(node)}", action)
    if power.is_asleep(node) and not context.settings.power_up:
        return Verdict("skipped", "Slurm's power saving has switched it off", "Run with driver_update_power_up=true.")
    if slurm_node.is_off(node) and not power.is_asleep(node):
        return Verdict("skipped", slurm_node.describe(node), "Run again when it is up.")
    if not node.gpus:
        return Verdict("skipped", "Slurm lists no GPU on it", "Check its Gres in slurm.conf.")
    if survey.site and node.name not in survey.site.nodes:
        return Verdict("skipped", f"it is not in the reservation {survey.site.name}", "Add it, or update it later.")
    return None


def journal_for(context: Context, survey: Survey, host: NodeSettings, name: str) -> Journal:
    return survey.journals.get(name) or context.store.put(Journal(name, host.host, host.target, host.simulate))


def begin_anew(survey: Survey, journal: Journal, host: NodeSettings) -> Journal:
    fresh = machine.begin_anew(journal, host.host, host.target, host.simulate)
    if not fresh.events:
        survey.rollout.idle_gpu_seconds.pop(journal.name, None)
    return fresh


def is_finished(journal: Journal, host: NodeSettings) -> bool:
    return journal.target == host.target and journal.outcome in (*ACCEPTED, "rolled_back")


def is_for_others(context: Context, journal: Journal) -> bool:
    """It waits for runs with another purpose, or shows that rollback.yml keeps it from the update."""
    is_kept = journal.purpose == "rollback" and bool(journal.blocked_versions) and context.settings.purpose == "update"
    return is_kept or (
        journal.purpose != context.settings.purpose and journal.outcome == "waiting" and bool(journal.changes)
    )


def settle(context: Context, survey: Survey, name: str, host: NodeSettings, verdict: Verdict) -> Selection:
    """End this run's business with a node. The record of a finished or unfinished journey is left as it is."""
    node = SlurmNode(context, name)
    if node.journal.state == "held" or context.is_under_way(node.journal) or is_for_others(context, node.journal):
        return selection(node.journal, verdict)
    if node.journal.standing != "in_service" or name in survey.ours:
        node.give_back()
        survey.ours.pop(name, None)
    journal = node.journal
    if not is_finished(journal, host):
        journal = journal if journal.target == host.target else begin_anew(survey, journal, host)
        journal = context.store.save(machine.decide(journal, verdict))
    return selection(journal, verdict)


def selection(
    journal: Journal, verdict: Verdict | None = None, todo: Literal["prepare", "carry_on", None] = None
) -> Selection:
    return Selection(
        name=journal.name,
        todo=todo,
        verdict=vars(verdict) if verdict else None,
        needs_cleanup=journal.state == "tidy",
        from_version=journal.driver.before,
        to_version=journal.driver.after,
        accepted_version=None,
        accepted_kernel=None,
        wanted_version=None,
        needs_packages=False,
        gpus=journal.gpus,
    )


def _select(context: Context, survey: Survey, host: NodeSettings, name: str | None, latest: Update | None) -> Selection:
    """`latest` is what a rollback takes back."""
    if name is None:
        return selection(Journal(host.host, host.host, host.target), _NOT_IN_SLURM)
    journal = journal_for(context, survey, host, name)
    same_target = (journal.target, journal.simulated) == (host.target, host.simulate)
    is_blocked = same_target and host.target in journal.blocked_versions
    if (journal.state, journal.outcome) == ("tidy", "rolled_back") and is_blocked:
        return selection(journal, todo="carry_on")
    obstacle = _other_simulation(journal, host) or why_not_ours(context, survey, journal)
    if journal.state == "held" and host.hardware_changed and not obstacle:
        journal = context.store.save(machine.with_new_hardware(journal))
    if latest:
        chosen = _for_a_rollback(context, journal, latest, obstacle)
    elif context.settings.purpose == "certify":
        chosen = _for_a_certification(context, survey, journal, obstacle)
    else:
        chosen = _for_an_update(survey, journal, host)
    if chosen:
        return chosen
    if journal.standing == "in_service":
        node = survey.nodes[name]
        is_done = same_target and journal.outcome in ACCEPTED and journal.purpose == "update"
        if is_done and power.is_asleep(node) and not slurm_node.is_closed(node):
            obstacle = Verdict("current", "it is switched off, and was not looked at")
        obstacle = obstacle or journal.blocked_versions.get(host.target)
    if obstacle:
        return settle(context, survey, name, host, obstacle)
    if _can_carry_on(context, survey, journal, host, same_target):
        return selection(journal, todo="carry_on")
    return _for_preflight(context, survey.nodes[name], journal, host, same_target)


def _other_simulation(journal: Journal, host: NodeSettings) -> Verdict | None:
    if journal.standing in ("taken", "held") and journal.simulated != host.simulate:
        cause = f"its journey began with gpu_check_simulate={str(journal.simulated).lower()}"
        return Verdict("refused", cause, "Run again with that setting.")
    return None


def _for_an_update(survey: Survey, journal: Journal, host: NodeSettings) -> Selection | None:
    """One that could not start on the node leaves other work on it alone."""
    blocked = journal.blocked_versions.get(host.target)
    is_at_work = journal.outcome in ("waiting", "held") and journal.standing != "taken"
    if journal.purpose == "update" or not is_at_work or not (blocked or survey.stopped):
        return None
    stopped = Verdict("waiting", *waiting.OBSTACLES["stopped"])
    return selection(journal, journal.verdict if journal.state == "held" else blocked or stopped)


def _for_a_certification(
    context: Context, survey: Survey, journal: Journal, obstacle: Verdict | None
) -> Selection | None:
    if journal.purpose != "certify" and _is_half_way(context, journal):
        return selection(journal, obstacle, None if obstacle else "carry_on")
    node, at = survey.nodes.get(journal.name), journal.certified_at
    if obstacle or not node or journal.state != "in_service" or slurm_node.is_closed(node):
        return None
    if at > max(survey.rollout.certifying_since, node.boot_time or 0, context.now - _CERTIFICATE_KEEPS):
        cause = f"it passed at {times.local(at)}, in the certification that this run carries on"
        return selection(journal, Verdict("current", cause, "To begin a new one, run with driver_update_reset=true."))
    return None


def _for_a_rollback(context: Context, journal: Journal, latest: Update, obstacle: Verdict | None) -> Selection | None:
    if journal.purpose == "rollback" and journal.earlier_update and journal.state != "in_service":
        return selection(journal, todo="carry_on") if journal.state == "tidy" else None
    nothing = rollback.nothing_to_take_back(journal, latest)
    if rollback.is_in_mid_update(context, journal) and not (nothing or obstacle):
        if not journal.can_undo:
            return selection(journal, Verdict(journal.outcome, "its update has no way back", "Take it back by hand."))
        journal = context.store.save(machine.send_back(journal, context.now))
    if _is_half_way(context, journal) and (journal.direction == "back" or journal.standing == "taken"):
        return selection(journal, obstacle, None if obstacle else "carry_on")
    if nothing:
        return selection(journal, journal.verdict if journal.state == "held" else nothing)
    return None


def _is_half_way(context: Context, journal: Journal) -> bool:
    """Such a node finishes its own journey: half of a change can be neither certified, nor planned away."""
    is_held_so = journal.state == "held" and journal.needs_change and not journal.awaits_its_start
    return is_held_so or context.is_under_way(journal)


def _for_preflight(
    context: Context, node: NodeState, journal: Journal, host: NodeSettings, same_target: bool
) -> Selection:
    chosen, update = selection(journal, todo="prepare"), journal.last_update
    chosen["gpus"] = node.gpus
    if context.settings.purpose == "update":
        chosen["wanted_version"], chosen["needs_packages"] = host.version, not host.site_install
        # A node that is closed by now has a reason that we may adopt.
        if same_target and journal.outcome in ACCEPTED and not slurm_node.is_closed(node):
            chosen["accepted_version"] = journal.accepted_version
            chosen["accepted_kernel"] = journal.change("kernel").after
    elif context.settings.purpose == "rollback" and update:
        is_ours = not (host.site_install or host.site_rollback)
        chosen["wanted_version"] = update.before
        chosen["needs_packages"] = is_ours and bool({"driver", "kernel"} & set(update.changed))
    return chosen


def _can_carry_on(context: Context, survey: Survey, journal: Journal, host: NodeSettings, same_target: bool) -> bool:
    if journal.state == "held":
        was_reset = journal.direction == "back" and host.target not in journal.blocked_versions
        return same_target and not was_reset
    if journal.standing == "taken":
        return context.is_under_way(journal)
    # A timer passes often. A node that cannot start yet needs no new preflight each time.
    recent = journal.prepared_with == host.digest and context.now - journal.prepared_at < _PREFLIGHT_KEEPS
    return (
        not context.settings.wait and recent and journal.outcome == "waiting" and not survey.could_start(journal.name)
    )
