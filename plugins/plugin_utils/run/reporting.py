"""Keep the report fresh during a run, so that one which is killed has left a report too."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from ...module_utils.storage import StorageError
from . import tables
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
        write(task, task.ask("status", {})["state"], finished=False)
    roster.report_due = time.time() + max(_SHORTEST_REST, _REST_FACTOR * (time.time() - began))
    return True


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


def write(task: Task, state: dict[str, Any], finished: bool) -> Path:
    from ..report.files import write_report  # most steps never need it, and every step is a new process

    textfile_folder = Path(task.fleet["textfile_dir"]) if task.fleet["textfile_dir"] else None
    return write_report(Path(task.fleet["report_dir"]), state, finished, textfile_folder)
