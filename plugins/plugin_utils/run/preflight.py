"""A node's preflight, while its jobs still run. Each part goes ahead only if the one before it gives reason to."""

from __future__ import annotations

from typing import Callable

from ...module_utils.rollout.results import Result
from . import on_node
from .task import State, Task


def preflight(task: Task) -> Result:
    state = task.state()
    ran: dict[str, Result] = {}

    def attempt(part: str, module: Callable[[Task, State], Result]) -> Result:
        task.folder.write("result", {**ran, part: on_node.UNFINISHED}, task.host)
        ran[part] = module(task, state)
        task.folder.write("result", ran, task.host)
        return ran[part]

    info = attempt("info", lambda task, _state: task.run("node_info"))
    if "hostname" in info and not is_current(info, state):
        can_run = attempt("check", on_node.run_check).get("passed")
        if can_run and not state["site_install"]:
            attempt("packages", on_node.prepare_packages)
    return on_node.shown(ran, changed=any(result.get("changed") for result in ran.values()))


def take_parts(task: Task, host: str) -> dict[str, Result]:
    left = on_node.take_result(task, host)
    return left if "info" in left else {"info": left}


def is_current(info: Result, state: State) -> bool:
    return bool(state["accepted_version"]) and info.get("driver_version") == state["accepted_version"]
