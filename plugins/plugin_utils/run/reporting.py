"""Keep the report fresh during a run, so that one which is killed has left a report too."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from ...module_utils.storage import StorageError
from . import tables
from .identity import dead_among
from .roster import Roster
from .task import StepError, Task

# At most once a minute, and in a fiftieth of the run's time.
_SHORTEST_REST, _REST_FACTOR = 60, 50


def refresh(task: Task, roster: Roster, urgent: bool = False) -> bool:
    """Returns whether it was time to. No trouble with the report may disturb a node's journey."""
    began = time.time()
    if task.check_mode or (began < roster.report_due and not urgent):
        return False
    with contextlib.suppress(StepError, StorageError, OSError):
        task.ask("note_run", {"ended": False})
        write(task, read_state(task))
    roster.report_due = time.time() + max(_SHORTEST_REST, _REST_FACTOR * (time.time() - began))
    return True


def read_state(task: Task) -> dict[str, Any]:
    """With the forecast, whether every run has `finished`, and if not, whether they were all `interrupted`."""
    state: dict[str, Any] = task.ask("status", {"outlook": True})["state"]
    runs, leases = state["runs"], [journal["lease"] for journal in state["journals"] if journal["lease"]]
    claiming = {lease["run"]: lease["process"] for lease in leases if lease["until"] > state["now"]}
    heard = {run: each["process"] for run, each in runs.items() if each["heard"]}
    updating = any(journal["outcome"] == "updating" for journal in state["journals"])
    # A run of release 0.2.0 shows only by its claims.
    known = heard if runs or not updating else claiming
    running = bool(set(known) - set(dead_among(known)))
    finished = not (running or updating or any(not each["superseded"] for each in runs.values()))
    return {**state, "finished": finished, "interrupted": not (finished or running)}


def restore_evidence(task: Task, state: dict[str, Any]) -> None:
    """Write the folders that the Slurm host has, and this controller lacks."""
    from ..report.evidence import lacking, write_evidence

    folder = Path(task.fleet["report_dir"])
    for name, failures in state["evidence"].items():
        for at in lacking(folder, name, failures):
            try:
                written = write_evidence(folder, **task.ask("kept_evidence", {"name": name, "at": at}))
                task.say(name, f"the evidence of {tables.clock(at)} is in {written}")
            except (StepError, StorageError, OSError) as error:
                task.say(name, f"the evidence of {tables.clock(at)} could not be written: {error}")


def write(task: Task, state: dict[str, Any]) -> Path:
    from ..report.files import write_report  # most steps never need it, and every step is a new process

    textfile_folder = Path(task.fleet["textfile_dir"]) if task.fleet["textfile_dir"] else None
    return write_report(Path(task.fleet["report_dir"]), state, state["finished"], textfile_folder)
