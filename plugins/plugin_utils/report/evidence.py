"""A held node's evidence folder, fit to send to a vendor."""

from __future__ import annotations

import base64
import json
import re
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...module_utils.probe.report import shorten
from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import journal_from_record
from ...module_utils.storage import write_atomically
from .nodes import describe_node
from .templating import render

FIRST = "first"
EXCERPT_LIMIT = 4000  # characters
_NAME_LIMIT = 200
_DRIVER_LINE = re.compile(r"NVRM|nvidia|Xid|nvswitch", re.IGNORECASE)


def write_evidence(
    folder: Path, journal: dict[str, Any], logs: dict[str, str], collected: dict[str, Any] | None
) -> Path:
    redactor = Redactor()
    node = describe_node(journal_from_record(journal), redactor)
    gathered = collected or {}
    texts = {f"now/{_file_name(name)}": text for name, text in gathered.get("files", {}).items()}
    texts |= {f"logs/{_file_name(step)}.log": log for step, log in logs.items() if log}
    files = {name: redactor.text(text).encode(errors="replace") for name, text in texts.items()}
    if gathered.get("bug_report"):
        files["now/nvidia-bug-report.log.gz"] = base64.b64decode(gathered["bug_report"])
    files["node.json"] = json.dumps(node, indent=1).encode()
    if node["simulated"]:
        files["SIMULATED"] = b"These results come from a simulation, and say nothing about any GPU.\n"

    target = _evidence_folder(folder, node["name"])
    for private in (folder, target.parent, target):
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    _set_aside(target)
    unreached = [f"Nothing was gathered on the node: {gathered.get('msg') or 'it could not be reached.'}"]
    problems = [redactor.text(problem) for problem in gathered.get("problems", unreached)]
    summary = render("evidence.txt.j2", node=node, files=files, problems=problems, again=(target / FIRST).exists())
    for name, content in {**files, "README.txt": summary.encode(errors="replace")}.items():
        (target / name).parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(target / name, content)
    return target


def read_evidence(folder: Path, node: dict[str, Any]) -> dict[str, Any] | None:
    """Where the folder is, and enough of its logs for a page that is passed on without it."""
    target = _evidence_folder(folder, node["name"])
    try:
        if json.loads((target / "node.json").read_bytes())["events"][-1:] != node["events"][-1:]:
            return None  # it is about an earlier failure
    except (FileNotFoundError, ValueError, KeyError):  # the folder is the operator's to move, or to edit for a vendor
        return None
    logs = {path.stem: path.read_text("utf-8", "replace") for path in sorted(target.glob("logs/*.log"))}
    for path in target.glob("now/kernel.log"):
        logs["kernel"] = "\n".join(filter(_DRIVER_LINE.search, path.read_text("utf-8", "replace").splitlines()))
    excerpts = {name: shorten(text, EXCERPT_LIMIT) for name, text in logs.items() if text}
    return {"folder": str(target.relative_to(folder)), "excerpts": excerpts}


def lacking(folder: Path, node: str, failures: list[int]) -> list[int]:
    """Those of a node's failures, by their times, that are later than what its folder has."""
    target = _evidence_folder(folder, node)
    try:
        if not (target.is_dir() and any(target.iterdir())):
            return failures
        written = json.loads((target / "node.json").read_bytes())["events"][-1]["at"]
        return [at for at in failures if at > written]
    except (OSError, ValueError, LookupError, TypeError):  # the operator's edits stay
        return []


def _evidence_folder(folder: Path, node: str) -> Path:
    return folder / "evidence" / _file_name(node)


def _file_name(text: str) -> str:
    """One visible name inside the folder, whatever the text."""
    return re.sub(r"^\.", "%2E", quote(text, safe="", errors="replace"))[:_NAME_LIMIT] or "%"


def _set_aside(target: Path) -> None:
    """Keep the first failure, which a reboot may have wiped off the node since. Of later ones, keep the last."""
    earlier = [path for path in target.iterdir() if path.name != FIRST]
    if (target / FIRST).exists():
        for path in earlier:
            if path.name in ("now", "logs"):
                shutil.rmtree(path)
    elif earlier:
        (target / FIRST).mkdir(mode=0o700)
        for path in earlier:
            path.rename(target / FIRST / path.name)
