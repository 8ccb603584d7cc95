"""Judge the kernel log. The verdicts follow NVIDIA's Xid catalogue, and an Xid that is not known fails."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterator

from ..findings import Finding
from .catalog import finding
from .kernel_log import Event, KernelLog
from .reading import Reading

_APPLICATION = {8, 11, 13, 25, 31, 32, 39, 40, 41, 43, 60, 80, 88, 89, 94, 139}.union(
    range(68, 73), range(75, 78), range(82, 87), range(96, 106), range(126, 136)
)
_NVLINK = {74, *range(144, 151)}
_XIDS = {
    "xid_application": _APPLICATION,
    "xid_harmless": {37, 38, 44, 45, 66, 67, 93, 106, 107, 121, 137, 141, 152, 153},
    "xid_warning": {63, 92, 157, 160, 161},  # the capture's pending flags decide on 63 and 160
    "xid_memory": {48, 95, 140, 156, 171, 172},
    "remap_failed": {64},
    "gpu_lost": {79},
    "xid_firmware": {109, 119, 120, 143},
    "xid_nvlink": {*_NVLINK, 136, 155},
    "reset_required": {154},
}
_ALWAYS_FATAL_SXIDS = {10003, 12020, 22003, 22011, *range(23001, 23018)}
_FATAL_LINES = {
    "off_bus": "gpu_lost",
    "init_failed": "gpu_init_failed",
    "reset_required": "reset_required",
    "api_mismatch": "api_mismatch",
}
_NOT_FATAL = re.compile(r"\bnon-?fatal\b", re.IGNORECASE)
_RECOVERED = re.compile(r"\bto 0x0+ \(None\)")
_PROGRAM = re.compile(r"name=([^,]*)")
UNLUCKY_PROGRAMS = 3


def _code_of(event: Event) -> str | None:
    if event.kind == "SXid":
        fatal = event.number in _ALWAYS_FATAL_SXIDS or ", Fatal" in event.line
        return "sxid_fatal" if fatal else "xid_warning" if _NOT_FATAL.search(event.line) else None
    if event.kind != "Xid":
        return _FATAL_LINES.get(event.kind)
    if event.number in _NVLINK and _NOT_FATAL.search(event.line):
        return "xid_warning"
    return next((code for code, numbers in _XIDS.items() if event.number in numbers), "xid_other")


def judge_log(reading: Reading) -> Iterator[Finding]:
    groups: dict[tuple[str, int | None, str | None], list[Event]] = {}
    for event in reading.log.events if reading.log else ():
        code = _code_of(event)
        if code:
            groups.setdefault((code, event.number, event.bus_id), []).append(event)
    for (code, number, address), events in groups.items():
        last = events[-1]
        if number == 154 and _RECOVERED.search(last.line):
            continue
        programs = {name for event in events for name in _PROGRAM.findall(event.line)}
        if code == "xid_application" and len(programs) >= UNLUCKY_PROGRAMS:
            code = "xid_repeating"
        gpu = None if last.kind == "SXid" else address
        yield finding(code, f"{_title(last)} ({len(events)} in all): {last.line}", gpu, subject=_subject(code, last))


def _title(event: Event) -> str:
    return f"{event.kind} {event.number}" if event.number is not None else "A fatal line in the kernel log"


def _subject(code: str, event: Event) -> str:
    return str(event.number) if code == "xid_other" else ""


def judge_own_xids(before: KernelLog, after: KernelLog) -> Iterator[Finding]:
    """An application's Xid is not the node's fault, unless the application was our probe."""
    new = Counter(after.events) - Counter(before.events)
    caused = {(event.number, event.bus_id): event for event in new if _code_of(event) == "xid_application"}
    for event in caused.values():
        yield finding("xid_from_probe", f"The probe caused {_title(event)}: {event.line}", event.bus_id)
