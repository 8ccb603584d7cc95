"""The start of a run: find each host in Slurm, and sort the nodes by what this run has to do with them."""

from __future__ import annotations

from typing import Any, Iterable, Sequence, cast

from ..slurm.parse import NodeState
from . import custody, steps
from .context import Context, RolloutError
from .journal import TIDY, Journal, Outcome, Verdict
from .settings import NodeSettings
from .survey import Survey

ACCEPTED = ("updated", "validated", "current")
_PREFLIGHT_KEEPS = 6 * 3600
_NOT_IN_SLURM = Verdict("refused", "Slurm has no node of this name", "Set driver_update_slurm_name for it.")


def open_rollout(context: Context, hosts: Sequence[NodeSettings]) -> dict[str, Any]:
    """For each host: its Slurm name, and either a verdict or what is to be done (`prepare` or `carry_on`)."""
    survey = Survey(context)
    survey.require_site_reservation()
    if not {host.version for host in hosts} & {journal.target for journal in survey.journals.values()}:
        survey.rollout.started = context.now
    catch_up(context, survey)
    if context.settings.reset:
        reset(context, survey)
    context.store.save_rollout(survey.rollout)
    names = find_in_slurm(hosts, survey.nodes.values())
    answers = {host.host: _sort(context, survey, host, names.get(host.host)) for host in hosts}
    return {
        "nodes": answers,
        "now": context.now,
        "resolved": survey.rollout.resolved,
        "health_check_program": context.slurm.config().get("HealthCheckProgram"),
    }


def reset(context: Context, survey: Survey) -> None:
    survey.rollout.stopped = None
    for journal in survey.journals.values():
        journal.failure, journal.barred = False, {}
        context.store.save(journal)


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


def catch_up(context: Context, survey: Survey) -> None:
    """Note what has happened to our nodes while no run was looking."""
    for name, journal in survey.journals.items():
        node = survey.nodes.get(name)
        if node is None:
            continue
        if journal.phase == "taken" and not (journal.touched or context.is_mine(journal) or context.is_leased(journal)):
            # Its run has died before changing it, so the window, the stop and the canary apply afresh.
            journal.phase, journal.step, journal.lease = "draining", "", None
            journal.decide(Verdict("waiting", "an earlier run left it drained and untouched"))
            context.store.save(journal)
        if journal.phase == "draining" and not custody.has_our_drain(node, journal):
            journal.log(context.now, "released", "our drain is gone")
        elif journal.phase == "held" and not custody.is_closed(node) and name not in survey.ours:
            cause = f"resumed by hand while held ({journal.cause})"
            verdict = Verdict("skipped", cause, "To check it again, run with driver_update_reset=true.")
            journal.decide(verdict)
            journal.bar_version(verdict)
            journal.log(context.now, "released", "resumed by hand")
        else:
            continue
        custody.let_go(journal)
        context.store.save(journal)


def why_not_ours(context: Context, survey: Survey, journal: Journal) -> Verdict | None:
    node = survey.nodes.get(journal.name)
    if node is None:
        return _NOT_IN_SLURM
    if custody.is_somebody_elses(node, journal, context.settings.adoptable_reasons):
        if journal.phase == "taken" and journal.touched:
            return None  # its journey must end properly
        outcome: Outcome = "held" if journal.phase == "held" else "skipped"
        return Verdict(outcome, custody.describe(node), "Run again once whoever closed it has resumed it.")
    if journal.phase in ("taken", "held"):
        return None
    if custody.is_off(node):
        return Verdict("skipped", custody.describe(node), "Run again when it is up.")
    if not node.gpus:
        return Verdict("skipped", "Slurm lists no GPU on it", "Check its Gres in slurm.conf.")
    if survey.site and node.name not in survey.site.nodes:
        return Verdict("skipped", f"it is not in the reservation {survey.site.name}", "Add it, or update it later.")
    return None


def barred(journal: Journal, version: str | None) -> Verdict | None:
    if version not in journal.barred:
        return None
    outcome, cause, action = journal.barred[version]
    return Verdict(cast("Outcome", outcome), cause, action)


def journal_for(survey: Survey, host: NodeSettings, name: str) -> Journal:
    return survey.journals.setdefault(name, Journal(name, host.host, host.version, host.simulate))


def begin_anew(survey: Survey, journal: Journal, host: NodeSettings) -> Journal:
    """A node that never left our hands keeps its baseline, or what it has lost would be forgotten."""
    same_evidence = journal.simulated == host.simulate
    fresh = Journal(
        journal.name, host.host, host.version, host.simulate, failure=journal.failure, barred=journal.barred
    )
    fresh.accepted_version = journal.accepted_version if same_evidence else None
    if journal.phase != "in_service":
        fresh.phase, fresh.reasons, fresh.adopted_reason = journal.phase, journal.reasons, journal.adopted_reason
        fresh.touched = journal.touched
        fresh.results = {"check_before": steps.baseline_of_held(journal)} if journal.touched else {}
    if journal.phase != "in_service" or journal.target == host.version:
        fresh.events = journal.events
    else:
        survey.rollout.idle_gpu_seconds.pop(journal.name, None)
    survey.journals[journal.name] = fresh
    return fresh


def is_finished(journal: Journal, host: NodeSettings) -> bool:
    return journal.target == host.version and journal.outcome in (*ACCEPTED, "rolled_back")


def settle(context: Context, survey: Survey, journal: Journal, host: NodeSettings, verdict: Verdict) -> dict[str, Any]:
    """End this run's business with a node. The record of a finished or unfinished journey is left as it is."""
    if journal.phase == "held" or context.is_under_way(journal):
        return answer(journal, verdict)
    if journal.phase != "in_service" or journal.name in survey.ours:
        custody.give_back(context, journal)
        survey.ours.pop(journal.name, None)
    if not is_finished(journal, host):
        journal = journal if journal.target == host.version else begin_anew(survey, journal, host)
        journal.decide(verdict)
        context.store.save(journal)
    return answer(journal, verdict)


def answer(journal: Journal, verdict: Verdict | None = None, todo: str | None = None) -> dict[str, Any]:
    return {
        "name": journal.name,
        "todo": todo,
        "verdict": verdict and vars(verdict),
        "untidy": journal.step == TIDY,
        "from_version": journal.from_version,
        "to_version": journal.version,
    }


def _sort(context: Context, survey: Survey, host: NodeSettings, name: str | None) -> dict[str, Any]:
    if name is None:
        return answer(Journal(host.host, host.host, host.version), _NOT_IN_SLURM)
    journal = journal_for(survey, host, name)
    same_wish = (journal.target, journal.simulated) == (host.version, host.simulate)
    verdict = why_not_ours(context, survey, journal)
    if (journal.step, journal.outcome) == (TIDY, "rolled_back") and barred(journal, host.version) and same_wish:
        return answer(journal, todo="carry_on")
    if journal.phase in ("taken", "held") and journal.simulated != host.simulate:
        cause = f"its journey began with gpu_check_simulate={str(journal.simulated).lower()}"
        verdict = Verdict("refused", cause, "Run again with that setting.")
    if journal.phase == "in_service":
        verdict = verdict or barred(journal, host.version)
    if verdict:
        return settle(context, survey, journal, host, verdict)
    if _can_carry_on(context, survey, journal, host, same_wish):
        return answer(journal, todo="carry_on")
    accepted = same_wish and journal.outcome in ACCEPTED
    return {**answer(journal, todo="prepare"), "accepted_version": journal.accepted_version if accepted else None}


def _can_carry_on(context: Context, survey: Survey, journal: Journal, host: NodeSettings, same_wish: bool) -> bool:
    if journal.phase == "held":
        return same_wish
    if journal.phase == "taken":
        return context.is_under_way(journal)
    # A timer passes often. A node that cannot start yet needs no new preflight each time.
    recent = journal.prepared_with == host.digest and context.now - journal.prepared_at < _PREFLIGHT_KEEPS
    return (
        not context.settings.wait and recent and journal.outcome == "waiting" and not survey.could_start(journal.name)
    )
