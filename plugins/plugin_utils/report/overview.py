"""The fleet in a few lines, for the closing table and the page alike. The nodes are entries of the report."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from ...module_utils.times import ago, utc
from .names import natural, ranges

Row = tuple[str, str, str]  # what, on which nodes, and when
_EAGER = {"on": "EAGER on", "not_hooked": "EAGER asked for, but not in the TaskProlog", "off": "EAGER off"}
_BEFORE_THE_UPDATE = ("check_before", "mitigate", "first_try")


def last_seen(nodes: Sequence[dict[str, Any]], now: int, only_eager: bool = False) -> list[Row]:
    """`only_eager` leaves out all but the nodes that have EAGER, or should have."""
    groups: dict[str, dict[str, int | None]] = {}
    for node in () if only_eager else sorted(nodes, key=lambda node: natural(node["last_seen_version"] or "~")):
        version, at = node["last_seen_version"], node["last_seen_at"]
        if version or at:
            groups.setdefault(f"Driver {version or 'not readable'}", {})[node["name"]] = at
    for state, what in _EAGER.items():
        for node in nodes:
            if node["eager"] == state and not (only_eager and state == "off"):
                groups.setdefault(what, {})[node["name"]] = node["eager_seen_at"]
    return [(what, ranges(times), _when(times.values(), now)) for what, times in groups.items()]


def lines(rows: Sequence[Row]) -> list[str]:
    return [f"{what}: {names}. Last seen {when}." for what, names, when in rows]


def left_out(others: Sequence[dict[str, Any]], slurm_error: str | None) -> list[str]:
    texts = {
        "No update has selected these GPU nodes": [node["name"] for node in others if not node["selected"]],
        "Selected, but no run has finished their preflight": [node["name"] for node in others if node["selected"]],
    }
    away = [f"Slurm could not list its nodes, so any that no run has selected may be missing here: {slurm_error}"]
    return [f"{text}: {ranges(names)}" for text, names in texts.items() if names] + (away if slurm_error else [])


def warnings(node: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The latest first. One from before the driver was changed says so, since it may have gone with that."""
    found = []
    for finding in reversed(node["findings"] if node else ()):
        if node and finding["severity"] == "warn":
            found.append({**finding, "message": _since(finding["step"], node["checks"]) + finding["message"]})
    return found


def _since(step: str, checks: dict[str, Any]) -> str:
    if step in _BEFORE_THE_UPDATE:
        return "Before the update: " if set(checks) - {"before"} else ""
    undone = "rollback" in checks and step != "preflight" and not step.startswith("rollback_")
    return "Before the rollback: " if undone else ""


def _when(moments: Iterable[int | None], now: int) -> str:
    times = list(moments)
    known = [moment for moment in times if moment is not None]
    if not known:
        return ago(None, now)
    oldest, newest = min(known), max(known)
    text = f"{utc(oldest)}, {ago(oldest, now)}"
    if utc(oldest) != utc(newest):
        text = f"between {utc(oldest)} ({ago(oldest, now)}) and {utc(newest)}"
    return text + (f", and on some {ago(None, now)}" if len(known) < len(times) else "")
