"""Judge the kernel log. The verdicts follow NVIDIA's Xid catalogue, and an Xid that is not known fails."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterator

from ..catalog.reading import finding
from ..findings import Finding
from .kernel_log import Event, KernelLog
from .reading import Reading

_APPLICATION = {8, 11, 13, 25, 31, 32, 39, 40, 41, 43, 60, 80, 88, 89, 94, 139}.union(
    range(68, 73), range(75, 78), range(82, 87), range(96, 106), range(126, 136)
)
_NVLINK = {74, *range(144, 151)}
_XIDS = {
    "xid_application": _APPLICATION,
    "xid_harmless": {37, 38, 44, 45, 66, 67, 93, 106, 107, 121, 137, 141, 152, 153, 162, 164, 165, 174},
    "xid_warning": {63, 92, 157, 160, 161, 163, 176},  # the capture's pending flags decide on 63 and 160
    "xid_memory": {48, 95, 140, 156, 171, 172, 175},
    "remap_failed": {64},
    "gpu_lost": {79},
    "xid_firmware": {109, 119, 120, 143},
    "xid_nvlink": {*_NVLINK, 136, 155, 173},
    "reset_required": {154},
}
_ALWAYS_FATAL_SXIDS = {10003, 12020, 22003, 22011, *range(23001, 23018)}
_SMOOTHING_BACK, _SMOOTHING_OFF = 162, 163
_LINES = {
    "off_bus": "gpu_lost",
    "init_failed": "gpu_init_failed",
    "reset_required": "reset_required",
    "power_cable": "power_cable",
    "api_mismatch": "api_mismatch",
    **dict.fromkeys(("oops", "hang"), "kernel_oops"),
    **dict.fromkeys(("probe_failed", "uvm_fatal", "nvlink_discovery", "switch_failed"), "driver_error"),
    **dict.fromkeys(("firmware_stopped", "encryption_failed", "stack_corrupt", "removed_in_use"), "driver_error"),
    **dict.fromkeys(("kernel_warning", "heartbeat", "timeout", "crash_dump", "interrupts"), "driver_warning"),
    **dict.fromkeys(("address_space", "uvm_assertion", "peermem", "display", "symbols"), "driver_warning"),
}
_TITLES = {
    "oops": "The kernel hit a bug in the driver",
    "hang": "The kernel hung in the driver",
    "kernel_warning": "The kernel warned of the driver",
    "api_mismatch": "A program's libraries did not match the module",
}
_NOT_FATAL = re.compile(r"\bnon-?fatal\b", re.IGNORECASE)
_RECOVERED = re.compile(r"\bto 0x0+ \(None\)")
_PROGRAM = re.compile(r"name=([^,]*)")
_WHOLE_NAME = re.compile(r"name=(?:.{0,15}, |[^,]*)")  # a name may have commas
UNLUCKY_PROGRAMS = 3


def _drivers_words(event: Event) -> str:
    """The line without the program's name, which a user chose."""
    return _WHOLE_NAME.sub("", event.line, count=1)


def _code_of(event: Event) -> str | None:
    if event.kind == "SXid":
        fatal = event.number in _ALWAYS_FATAL_SXIDS or ", Fatal" in event.line
        return "sxid_fatal" if fatal else "xid_warning" if _NOT_FATAL.search(event.line) else None
    if event.kind != "Xid":
        return _LINES.get(event.kind)
    if event.number in _NVLINK and _NOT_FATAL.search(_drivers_words(event)):
        return "xid_warning"
    return next((code for code, numbers in _XIDS.items() if event.number in numbers), "xid_other")


def judge_log(reading: Reading) -> Iterator[Finding]:
    logged = reading.log.events if reading.log else []
    groups: dict[tuple[str, int | None, str | None, str], list[Event]] = {}
    for event in logged:
        code = _code_of(event)
        if event.kind == "probe_failed" and not reading.gpus:
            continue  # nvidia-smi's failure is explained, with a closer cause
        if event.kind == "Xid" and event.number == _SMOOTHING_BACK:
            groups.pop(("xid_warning", _SMOOTHING_OFF, event.bus_id, ""), None)
        if code:
            groups.setdefault((code, event.number, event.bus_id, _subject(code, event)), []).append(event)
    for (code, number, address, subject), events in groups.items():
        last = events[-1]
        if number == 154 and _RECOVERED.search(_drivers_words(last)):
            continue
        programs = {name for event in events for name in _PROGRAM.findall(event.line)}
        if code == "xid_application" and len(programs) >= UNLUCKY_PROGRAMS:
            code = "xid_repeating"
        gpu = None if last.kind == "SXid" else address
        yield finding(code, f"{_title(last)} ({len(events)} in all): {last.line}", gpu, subject)
    yield from _judge_pcie([event for event in logged if event.kind == "pcie"], reading)


def _title(event: Event) -> str:
    if event.number is not None:
        return f"{event.kind} {event.number}"
    return _TITLES.get(event.kind, "The driver logged an error")


def _subject(code: str, event: Event) -> str:
    if code in ("kernel_oops", "driver_error", "driver_warning"):
        # The closed module numbers its functions anew in each release.
        return re.sub(r"_nv\d+\w*", "_nv", f"{event.kind} {event.where}".strip())
    if code == "sxid_fatal":
        return f"{event.bus_id} {event.number}"
    return str(event.number) if code == "xid_other" else ""


def _judge_pcie(errors: list[Event], reading: Reading) -> Iterator[Finding]:
    # A GPU that has failed may be missing from nvidia-smi and from /sys, but its lines still name its driver.
    gpus = {gpu.bus_id for gpu in reading.gpus} | {error.bus_id for error in errors if error.where == "nvidia"}
    gpus |= {device.bus_id for device in reading.host.pci if device.kind == "gpu"}
    switches = {error.bus_id for error in errors if error.where == "nvidia-nvswitch"}
    switches |= {device.bus_id for device in reading.host.pci if device.kind == "switch"}
    bridges = {device.bus_id: device.bridges for device in reading.host.pci}
    first = {error.bus_id or "": error for error in reversed(errors)}
    for address in sorted(filter(None, gpus | switches)):
        # All functions of a card, such as its audio, share the link.
        own = [f"{address[:-1]}{function}" for function in range(8)]
        error = next((first[place] for place in (*own, *bridges.get(address, ())) if place in first), None)
        if error and address in gpus:
            yield finding("pcie_error", f"The GPU's PCIe path had an uncorrected error: {error.line}", address)
        elif error:
            said = f"The PCIe path of NVSwitch {address} had an uncorrected error: {error.line}"
            yield finding("pcie_error", said, subject=address)
    port = next((error for error in errors if error.where == "pcieport"), None)
    if port and not reading.host.pci:
        yield finding("not_measured", f"Without /sys, it is not known which devices are below this port: {port.line}")


def judge_own_xids(before: KernelLog, after: KernelLog) -> Iterator[Finding]:
    """An application's Xid is not the node's fault, unless the application was our probe."""
    new = Counter(after.events) - Counter(before.events)
    caused = {(event.number, event.bus_id): event for event in new if _code_of(event) == "xid_application"}
    for event in caused.values():
        yield finding("xid_from_probe", f"The probe caused {_title(event)}: {event.line}", event.bus_id)
