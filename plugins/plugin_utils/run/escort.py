"""The controller's side of one node's journey: pass each step's result to the Slurm host, and learn the next."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...module_utils.rollout import results
from ...module_utils.storage import StorageError
from ..report.evidence import write_evidence
from . import agenda, on_node, reporting, turn
from .opening import node_settings
from .task import StepError, Task


def take(task: Task) -> dict[str, Any]:
    try:
        answer = turn.wait_for_turn(task)
    except StepError as error:
        task.folder.remove("attended", task.state()["name"])
        return _give_up(task, error)
    if "verdict" in answer:
        verdict = answer["verdict"]
        task.update(verdict=verdict, **agenda.after_the_journey(task.state(), answer.get("untidy", "")))
        task.say(task.host, f"{verdict['outcome']}: {verdict['cause']}")
        return {}
    task.say(task.host, answer["text"])
    reporting.note_news(task)
    return {**_advance(task, {}), "changed": True}


def record(task: Task) -> dict[str, Any]:
    """Act on what was under way: on the `result` of a task, or else on the one that the node's step has left."""
    state, left = task.state(), on_node.take_result(task)
    outcome = task.arguments.get("result", left)
    doing, failed = state["next"], outcome.get("failed")
    if doing == "evidence":
        agenda.move_on(task)
        _keep_evidence(task, None if failed or outcome.get("unreachable") else outcome)
    elif doing in ("before_take", "after_reboot") and not failed:
        agenda.move_on(task)
    elif doing in ("before_take", "take"):
        _refuse(task, outcome)
    elif doing in ("tidy", "after_resume"):
        _finish_tidying(task, outcome)
    elif doing:
        result = results.from_task(state["step"], outcome)
        task.say_findings(task.host, result["findings"], ("fail", "warn"), advise=doing == "mitigate")
        return _advance(task, {"finished": state["step"], "rolling_back": state["rolling_back"], "result": result})
    return {}


def tidy(task: Task) -> dict[str, Any]:
    result = {} if task.state()["site_install"] else task.run("driver_packages", state="cleaned")
    if result.get("unreachable"):
        task.update(next=None)  # the next run tidies up
    else:
        task.say_findings(task.host, result.get("findings", []), ("fail", "warn"), advise=True)
        _finish_tidying(task, result)
    return {"changed": bool(result.get("changed"))}


def _refuse(task: Task, outcome: dict[str, Any]) -> None:
    cause, _action = results.explain(results.from_task("the site's task", outcome))
    verdict = {"outcome": "refused", "cause": cause, "action": "Correct driver_update_before_take_tasks."}
    for kind in ("refused", "served"):
        task.folder.write(kind, True, task.state()["name"])
    task.update(next=None, verdict=verdict)


def _finish_tidying(task: Task, outcome: dict[str, Any]) -> None:
    """The node is back in service, and stays so."""
    state = task.state()
    if outcome.get("failed"):
        cause, _action = results.explain(results.from_task("a task after the resume", outcome))
        task.update(verdict={**state["verdict"], "cause": "; ".join(filter(None, (state["verdict"]["cause"], cause)))})
    if not state["then"]:
        task.folder.write("tidied", True, state["name"])
    agenda.move_on(task)


def _keep_evidence(task: Task, collected: dict[str, Any] | None) -> None:
    try:
        stored = task.ask("status", {"evidence_of": task.state()["name"]}, patient=True)
        folder = write_evidence(Path(task.fleet()["report_dir"]), stored["journal"], stored["logs"], collected)
        task.say(task.host, f"the evidence is in {folder}")
    except (StepError, StorageError, OSError) as error:
        task.say(task.host, f"the evidence could not be written: {error}")


def _advance(task: Task, report: dict[str, Any]) -> dict[str, Any]:
    state, said = task.state(), None
    while True:
        try:
            answer = task.ask("advance", {"name": state["name"], "node": node_settings(state), **report}, patient=True)
        except StepError as error:
            return _give_up(task, error)
        report = {}
        events = answer.pop("events")
        for event in events:
            ends = event is events[-1] and "verdict" in answer
            task.say(task.host, f"{event['step']}: {event['text']}" if ends else event["text"])
        if "wait" not in answer:
            break
        if not events and answer["wait"] != said:
            said = answer["wait"]
            task.say(task.host, f"waiting: {said}")
    if "verdict" in answer:
        answer.update(agenda.after_the_journey(state, answer["verdict"]["outcome"]))
        if answer["verdict"]["outcome"] in ("updated", "validated") and answer["target"] != state["version"]:
            cause = f"an earlier run's update to {answer['target']} had to be finished first"
            answer["verdict"] = {"outcome": "waiting", "cause": cause, "action": "Run again."}
        turn.poll_soon(task)
        reporting.note_news(task)
    else:
        answer.update(agenda.of_step({**state, **answer}))
    task.update(**answer)
    reporting.refresh(task)
    return {}


def _give_up(task: Task, error: StepError) -> dict[str, Any]:
    """The node stays as it is, which is safe at every step."""
    task.folder.write("served", True, task.state()["name"])
    task.update(next=None, verdict={"outcome": "updating", "cause": str(error), "action": "Run again to carry on."})
    task.say(task.host, f"left as it is: {error}")
    return {}
