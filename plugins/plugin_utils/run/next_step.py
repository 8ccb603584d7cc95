"""The fact gpufleet_step: which tasks of the role a node runs next, from the Slurm host's answer. There is no I/O."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ...module_utils.rollout.model import RUNNING, in_words

Step = dict[str, Any]
# The line of the role's main.yml that has each step's tasks, where it has another name.
_LINES = {
    **dict.fromkeys(("boot_once", "after_reboot", "reconnect"), "reboot"),
    **dict.fromkeys(("stage_job", "restart_slurmd"), "job"),
    "keep_eager": "unmitigate",
    **dict.fromkeys(("keep_kernel", "resume", "hold", "evidence", "tidy", "after_resume"), "end"),
}
# The settings that name the site's own tasks for a step.
_SITE_TASKS = {
    "before_take": "before_take_tasks",
    "install": "install_tasks",
    "roll_back": "rollback_tasks",
    "change": "change_tasks",
    "undo_change": "undo_tasks",
    "reboot": "reboot_tasks",
    "after_reboot": "after_reboot_tasks",
    "after_resume": "after_resume_tasks",
}
_CHANGING = ("undo_change", "install", "roll_back", "change")
_AFTERMATH_SECONDS = 900
NOTHING: Step = {"name": None, "line": None, "site_tasks": None, "verdict": None}


def named(name: str | None, settings: Mapping[str, Any], step: Mapping[str, Any]) -> Step:
    way = ("roll_back" if step.get("heads_for_the_old") else "install") if name in ("install", "roll_back") else name
    site_tasks = settings[_SITE_TASKS[way]] if way in _SITE_TASKS else None
    line = _LINES.get(name or "", name)
    if name in _CHANGING:
        line = "roll_back" if name == "roll_back" or step.get("direction") == "back" else "install"
    return {**step, "name": name, "line": line, "site_tasks": site_tasks}


def from_answer(answer: Mapping[str, Any], settings: Mapping[str, Any]) -> Step:
    """A node that has to wait gets no step, and leaves the pass."""
    if "step" in answer:
        step = {**NOTHING, **answer["step"]}
        undoes = (step["name"], step["direction"]) == ("install", "back")
        step = named("roll_back" if undoes else step["name"], settings, step)
        if step["name"] in _CHANGING and not (step["site_tasks"] or step["plan"]):
            return given_up(f"its journey needs the site's tasks for the step {step['name']}, and this run has none")
        return step
    if "verdict" not in answer:
        return {**NOTHING, "waits_for": answer["wait"]}
    verdict, then = answer["verdict"], []
    if verdict["outcome"] in ("rolled_back", "held") and answer.get("events"):  # it has only just ended so
        then.append("evidence")
    if answer.get("needs_cleanup"):
        then += ["tidy", *(["after_resume"] if settings["after_resume_tasks"] else [])]
    is_another = settings["target"] not in (answer.get("target", settings["target"]), RUNNING)  # any gate certifies
    if verdict["outcome"] in ("updated", "validated") and is_another:
        cause = f"an earlier run had begun {in_words(answer['target'])}, which had to be finished first"
        verdict = {"outcome": "waiting", "cause": cause, "action": "Run again."}
    return following({**NOTHING, "verdict": verdict, "then": then, "seconds": _AFTERMATH_SECONDS}, settings)


def following(step: Mapping[str, Any], settings: Mapping[str, Any]) -> Step:
    """The next of the steps that follow a journey."""
    name, *then = step["then"] or [None]
    tidied = step["name"] in ("tidy", "after_resume") and not name
    return named(name, settings, {**step, "then": then, "tidied": tidied})


def given_up(why: object) -> Step:
    """The node stays as it is, which is safe at every step."""
    return {**NOTHING, "verdict": {"outcome": "updating", "cause": str(why), "action": "Run again to carry on."}}


def news(answer: Mapping[str, Any], said: str | None) -> Iterator[str]:
    """What the operator is told of an answer. `said` is what the node was last known to wait for."""
    events = answer["events"]
    for event in events:
        yield f"{event['step']}: {event['text']}" if event is events[-1] and "verdict" in answer else event["text"]
    if not events and answer.get("wait") not in (None, said):
        yield f"waiting: {answer['wait']}"
