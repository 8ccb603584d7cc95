"""The playbooks that visit each node once, keep no state and end in a table: check.yml and eager.yml."""

from __future__ import annotations

from typing import Any

from ...module_utils.rollout import results
from . import on_node, tables
from .closing import end_with
from .opening import node_settings
from .task import StepError, Task


def borrow(task: Task) -> dict[str, Any]:
    state = task.state()
    loan: dict[str, Any] = {"scope": "auto"}
    if state["slurm_host"] or not state["simulate"]:
        try:
            loan = task.ask("borrow", {"node": node_settings(state), "slurm_optional": not state["slurm_host"]})
        except StepError as error:
            loan = {"scope": "read", "why": f"Slurm could not say whether it is free, {error}", "slurm_failed": True}
    task.update(**{"borrowed": False, "why": None, **loan})
    return {}


def diagnose(task: Task) -> dict[str, Any]:
    state = task.state()
    if state["borrowed"]:
        task.ask("hand_back", {"name": state["name"]}, patient=True)
    result = results.from_task("check", on_node.take_result(task))
    if not result["passed"]:
        outcome, (cause, action) = "failed", results.explain(result)
    elif result["probe_ran"]:
        outcome, cause, action = "passed (simulated)" if state["simulate"] else "passed", "", ""
    else:
        outcome = "failed" if state.get("slurm_failed") else "read only"
        cause, action = f"the probe did not run: {state['why'] or 'the node is in use'}", "Check it when it is idle."
    return _note(task, result, outcome, cause, action)


def set_eager(task: Task) -> dict[str, Any]:
    state = task.state()
    outcome = on_node.set_eager(task, state, on=state["eager"])
    result = results.from_task("mitigate", outcome)
    if result["passed"]:
        _note(task, result, "EAGER on" if state["eager"] else "EAGER off", "", "")
    else:
        _note(task, result, "failed", *results.explain(result))
    return {"changed": bool(outcome.get("changed"))}


def sum_up(task: Task) -> dict[str, Any]:
    unfinished = {"outcome": "failed", "cause": "its tasks did not finish", "action": "Read the errors above."}
    hosts = task.folder.read("hosts", "selected")
    nodes = [{"host": host, **(task.state(host).get("verdict") or unfinished)} for host in hosts]
    failed = sum(node["outcome"] == "failed" for node in nodes)
    return end_with(tables.outcomes(nodes), f"{failed} of {len(nodes)} nodes failed." if failed else "")


def _note(task: Task, result: results.Result, outcome: str, cause: str, action: str) -> dict[str, Any]:
    task.say(task.host, outcome)
    task.say_findings(task.host, result["findings"], ("fail", "warn", "info"), advise=True)
    task.update(verdict={"outcome": outcome, "cause": cause, "action": action, "version": result.get("driver_version")})
    return {}
