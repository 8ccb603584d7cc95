"""The tables that close a run."""

from __future__ import annotations

import re
import textwrap
from typing import Any, Iterable, Sequence

from ...module_utils.text import printable
from ...module_utils.times import local
from ..report.changes import shared_changes
from ..report.names import ranges

_WIDTH = 120
_NAMES_SHOWN = 3
_WIDEST_NAMES = 32


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], every_name: bool = False) -> str:
    """The first column names a node, and rows that differ in nothing else are joined. The last column wraps."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, *rest in rows:
        alike.setdefault(tuple(rest), []).append(name)
    named = ((part, rest) for rest, names in alike.items() for part in (_all(names) if every_name else [_some(names)]))
    lines = [heading, *([printable(cell) for cell in (names, *rest)] for names, rest in named)]
    widths = [max(len(line[column]) for line in lines) + 2 for column in range(len(heading) - 1)]
    printed = []
    for line in lines:
        left = "".join(cell.ljust(width) for cell, width in zip(line, widths))
        first, *more = textwrap.wrap(line[-1], max(50, _WIDTH - len(left)), break_long_words=False) or [""]
        printed += [(left + first).rstrip(), *(" " * len(left) + part for part in more)]
    return "\n".join(printed)


def outcomes(nodes: Sequence[dict[str, Any]], driver_heading: str = "DRIVER") -> str:
    """A node may have `warnings`, which are findings."""
    rows = (
        (node["host"], node["outcome"] + (", mitigated" if node.get("mitigated") else ""), versions(node), advice(node))
        for node in nodes
    )
    printed = table(("NODE", "OUTCOME", driver_heading, "CAUSE AND NEXT ACTION"), rows)
    warned = _warnings(nodes)
    return f"{printed}\n\n{table(('NODE', 'WARNING', 'WHAT WAS SEEN, AND NEXT ACTION'), warned)}" if warned else printed


def _warnings(nodes: Sequence[dict[str, Any]]) -> list[tuple[str, str, str]]:
    """Figures differ from node to node, so the first node's words stand for all that have the same code."""
    by_code: dict[str, dict[str, dict[str, Any]]] = {}
    for node in nodes:
        for warning in node.get("warnings", ()):
            by_code.setdefault(warning["code"], {}).setdefault(node["host"], warning)
    rows = []
    for code, by_host in by_code.items():
        example, first = next(iter(by_host.items()))
        alike = all((each["message"], each["gpu"]) == (first["message"], first["gpu"]) for each in by_host.values())
        where = ("" if alike else f"On {example}, for example: ") + (f"GPU {first['gpu']}: " if first["gpu"] else "")
        text = where + advice({"cause": first["message"].rstrip("."), "action": first["action"] or ""})
        rows += [(host, code, text) for host in by_host]
    return rows


def plan(waiting: dict[str, dict[str, Any]]) -> str:
    if not waiting:
        return "\nThe plan: no node is to be updated."
    rows = ((host, change(a["from_version"], a["to_version"]), *_turn(a)) for host, a in waiting.items())
    times = table(("NODE", "DRIVER", "FREE BY", "STARTS"), rows, every_name=True)
    details = f"{_package_changes(waiting)}{_job_commands(waiting)}"
    return f"\nThe plan, if jobs run to their limits:\n{times}\n\n{details}{_end(waiting)}"


def forecast(turns: dict[str, dict[str, Any]]) -> str:
    soonest_first = sorted(turns, key=lambda host: turns[host]["expected"] or [float("inf")])
    times = table(("NODE", "FREE BY", "STARTS"), ((host, *_turn(turns[host])) for host in soonest_first), True)
    return f"The forecast, if jobs run to their limits and a run carries on:\n{times}\n{_end(turns)}"


def _turn(answer: dict[str, Any]) -> tuple[str, str]:
    start = "only if it is idle" if answer.get("has_no_slot") else clock(answer["expected"] and answer["expected"][0])
    return clock(answer["free_at"]), start


def _end(waiting: dict[str, dict[str, Any]]) -> str:
    ends = [answer["expected"][1] for answer in waiting.values() if answer["expected"]]
    last = f"The last node should be done by {clock(max(ends))}." if ends else "No node is expected to start."
    if 0 < len(ends) < len(waiting):
        last += f" That leaves out {len(waiting) - len(ends)} with no known start: jobs without a limit, or the window."
    if any(answer.get("has_no_slot") for answer in waiting.values()):
        last += " For more slots, lengthen the window, or raise driver_update_max_reserved and _max_unavailable."
    return last


def _package_changes(waiting: dict[str, dict[str, Any]]) -> str:
    parts = []
    for rows, hosts in shared_changes((host, answer["changes"]) for host, answer in waiting.items()).items():
        lines = [f"Package changes on {ranges(hosts)}:{'' if rows else ' none'}"]
        width = max((len(row[0]) for row in rows), default=0)
        lines += [f"  {name:{width}}  {old} -> {new}" for name, old, new in rows]
        parts.append("\n".join(map(printable, lines)) + "\n\n")
    return "".join(parts)


def _job_commands(waiting: dict[str, dict[str, Any]]) -> str:
    """Each on one line, to be copied."""
    alike: dict[str, dict[str, str]] = {}
    for host, answer in waiting.items():
        command = answer.get("job_command")
        if command:
            general = re.sub(rf"(?<![^\W_]){re.escape(answer['name'])}(?![^\W_])", "<node>", command)
            alike.setdefault(general, {})[host] = command
    parts = []
    for general, commands in alike.items():
        shown = general if len(set(commands.values())) > 1 else next(iter(commands.values()))
        parts.append(f"The probe's job on {printable(_some(list(commands)))}:\n  {printable(shown)}\n\n")
    return "".join(parts)


def versions(node: dict[str, Any]) -> str:
    if node["outcome"] in ("current", "rolled_back") and node.get("accepted_version"):
        return str(node["accepted_version"])
    return change(node.get("from_version"), node.get("version"))


def change(old: str | None, new: str | None) -> str:
    return f"{old} -> {new}" if old and new and old != new else old or new or ""


def advice(node: dict[str, Any]) -> str:
    return f"{node['cause']}. {node['action']}".strip() if node["cause"] else ""


def clock(moment: int | None) -> str:
    return local(moment) if moment else "unknown"


def _all(names: list[str]) -> list[str]:
    """In as many rows as it takes."""
    text, half = ranges(names), len(names) // 2
    return [text] if len(text) <= _WIDEST_NAMES or not half else _all(names[:half]) + _all(names[half:])


def _some(names: list[str]) -> str:
    return ",".join(names) if len(names) <= _NAMES_SHOWN else f"{names[0]} and {len(names) - 1} more"
