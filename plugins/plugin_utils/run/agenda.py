"""Which tasks a node's fork runs next. The Slurm host names the steps; the site's tasks and the tidying go between."""

from __future__ import annotations

from typing import Any

from .task import Task

# What stands for the site's task files, and the settings that name them.
_HOOKS = {
    "before_take": "before_take_tasks",
    "site_install": "install_tasks",
    "site_rollback": "rollback_tasks",
    "site_reboot": "reboot_tasks",
    "after_reboot": "after_reboot_tasks",
    "after_resume": "after_resume_tasks",
}
_FILES = {"take": "take.yml", "tidy": "tidy.yml", **dict.fromkeys(_HOOKS, "site.yml")}
_AFTERMATH_SECONDS = 900


def start(state: dict[str, Any]) -> dict[str, Any]:
    return _agenda(state, ["take"] if state["untidy"] else ["before_take", "take"])


def of_step(state: dict[str, Any]) -> dict[str, Any]:
    step = state["step"]
    hook = {"install": "site_rollback" if state["rolling_back"] else "site_install", "reboot": "site_reboot"}.get(step)
    if hook and state[_HOOKS[hook]]:
        return _agenda(state, [hook])
    return _agenda(state, ["after_reboot", step] if step == "check_after" and state["rebooted"] else [step])


def after_the_journey(state: dict[str, Any], outcome: str) -> dict[str, Any]:
    items = ["evidence"] if outcome in ("rolled_back", "held") else []
    if outcome in ("updated", "validated", "rolled_back"):
        items += ["tidy", "after_resume"]
    return {**_agenda(state, items), "seconds": _AFTERMATH_SECONDS}


def move_on(task: Task) -> None:
    state = task.state()
    task.update(**_agenda(state, state["then"]))


def _agenda(state: dict[str, Any], items: list[str]) -> dict[str, Any]:
    first, *then = [item for item in items if item not in _HOOKS or state[_HOOKS[item]]] or [""]
    site_tasks = state[_HOOKS[first]] if first in _HOOKS else None
    return {"next": first or None, "then": then, "file": _FILES.get(first, "step.yml"), "site_tasks": site_tasks}
