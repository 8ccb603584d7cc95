"""One node within a pass: tell the Slurm host what came of each step, and learn the next."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ...module_utils.rollout import results
from ...module_utils.storage import StorageError
from ..report.evidence import write_evidence
from . import next_step
from .next_step import Step
from .passes import load_roster
from .roster import node_settings
from .task import StepError, Task, facts, plain

PATIENCE = 60  # the longest that one node keeps the others of its pass waiting for Slurm, or for its own return
_LONGEST_CALL = 15
STILL_SURE_SECONDS = 3


def join(task: Task) -> dict[str, Any]:
    member = load_roster(task).members[task.host]
    step = next_step.from_answer(member.answer or {}, task.fact("settings"))
    return facts(step={**step, "node": member.name, "sure_at": task.fact("run")["ready_at"]})


def confirm(task: Task) -> dict[str, Any]:
    """Other nodes' steps may have come between the Slurm host's last look at this one and now."""
    if time.time() - task.fact("step")["sure_at"] < STILL_SURE_SECONDS:
        return {}
    return _advance(task, {}, patience=0)


def conclude(task: Task) -> dict[str, Any]:
    return {**_advance(task, {"told_to": task.arguments["step"]}), "changed": True}


def record(task: Task) -> dict[str, Any]:
    step, outcome = task.fact("step"), plain(task.arguments["result"])
    if step["verdict"]:
        return _keep(task, _after_the_journey(task, step, outcome))
    result = results.from_task(step["name"], outcome)
    result["findings"] = [*result["findings"], *task.arguments.get("notes", ())]
    task.say_findings(task.host, result["findings"], ("fail", "warn"), advise=step["name"] == "mitigate")
    return _advance(task, {"turn": step["turn"], "result": result})


def refuse(task: Task) -> dict[str, Any]:
    cause, _action = results.explain(results.from_task("the site's task", plain(task.arguments["result"])))
    name = load_roster(task).members[task.host].name
    request = {"name": name, "cause": cause, "action": "Correct driver_update_before_take_tasks."}
    try:
        return facts(step={**next_step.NOTHING, **task.ask("refuse", request, patient=True)})
    except StepError as error:
        return facts(step=next_step.given_up(error))


def _keep(task: Task, step: Step) -> dict[str, Any]:
    return facts(step={**step, "node": task.fact("step")["node"], "sure_at": time.time()})


def _advance(task: Task, report: dict[str, Any], patience: int = PATIENCE) -> dict[str, Any]:
    settings, give_up, said = task.fact("settings"), time.monotonic() + patience, None
    request = {"name": task.fact("step")["node"], "node": node_settings(settings), **report}
    while True:
        request["patience"] = min(give_up - time.monotonic(), _LONGEST_CALL)
        try:
            answer = task.ask("advance", request, patient=True)
        except StepError as error:
            task.say(task.host, f"left as it is: {error}")
            return _keep(task, next_step.given_up(error))
        request.pop("result", None)
        task.say_all((task.host, text) for text in next_step.news(answer, said))
        if not answer.get("is_brief") or time.monotonic() >= give_up:
            return _keep(task, next_step.from_answer(answer, settings))
        said = said if answer["events"] else answer["wait"]


def _after_the_journey(task: Task, step: Step, outcome: dict[str, Any]) -> Step:
    """The node's outcome stands, whatever these steps give."""
    if step["name"] == "evidence":
        _keep_evidence(task, step, None if outcome.get("failed") or outcome.get("unreachable") else outcome)
    elif outcome.get("unreachable"):
        return {**next_step.NOTHING, "verdict": step["verdict"]}  # the next run tidies up
    elif outcome.get("failed"):
        cause, _action = results.explain(results.from_task("a task after the resume", outcome))
        step["verdict"] = {**step["verdict"], "cause": "; ".join(filter(None, (step["verdict"]["cause"], cause)))}
    else:
        task.say_findings(task.host, outcome.get("findings", []), ("fail", "warn"), advise=True)
    return next_step.following(step, task.fact("settings"))


def _keep_evidence(task: Task, step: Step, collected: dict[str, Any] | None) -> None:
    try:
        stored = task.ask("status", {"evidence_of": step["node"]}, patient=True)
        folder = write_evidence(Path(task.fleet["report_dir"]), stored["journal"], stored["logs"], collected)
        task.say(task.host, f"the evidence is in {folder}")
    except (StepError, StorageError, OSError) as error:
        task.say(task.host, f"the evidence could not be written: {error}")
