"""What each GPU node runs now, beside what it should: as entries, as cells of a table and as CSV."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import re
from pathlib import Path
from typing import Any, Iterator, Mapping

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import Journal
from ...module_utils.text import printable
from ...module_utils.times import utc
from ...module_utils.versions import satisfies

FORMAT = 1
JSON_FILE, CSV_FILE = "audit.json", "audit.csv"
HEADING = ("Loaded", "Installed", "Target", "Kernel", "Holds", "EAGER", "Drift")
_READ = {
    "loaded": "driver_version",
    "installed": "installed_version",
    **{key: key for key in ("kernel", "next_kernel", "holds", "eager")},
}
_COLUMNS = (
    *("name", "host", "slurm_state", "reading", "loaded", "installed", "target", "kernel", "next_kernel"),
    *("holds", "eager", "mitigated", "drift", "problem"),
)
# In many countries a spreadsheet begins a new cell after a semicolon too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@])""")
_LOSES_ITS_ZERO = re.compile(r"\d+\.\d*0")


def entry(
    name: str, host: str | None, read: Mapping[str, Any] | str, journal: Journal | None, target: str | None
) -> dict[str, Any]:
    """`read` is the result of node_audit's task, or says why it had none."""
    result = {} if isinstance(read, str) else read
    reading = read if isinstance(read, str) else "read" if "kernel" in read else "failed"
    problem = result.get("problem") if reading == "read" else result.get("msg")
    node = {
        "name": name,
        "host": host,
        "reading": "unreachable" if result.get("unreachable") else reading,
        **{key: result.get(source) for key, source in _READ.items()},
        "target": _target(journal, target),
        "mitigated": bool(journal and journal.mitigated),
        "problem": problem and " ".join(Redactor().text(str(problem)).split())[:300],
    }
    return {**node, "drift": list(_drift(node, journal)) if reading == "read" else None}


def _target(journal: Journal | None, asked: str | None) -> str | None:
    """The full version, where the rollout has settled on one."""
    settled = journal.driver.after if journal else None
    if asked:
        return settled if satisfies(settled, asked) else asked
    return settled or (journal.accepted_version if journal else None)


def _drift(node: dict[str, Any], journal: Journal | None) -> Iterator[str]:
    loaded, installed = node["loaded"], node["installed"]
    accepted = journal.accepted_version if journal and journal.standing == "in_service" else None
    if not loaded:
        yield "no driver is loaded"
    elif node["target"] and not satisfies(loaded, node["target"]):
        yield "not on the target"
    if loaded and accepted and loaded != accepted:
        yield f"it was accepted on {accepted}"
    if installed and installed != loaded:
        yield f"a reboot would load {installed}"
    elif loaded and not installed and not node["problem"]:
        yield "no known package has its driver"
    if node["next_kernel"] not in (None, node["kernel"]):
        yield f"a reboot would start kernel {node['next_kernel']}"
    if node["eager"] == "not_hooked":
        yield "EAGER is asked for, but not in the TaskProlog"
    elif node["eager"] == "on" and not node["mitigated"]:
        yield "EAGER is on"
    elif node["eager"] == "off" and node["mitigated"]:
        yield "it was accepted only with EAGER, which is off"


def cells(node: dict[str, Any]) -> tuple[str, ...]:
    """Under HEADING."""
    problem = [node["problem"]] if node["problem"] else []
    eager = ", ".join(filter(None, (node["eager"], node["mitigated"] and "mitigated"))).replace("_", " ") or "?"
    if node["reading"] != "read":
        # ssh's words name the host, and would give each its own row. The CSV has them.
        why = [] if node["reading"] == "unreachable" else problem
        return "?", "?", node["target"] or "?", "?", "?", eager, ": ".join([node["reading"], *why])
    installed, holds = ("?", "?") if problem else (node["installed"] or "none", str(len(node["holds"])))
    drift = "; ".join(node["drift"] + problem) or "none"
    return node["loaded"] or "none", installed, node["target"] or "none", node["kernel"], holds, eager, drift


def groups(audit: dict[str, Any]) -> dict[str, list[str]]:
    """Each node is in one. Packages that could not be read may hide drift."""
    found: dict[str, list[str]] = {"without drift": [], "with drift": [], "not read in full": []}
    for node in audit["nodes"]:
        is_whole = node["reading"] == "read" and not node["problem"]
        found["with drift" if node["drift"] else "without drift" if is_whole else "not read in full"].append(
            node["name"]
        )
    return found


def render_csv(audit: dict[str, Any]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*_COLUMNS, "at"])
    writer.writerows([*(_cell(node[key]) for key in _COLUMNS), utc(audit["generated"])] for node in audit["nodes"])
    return text.getvalue().encode("utf-8-sig")  # Excel takes a file without that mark for another encoding


def _cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from taking text for a formula, or 570.10 for a number."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "; ".join(value) if isinstance(value, list) else str(value or "")
    text = printable(text)
    return f"'{text}" if _LOSES_ITS_ZERO.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def read_audit(folder: Path) -> dict[str, Any] | None:
    """The last one that this controller made. The file is the operator's to move or edit."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        audit: dict[str, Any] = json.loads((folder / JSON_FILE).read_bytes())
        if audit["format"] == FORMAT and utc(audit["generated"]) and all(map(cells, audit["nodes"])) and groups(audit):
            return audit
    return None
