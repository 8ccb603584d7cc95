"""Reboot a node, or wait for it to answer."""

from __future__ import annotations

import time
from typing import Any, Iterator

from ...module_utils.rollout.results import Result
from .task import State, Task

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 12.0


def reconnect(task: Task, state: State) -> Result:
    return _await_boot(task, _tries(state["reboot_timeout"]))


def reboot(task: Task, state: State) -> Result:
    if task.on_controller:
        return {"failed": True, "msg": "it is the controller, and cannot reboot itself"}
    tries = _tries(state["reboot_timeout"])
    before = _await_boot(task, tries)
    if "boot_id" not in before:
        return before
    return _await_boot(task, tries, leave=before["boot_id"], despite_jobs=state["despite_jobs"])


def _await_boot(task: Task, tries: Iterator[float], **arguments: Any) -> Result:
    """Until the node answers from another boot than `leave`. Asking again makes up for a request that was lost."""
    result: Result = {}
    for pause in tries:
        result = task.run("node_boot", **arguments)
        if result.get("passed") is False or result.get("boot_id") not in (None, arguments.get("leave")):
            return {**result, "changed": bool(arguments)}
        time.sleep(pause)
    return {"failed": True, "msg": result.get("msg") or "it still answers from the same boot"}


def _tries(seconds: int) -> Iterator[float]:
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        yield min(max(_FIRST_PAUSE, elapsed / 4), _LONGEST_PAUSE)
