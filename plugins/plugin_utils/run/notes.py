"""What the Slurm host is told only so that status.yml can show it: a failed node's evidence, and eager.yml's work."""

from __future__ import annotations

from typing import Any

from ...module_utils.rollout import results
from . import diagnosis
from .roster import node_settings
from .task import StepError, Task, facts, plain


def keep_evidence(task: Task) -> dict[str, Any]:
    """The node's outcome stands, whatever comes of this."""
    result = plain(task.arguments["result"])
    collected = None if result.get("failed") or result.get("unreachable") else result
    try:
        left_out = task.ask("keep_evidence", {"name": task.fact("step")["node"], "collected": collected})["left_out"]
    except StepError as error:
        left_out = f"The Slurm host could not keep the evidence, {error}."
    if left_out:
        task.say(task.host, f"{left_out} Keep this controller's copy.")
    return {}


def tell_of_eager(task: Task) -> dict[str, Any]:
    result = results.from_task("mitigate", plain(task.arguments["result"]))
    outcome, cause, action = _outcome(result, "on" if task.fact("settings")["eager"] else "off", task.check_mode)
    task.say(task.host, outcome)
    task.say_findings(task.host, result["findings"], ("fail", "warn", "info"), advise=True)
    verdict = {"outcome": outcome, "cause": cause, "action": action, "version": result.get("driver_version")}
    warnings = [finding for finding in result["findings"] if finding["severity"] == "warn"]
    seen = {key: result[key] for key in ("eager", "driver_version") if key in result}
    return facts(step={"verdict": {**verdict, "warnings": warnings}, "seen": seen})


def _outcome(result: results.Result, wanted: str, check_mode: bool) -> tuple[str, str, str]:
    if not result["passed"]:
        return "failed", *results.explain(result)
    if results.has(result, "eager_no_gpu"):
        return "skipped", "it has no NVIDIA GPU", ""
    return f"would turn EAGER {wanted}" if check_mode and result["changed"] else f"EAGER {wanted}", "", ""


def sum_up_eager(task: Task) -> dict[str, Any]:
    steps = {host: task.fact("step", host) for host in task.fact("run")["selected"]}
    seen = {host: step["seen"] for host, step in steps.items() if step.get("seen")}
    if task.check_mode:
        task.say("fleet", "this was only a check: nothing was changed")
    elif seen and task.fleet["slurm_host"]:
        nodes = [node_settings(task.fact("settings", host)) for host in seen]
        try:
            task.ask("note_eager", {"nodes": nodes, "results": seen})
        except StepError as error:
            task.say("fleet", f"status.yml will not show this until you run it again: it could not be noted {error}")
    summary = diagnosis.sum_up(task)
    if steps and all((step.get("verdict") or {}).get("outcome") == "skipped" for step in steps.values()):
        return {**summary, "failed": True, "msg": "Every node was skipped."}
    return summary
