"""Reboot a node, or wait for it to answer. One that is slow is `pending`, and is tried again in a later pass."""

from __future__ import annotations

import time
from typing import Any

from ...module_utils.rollout.results import Result
from .node_steps import PATIENCE
from .task import Task

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 8.0


def reconnect(task: Task) -> Result:
    return _await_boot(task, time.monotonic())


def reboot(task: Task) -> Result:
    if task.on_controller:
        return {"failed": True, "msg": "it is the controller, and cannot reboot itself"}
    began, step = time.monotonic(), task.fact("step")
    before = {"boot_id": step["leave"]} if step["leave"] else _await_boot(task, began)
    if "boot_id" not in before:
        return before
    result = _await_boot(task, began, leave=before["boot_id"], leftover_steps=step["leftover_steps"])
    return {**result, "leaving": before["boot_id"], "changed": not result.get("findings")}


def _await_boot(task: Task, began: float, **arguments: Any) -> Result:
    """Until the node answers from another boot than `leave`. Asking again makes up for a request that was lost."""
    patience = 0 if task.fact("step")["is_retry"] else min(PATIENCE, task.fact("settings")["reboot_timeout"])
    while True:
        result = task.execute("gpufleet.driver.node_boot", arguments, True)
        if result.get("passed") is False or result.get("boot_id") not in (None, arguments.get("leave")):
            return result
        waited = time.monotonic() - began
        if waited >= patience:
            return {"pending": True, "msg": result.get("msg") or "it still answers from the same boot"}
        time.sleep(min(max(_FIRST_PAUSE, waited / 4), _LONGEST_PAUSE))
