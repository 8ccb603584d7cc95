"""Write the report's files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, ContextManager, Mapping, Sequence

from ...module_utils.storage import locked, write_atomically
from . import audit
from .build import build_report
from .check import build_check_report
from .metrics import render_metrics
from .page import render_check_page, render_page

TEXTFILE = "gpufleet_driver.prom"
_LOCK_SECONDS = 120


def write_report(folder: Path, state: dict[str, Any], finished: bool, textfile_folder: Path | None = None) -> Path:
    """Returns the page. node_exporter is another user, so its `textfile_folder` gets a copy that all can read."""
    page = folder / "report.html"
    with _alone_in(folder):
        report = build_report(folder, state, finished)
        write_atomically(folder / "report.json", _json(report))
        write_atomically(page, render_page(report).encode(errors="replace"))
        metrics = render_metrics(report).encode(errors="replace")
        write_atomically(folder / TEXTFILE, metrics)
        if textfile_folder:
            write_atomically(textfile_folder / TEXTFILE, metrics, mode=0o644)
    return page


def write_check_report(folder: Path, visits: Sequence[Mapping[str, Any]], now: int) -> Path:
    """Beside the rollout's files, which a check has no part in."""
    page, report = folder / "check.html", build_check_report(visits, now)
    with _alone_in(folder):
        write_atomically(folder / "check.json", _json(report))
        write_atomically(page, render_check_page(report).encode(errors="replace"))
    return page


def write_audit(folder: Path, found: dict[str, Any]) -> Path:
    """Returns the CSV. Later reports take the audit from the JSON."""
    with _alone_in(folder):
        write_atomically(folder / audit.JSON_FILE, _json(found))
        write_atomically(folder / audit.CSV_FILE, audit.render_csv(found))
    return folder / audit.CSV_FILE


def _alone_in(folder: Path) -> ContextManager[None]:
    """So that the files agree."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return locked(folder / ".lock", _LOCK_SECONDS)


def _json(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
