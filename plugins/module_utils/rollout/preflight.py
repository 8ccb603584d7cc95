"""The end of preflight: refuse a node, find it current, or enter it in the rollout."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any, Mapping, Sequence

from ..findings import Finding
from ..planner.forecast import forecast
from ..slurm.parse import NodeState
from ..versions import satisfies
from . import job_fit, machine, power, select_nodes, site_reservations, slurm_node
from .context import Context
from .model import Change, Journal, Verdict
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
    expected = forecast(survey.planner_nodes(wanted, wanted), survey.policy(), context.now) if context.read_only else {}
    for answer in answers.values():
        if answer["todo"]:
            journal, last_job = survey.journals[answer["name"]], survey.last_job(answer["name"])
            answer.update(
                ours=journal.standing != "in_service" or answer["needs_cleanup"],
                could_start=survey.could_start(journal.name),
                free_at=last_job.end if last_job else context.now,
                changes=journal.driver.packages,
                job_command=journal.job_command,
                expected=expected.get(journal.name),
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
    verdict = select_nodes.why_not_ours(context, survey, journal)
    if verdict is None:
        journal, verdict = _judge(context, survey, fitter, journal, host, preflight)
    if verdict is None:
        journal = replace(journal, prepared_at=context.now, prepared_with=host.digest)
        verdict = old.verdict if old.state == "held" else Verdict("waiting", "its turn has not come")
        return selection(store.save(machine.decide(journal, verdict)), todo="carry_on")
    if old.state == "held" and old.target == host.version:  # it can still be checked as it is
        return selection(old, todo="carry_on")
    if old.state == "held":
        verdict = Verdict("held", f"{old.cause}; and now {verdict.cause}", verdict.action)
    elif not select_nodes.is_finished(old, host) or verdict.outcome == "refused":
        store.put(journal)
    return select_nodes.settle(context, survey, old.name, host, verdict)


def _describe(journal: Journal, host: NodeSettings, preflight: Mapping[str, Result]) -> Journal:
    complete = "check" in preflight and (host.site_install or "packages" in preflight)
    summary = {
        "passed": complete and all(result["passed"] for result in preflight.values()),
        "findings": [finding for result in preflight.values() for finding in result["findings"]],
    }
    info, packages = preflight["info"], preflight.get("packages")
    if packages and packages["passed"]:
        driver = Change(
            "driver",
            packages["installed_version"],
            packages["version"],
            is_needed=bool(packages["changes"]),
            can_undo=packages["can_roll_back"] or host.site_rollback,
            plan=packages["plan"],
            packages=packages["changes"],
        )
    else:
        loaded = info.get("driver_version")
        can_undo = host.site_rollback and loaded is not None
        driver = Change("driver", loaded, host.version, not satisfies(loaded, host.version), can_undo)
    model = info.get("gpu_model", "")
    kind = f"{model} on {info.get('os')} {'to' if driver.is_needed else 'at'} {driver.after}"
    return machine.prepared(replace(journal, changes=[driver], model=model, kind=kind), summary)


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
    if journal.standing == "in_service":
        runs_accepted = journal.accepted_version is not None and info["driver_version"] == journal.accepted_version
        at_target = not journal.needs_change and satisfies(journal.accepted_version, version)
        if runs_accepted and at_target and not slurm_node.is_closed(node):
            return journal, Verdict("current")
        if version in journal.blocked_versions:
            return journal, journal.blocked_versions[version]
    obstacle = (
        _wrong_machine(node, host, info["hostname"])
        or _no_way_back(journal, host)
        or _resolved_otherwise(survey, preflight.get("packages"))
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


def _no_way_back(journal: Journal, host: NodeSettings) -> Finding | None:
    if not (host.site_install and journal.needs_change) or journal.can_undo or host.allow_no_rollback:
        return None
    message = "no driver is loaded to go back to" if host.site_rollback else "the site gives no rollback tasks"
    action = "Set driver_update_rollback_tasks, or driver_update_allow_no_rollback=true."
    return Finding("no_way_back", "fail", message, action)


def _resolved_otherwise(survey: Survey, packages: Result | None) -> Finding | None:
    if not packages:
        return None
    fixed = survey.rollout.resolved.setdefault(packages["resolution_key"], packages["version"])
    if fixed == packages["version"]:
        return None
    message = f"its repository gave {packages['version']}, while the rollout has settled on {fixed}"
    return Finding("version_disagrees", "fail", message, f"Run again: it will then ask for {fixed}.")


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
