"""The start of a run: find each host in Slurm, and sort the nodes by what this run has to do with them."""

from __future__ import annotations

from typing import Any, Iterable, Literal, Sequence, TypedDict

from ..slurm.parse import NodeState
from . import machine, power, slurm_node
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
    gpus: int


def open_rollout(context: Context, hosts: Sequence[NodeSettings]) -> dict[str, Any]:
    survey = Survey(context)
    survey.require_site_reservation()
    names = find_in_slurm(hosts, survey.nodes.values())
    _set_targets(context, survey, {names[host.host]: host.version for host in hosts if host.host in names})
    catch_up(context, survey)
    if context.settings.reset:
        reset(context, survey)
    selections = {host.host: _select(context, survey, host, names.get(host.host)) for host in hosts}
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
    rollout = survey.rollout
    known = {**{name: journal.target for name, journal in survey.journals.items()}, **rollout.targets}
    if any(known.get(name, target) != target for name, target in targets.items()):
        rollout.number, rollout.started = rollout.number + 1, context.now
        rollout.proven_kinds, rollout.job_starts = [], {}
    elif not set(known.values()) & set(targets.values()):
        rollout.started = context.now
    rollout.targets = {**known, **targets}


def reset(context: Context, survey: Survey) -> None:
    survey.rollout.stopped = None
    for journal in list(survey.journals.values()):
        context.store.save(machine.reset(journal))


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
    return survey.journals.get(name) or context.store.put(Journal(name, host.host, host.version, host.simulate))


def begin_anew(survey: Survey, journal: Journal, host: NodeSettings) -> Journal:
    fresh = machine.begin_anew(journal, host.host, host.version, host.simulate)
    if not fresh.events:
        survey.rollout.idle_gpu_seconds.pop(journal.name, None)
    return fresh


def is_finished(journal: Journal, host: NodeSettings) -> bool:
    return journal.target == host.version and journal.outcome in (*ACCEPTED, "rolled_back")


def settle(context: Context, survey: Survey, name: str, host: NodeSettings, verdict: Verdict) -> Selection:
    """End this run's business with a node. The record of a finished or unfinished journey is left as it is."""
    node = SlurmNode(context, name)
    if node.journal.state == "held" or context.is_under_way(node.journal):
        return selection(node.journal, verdict)
    if node.journal.standing != "in_service" or name in survey.ours:
        node.give_back()
        survey.ours.pop(name, None)
    journal = node.journal
    if not is_finished(journal, host):
        journal = journal if journal.target == host.version else begin_anew(survey, journal, host)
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
        gpus=journal.gpus,
    )


def _select(context: Context, survey: Survey, host: NodeSettings, name: str | None) -> Selection:
    if name is None:
        return selection(Journal(host.host, host.host, host.version), _NOT_IN_SLURM)
    journal = journal_for(context, survey, host, name)
    same_target = (journal.target, journal.simulated) == (host.version, host.simulate)
    blocked = journal.blocked_versions.get(host.version)
    verdict = why_not_ours(context, survey, journal)
    if (journal.state, journal.outcome) == ("tidy", "rolled_back") and blocked and same_target:
        return selection(journal, todo="carry_on")
    if journal.standing in ("taken", "held") and journal.simulated != host.simulate:
        cause = f"its journey began with gpu_check_simulate={str(journal.simulated).lower()}"
        verdict = Verdict("refused", cause, "Run again with that setting.")
    if journal.standing == "in_service":
        node = survey.nodes[name]
        if same_target and journal.outcome in ACCEPTED and power.is_asleep(node) and not slurm_node.is_closed(node):
            verdict = Verdict("current", "it is switched off, and was not looked at")
        verdict = verdict or blocked
    if verdict:
        return settle(context, survey, name, host, verdict)
    if _can_carry_on(context, survey, journal, host, same_target):
        return selection(journal, todo="carry_on")
    # A node that is closed by now has a reason that we may adopt.
    accepted = same_target and journal.outcome in ACCEPTED and not slurm_node.is_closed(survey.nodes[name])
    version = journal.accepted_version if accepted else None
    return {**selection(journal, todo="prepare"), "accepted_version": version, "gpus": survey.nodes[name].gpus}


def _can_carry_on(context: Context, survey: Survey, journal: Journal, host: NodeSettings, same_target: bool) -> bool:
    if journal.state == "held":
        was_reset = journal.direction == "back" and host.version not in journal.blocked_versions
        return same_target and not was_reset
    if journal.standing == "taken":
        return context.is_under_way(journal)
    # A timer passes often. A node that cannot start yet needs no new preflight each time.
    recent = journal.prepared_with == host.digest and context.now - journal.prepared_at < _PREFLIGHT_KEEPS
    return (
        not context.settings.wait and recent and journal.outcome == "waiting" and not survey.could_start(journal.name)
    )
