"""Wait for a node's turn. Whichever waiting fork finds the last answer stale polls Slurm once, for all of them."""

from __future__ import annotations

import time
from typing import Any

from . import reporting
from .folder import leave_if_orphaned
from .task import Task

_GLANCES_PER_POLL = 8
_LONGEST_GLANCE = 2.0
_SHORTEST_GAP = 1.0
_POLLS_PER_FLEET_LINE = 20
_LOCK_SECONDS = 86400


def wait_for_turn(task: Task) -> dict[str, Any]:
    """Returns `yours` or a `verdict`."""
    state, folder = task.state(), task.folder
    name, interval, said = state["name"], task.fleet()["poll_interval"], None
    folder.write("attended", state["version"], name)
    seen = None
    while True:
        leave_if_orphaned()
        polled = folder.read("polled")
        answer = folder.read("answer", name)
        stale = not polled or time.time() - polled > (interval if answer else _SHORTEST_GAP)
        if stale or answer != seen:
            # Leaving happens under the lock too, so that no poll takes a node for a fork that has gone.
            with folder.locked("poll", _LOCK_SECONDS):
                answer = folder.read("answer", name)
                if stale and folder.read("polled") == polled and "wait" in (answer or {"wait": ""}):
                    poll(task)
                seen = folder.read("answer", name)
                if seen and "wait" not in seen:
                    for kind in ("attended", "answer"):
                        folder.remove(kind, name)
                    folder.write("served", True, name)
                    return dict(seen)
            if seen and seen["for"] != said:
                said = seen["for"]
                task.say(task.host, f"waiting: {seen['wait']}")
        reporting.refresh(task)
        time.sleep(min(interval / _GLANCES_PER_POLL, _LONGEST_GLANCE))


def poll_soon(task: Task) -> None:
    task.folder.remove("polled")


def poll(task: Task, patient: bool = True) -> bool:
    """Returns whether anything was changed in Slurm."""
    folder = task.folder
    answered = {name for name in folder.names("answer") if "wait" not in folder.read("answer", name)}
    attended = {name: folder.read("attended", name) for name in folder.names("attended") if name not in answered}
    enrolled: dict[str, bool] = folder.read("enrolled") or {}
    served = set(folder.names("served"))
    request = {
        "attended": attended,
        # A timer comes back for every node. A run that waits has only its forks to watch nodes with.
        "wanted": [] if task.fleet()["wait"] else sorted(set(enrolled) - answered - set(folder.names("refused"))),
        "coming": [name for name, ours in enrolled.items() if ours and name not in served],
        "tidied": folder.names("tidied"),
    }
    reply = task.ask("poll", request, patient)
    for name in request["tidied"]:
        folder.remove("tidied", name)
    folder.notice_dead_runs(reply["holders"])
    for name, answer in reply["nodes"].items():
        folder.write("answer", answer, name)
    folder.write("polled", time.time())
    since_fleet_line = time.time() - (folder.read("fleet_line") or folder.read("started"))
    if attended and since_fleet_line > _POLLS_PER_FLEET_LINE * task.fleet()["poll_interval"]:
        folder.write("fleet_line", time.time())
        task.say("fleet", reply["fleet"])
    return bool(reply["changed"])
