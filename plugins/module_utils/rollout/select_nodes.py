"""The start of a run: find each host in Slurm, and sort the nodes by what this run has to do with them."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Literal, Sequence, TypedDict

from .. import times
from ..slurm.parse import NodeState
from . import machine, power, rollback, slurm_node
from .catch_up import catch_up
from .context import Context, RolloutError
from .model import ACCEPTED, Journal, Outcome, Verdict
from .settings import NodeSettings
from .slurm_node import SlurmNode
from .survey import Survey

_PREFLIGHT_KEEPS = 6 * 3600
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
    latest = rollback.latest_targets(survey.rollout, names.values())
    if context.settings.purpose == "rollback" and names and not latest:
        raise RolloutError("No update has been run for these nodes, so there is nothing to take back.")
    selections = {host.host: _select(context, survey, host, names.get(host.host), latest) for host in hosts}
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
        if purpose == "certify" and not carries_on:
            rollout.certifying_since = context.now
        return
    rollout.target_since.update((target, context.now) for name, target in targets.items() if known.get(name) != target)
    if any(known.get(name, target) != target for name, target in targets.items()):
        rollout.number, rollout.started = rollout.number + 1, context.now
        rollout.proven_kinds, rollout.soaks, rollout.job_starts = [], {}, {}
    elif not set(known.values()) & set(targets.values()):
        rollout.started = context.now
    rollout.targets = {**known, **targets}


def reset(context: Context, survey: Survey) -> None:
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
        if context.settings.purpose == "certify":
            action += " If the drain is yours, put the start of its reason in driver_update_adoptable_reasons."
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


def _select(
    context: Context, survey: Survey, host: NodeSettings, name: str | None, latest: Collection[str]
) -> Selection:
    if name is None:
        return selection(Journal(host.host, host.host, host.target), _NOT_IN_SLURM)
    journal, purpose = journal_for(context, survey, host, name), context.settings.purpose
    same_target = (journal.target, journal.simulated) == (host.target, host.simulate)
    blocked = journal.blocked_versions.get(host.target)
    verdict = why_not_ours(context, survey, journal)
    if (journal.state, journal.outcome) == ("tidy", "rolled_back") and blocked and same_target:
        return selection(journal, todo="carry_on")
    if journal.standing in ("taken", "held") and journal.simulated != host.simulate:
        cause = f"its journey began with gpu_check_simulate={str(journal.simulated).lower()}"
        verdict = Verdict("refused", cause, "Run again with that setting.")
    if journal.state == "held" and not verdict:
        journal = context.store.save(_as_the_operator_says(context, journal, host))
    if _finishes_its_own_journey(context, journal):
        verdict = verdict or _has_no_way_back(context, journal)
        return selection(journal, verdict, None if verdict else "carry_on")
    unneeded = _is_unneeded(context, survey, journal, latest)
    if unneeded:
        return selection(journal, unneeded, "carry_on" if journal.state == "tidy" and same_target else None)
    if journal.standing == "in_service":
        node = survey.nodes[name]
        is_done = same_target and journal.outcome in ACCEPTED and purpose == "update"
        if is_done and power.is_asleep(node) and not slurm_node.is_closed(node):
            verdict = Verdict("current", "it is switched off, and was not looked at")
        verdict = verdict or blocked
    if verdict:
        return settle(context, survey, name, host, verdict)
    if _can_carry_on(context, survey, journal, host, same_target):
        return selection(journal, todo="carry_on")
    return _for_preflight(context, survey.nodes[name], journal, host, same_target)


def _as_the_operator_says(context: Context, held: Journal, host: NodeSettings) -> Journal:
    if host.hardware_changed:
        held = machine.with_new_hardware(held)
    if context.settings.purpose == "rollback" and rollback.is_held_in_mid_update(held) and held.can_undo:
        held = machine.send_back(held, context.now)
    return held


def _finishes_its_own_journey(context: Context, journal: Journal) -> bool:
    """Half of a change can be neither certified, nor taken back by another plan than its own."""
    if journal.purpose == context.settings.purpose or context.settings.purpose == "update":
        return False
    is_half_way = journal.needs_change and not journal.awaits_its_start
    return context.is_under_way(journal) or (journal.state == "held" and is_half_way)


def _has_no_way_back(context: Context, journal: Journal) -> Verdict | None:
    if context.settings.purpose == "rollback" and rollback.is_held_in_mid_update(journal):
        return Verdict("held", f"{journal.cause}; and its update has no way back", "Take it back by hand.")
    return None


def _is_unneeded(context: Context, survey: Survey, journal: Journal, latest: Collection[str]) -> Verdict | None:
    node, purpose = survey.nodes.get(journal.name), context.settings.purpose
    if purpose == "rollback" and not (journal.purpose == purpose and journal.standing != "in_service"):
        nothing = rollback.nothing_to_take_back(journal, survey.rollout, latest)
        return journal.verdict if nothing and journal.state == "held" else nothing
    if node and purpose == journal.purpose == "certify" and journal.outcome in ACCEPTED:
        at = journal.events[-1]["at"]
        if at > max(survey.rollout.certifying_since, node.boot_time or 0) and not slurm_node.is_closed(node):
            return Verdict("current", f"it passed at {times.local(at)}, in the certification that this run carries on")
    return None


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
