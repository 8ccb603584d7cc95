"""The end of preflight: refuse a node, find it current, or enter it in the rollout."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from ..findings import Finding
from ..planner.forecast import forecast
from ..slurm.client import SlurmError
from ..slurm.parse import NodeState
from ..versions import satisfies
from . import custody, gate_job, intake
from .context import Context
from .journal import Journal, Verdict
from .results import Result, explain, failed
from .settings import NodeSettings, pick
from .survey import Survey

# Slurm's answer for any node that is drained or reserved just now, however right the request.
_NODE_UNAVAILABLE = "Requested node configuration is not available"


def enrol(context: Context, entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each entry has a node's `name` and `settings`, and the results of its `preflight` if it had one."""
    survey = Survey(context)
    if context.read_only and context.settings.reset:  # check mode has not stored it
        intake.reset(context, survey)
    answers = {entry["settings"]["host"]: _enrol(context, survey, entry) for entry in entries}
    context.store.save_rollout(survey.rollout)
    wanted = {answer["name"] for answer in answers.values() if answer["todo"]}
    expected = forecast(survey.planner_nodes(wanted, wanted), survey.policy(), context.now) if context.read_only else {}
    for answer in answers.values():
        if answer["todo"]:
            journal, last_job = survey.journals[answer["name"]], survey.last_job(answer["name"])
            answer.update(
                ours=journal.phase != "in_service" or answer["untidy"],
                could_start=survey.could_start(journal.name),
                free_at=last_job.end if last_job else context.now,
                changes=journal.changes,
                expected=expected.get(journal.name),
            )
    return {"nodes": answers, "budget": survey.policy().max_unavailable}


def _enrol(context: Context, survey: Survey, entry: Mapping[str, Any]) -> dict[str, Any]:
    host = pick(NodeSettings, entry["settings"])
    old = intake.journal_for(survey, host, entry["name"])
    preflight = entry.get("preflight")
    # Another run may have taken it, or even finished it, during our preflight.
    moved_on = context.is_under_way(old)
    if preflight is None or moved_on or (old.events and old.events[-1]["at"] > entry["since"] and old.touched):
        return intake.answer(old, todo="carry_on")

    journal = intake.begin_anew(survey, old, host)
    _describe(journal, host, preflight)
    verdict = intake.why_not_ours(context, survey, journal) or _judge(context, survey, journal, host, preflight)
    if verdict is None:
        journal.prepared_at, journal.prepared_with = context.now, host.digest
        held = Verdict("held", old.cause, old.action)
        journal.decide(held if old.phase == "held" else Verdict("waiting", "its turn has not come"))
        context.store.save(journal)
        return intake.answer(journal, todo="carry_on")
    if old.phase == "held":
        verdict = Verdict("held", f"{old.cause}; and now {verdict.cause}", verdict.action)
    if old.phase == "held" or (intake.is_finished(old, host) and verdict.outcome != "refused"):
        survey.journals[old.name] = journal = old
    return intake.settle(context, survey, journal, host, verdict)


def _describe(journal: Journal, host: NodeSettings, preflight: Mapping[str, Result]) -> None:
    complete = "check" in preflight and (host.site_install or "packages" in preflight)
    journal.results["preflight"] = {
        "passed": complete and all(result["passed"] for result in preflight.values()),
        "findings": [finding for result in preflight.values() for finding in result["findings"]],
    }
    info, packages = preflight["info"], preflight.get("packages")
    journal.model = info.get("gpu_model", "")
    if packages and packages["passed"]:
        journal.version, journal.from_version = packages["version"], packages["installed_version"]
        journal.plan, journal.changes = packages["plan"], packages["changes"]
        journal.changes_driver = bool(journal.changes)
        journal.can_roll_back = packages["can_roll_back"] or host.site_rollback
    else:
        journal.version, journal.from_version = host.version, info.get("driver_version")
        journal.changes_driver = not satisfies(journal.from_version, host.version)
        journal.can_roll_back = host.site_rollback and journal.from_version is not None
    journal.kind = f"{journal.model} on {info.get('os')} {'to' if journal.changes_driver else 'at'} {journal.version}"


def _judge(
    context: Context, survey: Survey, journal: Journal, host: NodeSettings, preflight: Mapping[str, Result]
) -> Verdict | None:
    node, info = survey.nodes[journal.name], preflight["info"]
    journal.gpus = node.gpus
    if any(result.get("unreachable") for result in preflight.values()):
        return Verdict("skipped", explain(journal.results["preflight"])[0], "Run again when it can be reached.")
    if not journal.results["preflight"]["passed"]:
        return Verdict("refused", *explain(journal.results["preflight"]))
    runs_accepted = journal.accepted_version is not None and info["driver_version"] == journal.accepted_version
    at_target = not journal.changes_driver and satisfies(journal.accepted_version, journal.version or "")
    if runs_accepted and at_target and journal.phase == "in_service":
        return Verdict("current")
    if journal.phase == "in_service" and journal.version in journal.barred:
        return intake.barred(journal, journal.version)
    obstacle = (
        _wrong_machine(node, host, info["hostname"])
        or _no_way_back(journal, host)
        or _resolved_otherwise(survey, preflight.get("packages"))
        or _job_refused(context, survey, journal, host)
    )
    if obstacle:
        journal.results["preflight"] = failed(obstacle)
        return Verdict("refused", *explain(journal.results["preflight"]))
    return None


def _wrong_machine(node: NodeState, host: NodeSettings, hostname: str) -> Finding | None:
    """Draining one machine and rebooting another would kill jobs."""
    known = {name.split(".")[0].lower() for name in (node.name, node.hostname, node.address)}
    if host.slurm_name or hostname.split(".")[0].lower() in known:
        return None
    message = f"the machine that answers calls itself {hostname}, and Slurm's {node.name} is {node.hostname}"
    return Finding("wrong_machine", "fail", message, "Correct the inventory, or set driver_update_slurm_name for it.")


def _no_way_back(journal: Journal, host: NodeSettings) -> Finding | None:
    if not (host.site_install and journal.changes_driver) or journal.can_roll_back or host.allow_no_rollback:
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


def _job_refused(context: Context, survey: Survey, journal: Journal, host: NodeSettings) -> Finding | None:
    if not gate_job.reservation_for(context, journal):
        message = "the probe will not run as a Slurm job, since without a reservation a user's job could start first"
        journal.results["preflight"]["findings"].append(
            Finding("no_job_gate", "warn", message, "Allow reservations, or give driver_update_reservation.").to_dict()
        )
        return None
    node = survey.nodes[journal.name]
    unavailable = custody.is_closed(node) or survey.site or node.name in survey.ours or survey.foreign[node.name]
    error = "the node is in no partition"
    for journal.job_partition in [host.job_partition] if host.job_partition else node.partitions:
        try:
            context.slurm.test_job(gate_job.request(journal, host, None))
            return None
        except SlurmError as refusal:
            error = str(refusal)
            if unavailable and _NODE_UNAVAILABLE in error:
                return None
    action = "Check gpu_check_user, driver_update_job_account, driver_update_job_qos and driver_update_job_partition."
    return Finding("job_refused", "fail", f"Slurm would not accept the probe's job: {error}", action)
