"""The end of preflight: refuse a node, find it current, or enter it in the rollout."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any, Mapping, Sequence

from ..findings import Finding
from ..slurm.parse import NodeState
from ..versions import satisfies
from . import changes, job_fit, machine, power, rollback, select_nodes, site_reservations, slurm_node
from .context import Context
from .model import Journal, Verdict
from .results import Result, explain, failed
from .select_nodes import Selection, selection
from .settings import NodeSettings, pick
from .survey import Survey

_NO_JOB_GATE = Finding(
    "no_job_gate",
    "warn",
    "the probe will not run as a Slurm job, since without a reservation a user's job could start first",
    "Allow reservations, or give driver_update_reservation.",
)


def admit(context: Context, entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each entry has a node's `name` and `settings`, and the results of its `preflight` if it had one."""
    survey = Survey(context)
    if context.read_only and context.settings.reset:  # check mode has not stored it
        select_nodes.reset(context, survey)
    fitter = job_fit.Fitter(context, survey.nodes, survey.reserved)
    answers: dict[str, dict[str, Any]] = {
        entry["settings"]["host"]: dict(_admit(context, survey, fitter, entry)) for entry in entries
    }
    context.store.save_rollout(survey.rollout)
    survey.let_sleep()
    wanted = {answer["name"] for answer in answers.values() if answer["todo"]}
    accepts_eager = {entry["name"]: entry["settings"]["accept_eager"] for entry in entries}
    turns = survey.turns(wanted) if context.read_only else {}
    for answer in answers.values():
        if answer["todo"]:
            journal = survey.journals[answer["name"]]
            answer.update(
                turns.get(journal.name, {"free_at": None, "expected": None}),
                ours=journal.standing != "in_service" or answer["needs_cleanup"],
                could_start=survey.could_start(journal.name),
                changes=[*journal.driver.packages, *journal.other_changes],
                job_command=journal.job_command,
                warning=rollback.foreseen_hold(journal, accepts_eager[journal.name]),
            )
    return {"nodes": answers}


def _admit(context: Context, survey: Survey, fitter: job_fit.Fitter, entry: Mapping[str, Any]) -> Selection:
    host, store = pick(NodeSettings, entry["settings"]), context.store
    old = select_nodes.journal_for(context, survey, host, entry["name"])
    preflight = entry.get("preflight")
    # Another run may have taken it, or even finished it, during our preflight.
    ended_since = old.events and old.events[-1]["at"] > entry["since"] and not old.awaits_its_start
    if preflight is None or context.is_under_way(old) or ended_since:
        return selection(old, todo="carry_on")

    journal = _describe(select_nodes.begin_anew(survey, old, host), host, preflight)
    if host.hardware_changed:
        journal = machine.with_new_hardware(journal)
    if (old.state, old.purpose) == ("held", "certify") and not journal.needs_change:  # it is only checked again
        return selection(old, todo="carry_on")
    verdict = select_nodes.why_not_ours(context, survey, journal)
    if verdict is None:
        journal, verdict = _judge(context, survey, fitter, journal, host, preflight)
    if verdict is None:
        journal = replace(journal, prepared_at=context.now, prepared_with=host.digest)
        if journal.purpose == "rollback" and journal.earlier_update:
            journal = machine.keep_from(journal, journal.earlier_update.target)
        verdict = old.verdict if old.state == "held" else Verdict("waiting", "its turn has not come")
        return selection(store.save(machine.decide(journal, verdict)), todo="carry_on")
    if old.state == "held" and old.target == host.target:  # it can still be checked as it is
        return selection(old, todo="carry_on")
    if old.state == "held":
        verdict = Verdict("held", f"{old.cause}; and now {verdict.cause}", verdict.action)
    elif select_nodes.is_for_others(context, old):
        return selection(old, verdict)
    elif not select_nodes.is_finished(old, host) or verdict.outcome == "refused":
        store.put(journal)
    return select_nodes.settle(context, survey, old.name, host, verdict)


def _describe(journal: Journal, host: NodeSettings, preflight: Mapping[str, Result]) -> Journal:
    is_ours = journal.purpose == "update" and not host.site_install
    complete = "check" in preflight and ("packages" in preflight or not is_ours)
    summary = {
        "passed": complete and all(result["passed"] for result in preflight.values()),
        "findings": [finding for result in preflight.values() for finding in result["findings"]],
    }
    journal = replace(journal, changes=changes.changes_of(journal, host, preflight))
    info = preflight["info"]
    return machine.prepared(
        replace(journal, model=info.get("gpu_model", ""), kind=changes.kind_of(journal, info)), summary
    )


def _judge(
    context: Context,
    survey: Survey,
    fitter: job_fit.Fitter,
    journal: Journal,
    host: NodeSettings,
    preflight: Mapping[str, Result],
) -> tuple[Journal, Verdict | None]:
    node, info, summary = survey.nodes[journal.name], preflight["info"], journal.results["preflight"]
    journal, version = replace(journal, gpus=node.gpus), journal.driver.after or ""
    if any(result.get("unreachable") for result in preflight.values()):
        return journal, Verdict("skipped", explain(summary)[0], "Run again when it can be reached.")
    if not summary["passed"]:
        return journal, Verdict("refused", *explain(summary))
    if journal.standing == "in_service" and journal.purpose == "update":
        runs_accepted = journal.accepted_version is not None and info["driver_version"] == journal.accepted_version
        at_target = not journal.needs_change and satisfies(journal.accepted_version, version)
        if runs_accepted and at_target and not slurm_node.is_closed(node):
            return journal, Verdict("current")
        if version in journal.blocked_versions:
            return journal, journal.blocked_versions[version]
    obstacle = (
        _wrong_machine(node, host, info["hostname"])
        or changes.no_way_back(journal, host)
        or _resolved_otherwise(survey, journal, preflight.get("packages"))
        or _site_obstacle(context, survey, journal)
    )
    if not obstacle and not job_fit.reservation_for(context, journal.name):
        return machine.prepared(journal, {**summary, "findings": [*summary["findings"], _NO_JOB_GATE.to_dict()]}), None
    fit = obstacle or fitter.fit(node, host)
    if isinstance(fit, Finding):
        return machine.prepared(journal, failed(fit)), Verdict("refused", *explain(failed(fit)))
    return _with_its_job(journal, fit), None


def _wrong_machine(node: NodeState, host: NodeSettings, hostname: str) -> Finding | None:
    """Draining one machine and rebooting another would kill jobs."""
    known = {name.split(".")[0].lower() for name in (node.name, node.hostname, node.address)}
    if host.slurm_name or hostname.split(".")[0].lower() in known:
        return None
    message = f"the machine that answers calls itself {hostname}, and Slurm's {node.name} is {node.hostname}"
    return Finding("wrong_machine", "fail", message, "Correct the inventory, or set driver_update_slurm_name for it.")


def _resolved_otherwise(survey: Survey, journal: Journal, packages: Result | None) -> Finding | None:
    if not packages or journal.purpose != "update":
        return None
    found, kernel = {packages["resolution_key"]: packages["version"]}, packages.get("kernel")
    if kernel:
        found[kernel["resolution_key"]] = kernel["to"]
    for key, version in found.items():
        fixed = survey.rollout.resolved.setdefault(key, version)
        if fixed != version:
            message = f"its repository gave {version}, while the rollout has settled on {fixed}"
            return Finding("version_disagrees", "fail", message, f"Run again: it will then ask for {fixed}.")
    return None


def _site_obstacle(context: Context, survey: Survey, journal: Journal) -> Finding | None:
    node, settings = survey.nodes[journal.name], context.settings
    return (
        power.obstacle(context, node)
        or site_reservations.standing(survey.foreign[node.name], survey.opening, settings.slot, node.cpus)
        or (site_reservations.unprepared_script(context.config) if settings.use_reservations else None)
    )


def _with_its_job(journal: Journal, fit: job_fit.Fit) -> Journal:
    job = fit.request
    return replace(
        journal,
        job_partition=job.partition,
        job_user=job.user,
        job_shape=job_fit.shape(job),
        job_is_certain=fit.is_certain,
        job_command=shlex.join(["sbatch", *job.arguments()]),
    )
