"""The playbooks that visit each node once, keep no state and end in a table: check.yml and eager.yml."""

from __future__ import annotations

from typing import Any

from ...module_utils.rollout import results
from . import tables
from .closing import end_with
from .roster import node_settings
from .task import StepError, Task, facts, plain


def reserve(task: Task) -> dict[str, Any]:
    settings = task.fact("settings")
    visit: dict[str, Any] = {"scope": "auto"}
    if settings["slurm_host"] or not settings["simulate"]:
        try:
            visit = task.ask("reserve", {"node": node_settings(settings), "slurm_optional": not settings["slurm_host"]})
        except StepError as error:
            visit = {"scope": "read", "why": f"Slurm could not say whether it is free, {error}", "slurm_failed": True}
    return facts(step={"reserved": False, "why": None, "gpus": 0, "health_check_program": None, **visit})


def diagnose(task: Task) -> dict[str, Any]:
    visit = task.fact("step")
    if visit["reserved"]:
        task.ask("release", {"name": visit["name"]}, patient=True)
    result = results.from_task("check", plain(task.arguments["result"]))
    if not result["passed"]:
        outcome, (cause, action) = "failed", results.explain(result)
    elif result["probe_ran"]:
        outcome, cause, action = "passed (simulated)" if result["simulated"] else "passed", "", ""
    else:
        outcome = "failed" if visit.get("slurm_failed") else "read only"
        cause, action = f"the probe did not run: {visit['why'] or 'the node is in use'}", "Check it when it is idle."
    return _note(task, result, outcome, cause, action)


def sum_up(task: Task) -> dict[str, Any]:
    unfinished = {"outcome": "failed", "cause": "its tasks did not finish", "action": "Read the errors above."}
    hosts = task.fact("run")["selected"]
    nodes = [{"host": host, **(task.fact("step", host).get("verdict") or unfinished)} for host in hosts]
    failed = sum(node["outcome"] == "failed" for node in nodes)
    return end_with(tables.outcomes(nodes), f"{failed} of {len(nodes)} nodes failed." if failed else "")


def _note(task: Task, result: results.Result, outcome: str, cause: str, action: str) -> dict[str, Any]:
    task.say(task.host, outcome)
    task.say_findings(task.host, result["findings"], ("fail", "warn", "info"), advise=True)
    verdict = {"outcome": outcome, "cause": cause, "action": action, "version": result.get("driver_version")}
    warnings = [finding for finding in result["findings"] if finding["severity"] == "warn"]
    return facts(step={"verdict": {**verdict, "warnings": warnings}})
