"""Parse what the kernel log says of the GPUs and their driver, whatever prefix dmesg or syslog gave its lines.

Users can get text into the log. A program's name is at most 15 characters long and appears in many lines, so
whatever counts is longer than that, or stands where the kernel's own text begins. Lines with longer text of a
user's are set aside.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator

from .log_pcie import PcieReader
from .log_traces import TraceReader
from .smi import bus_id

LINE_LIMIT = 1000
_PREFIX = re.compile(
    r"(?:(?:\[[ \d.]+\] |[^\[\]]{0,40}?\d:\d\d\S{0,20} )?(?:\S{1,255} )?kernel: "  # the journal and syslog
    r"|kern *:\w+ *: |<\d+>|\d[-+\d:.,TZ]+[; ])?"  # dmesg's other formats
    r" *(?:\[(?!Hardware Error)[^\[\]]{0,60}\] *)*"
)
_LOADED = "NVRM: loading NVIDIA"
_LOADING = ("nvidia-nvlink: Nvlink Core is being initialized", "Nvlink Core is being initialized")
_BOOTED = re.compile(r"Linux version \d+\.\d+\.\d+|Booting Linux on physical CPU")
# A program that is refused chooses the version that the driver quotes.
_API_MISMATCH = "NVRM: API mismatch"
_USERS_TEXT = (_API_MISMATCH, "NVRM: has the version", "traps: ", "audit: ", "oom-kill:", "Memory cgroup stats for ")
_USERS_CRASH = re.compile(r"\[\d+\]: (?:segfault at |unhandled exception)")
_XID = re.compile(r"(?:NVRM: (Xid) \(|(SXid) \(PCI:)([^)]{1,80})\): ([0-9]{1,9}),")
_OPEN_NAME = re.compile(r", name=.{0,15}$")
_DRIVER = re.compile(r"NVRM:? |NV_ERR_|nvidia[-_:]")  # early open modules put no colon before a function's name
_SIGNATURE = re.compile(
    r"Loading of (unsigned module|module with [a-z ]+) is rejected|Key was rejected by service"
    r"|unsigned module loading is restricted"
)
# The phrases of the driver's lines. The first kind that fits a line names it.
_KINDS = {
    "off_bus": ("fallen off the bus", "NV_ERR_GPU_IS_LOST", "Failed GPU reg read : 0xffffffff"),
    "init_failed": ("RmInitAdapter failed", "rm_init_adapter failed"),
    "reset_required": ("GPU likely needs to be reset", "NV_ERR_RESET_REQUIRED", "bad state and may need to be reset"),
    "unsupported_gpu": ("is not supported by the", "is not supported by open", "Legacy drivers"),
    "other_driver": ("The NVIDIA probe routine was not called",),
    "probe_failed": ("The NVIDIA probe routine failed",),
    "power_cable": ("does not have the necessary power cables",),
    "uvm_fatal": ("global fatal error",),
    "nvlink_discovery": ("Failed to update Rx Detect Link mask", "postRxDetLinkMask failed"),
    "switch_failed": (
        *("Failed to initialize device : ", "Failed during device post init", "Failed to initialize interrupt : "),
        *("Failed to enable PCI device : ", "Failed to request memory regions : ", "Failed to map BAR0 region : "),
    ),
    "firmware_stopped": (
        *("that PMU has halted", "Fatal GSP-FMC Error", "SEC_FAULT lockdown detected"),
        *("NV_PGSP_FALCON_IRQSTAT_FATAL_ERROR", "Cannot initialize GSP firmware"),
    ),
    "encryption_failed": ("ConfCompute: Fatal error", "Fatal error detected in ", "SPDM: Fatal heartbeat"),
    "stack_corrupt": ("detected corrupted runtime stack",),
    "removed_in_use": ("with non-zero usage count",),
    "heartbeat": ("heartbeat timed out",),
    "timeout": ("[NV_ERR_TIMEOUT]", "Timed Out waiting for CE semaphore", "Timed out when waiting for "),
    "crash_dump": ("A GPU crash dump has been created", "GSP-CrashCat Report"),
    "interrupts": ("unhandled interrupt threshold", "falling back to PCIe virtual-wire", "disabled to avoid a storm"),
    "address_space": ("region assigned to your NVIDIA device is invalid", "Failed to re-allocate BAR1"),
    "uvm_assertion": ("Assert failed, condition",),
    "peermem": ("ERROR detected invalid context", "while calling nvidia_p2p_"),
    "display": ("nvidia-modeset: ERROR",),
    "symbols": ("disagrees about version of symbol", ": Unknown symbol "),
}
_PHRASES = [(phrase, kind) for kind, phrases in _KINDS.items() for phrase in phrases]


@dataclass(frozen=True)
class Event:
    kind: str  # Xid, SXid, api_mismatch, signature, pcie, oops, hang, kernel_warning, or a key of _KINDS
    number: int | None
    bus_id: str | None
    line: str
    where: str = ""  # the module and function of a stack, or the driver of a PCI device


@dataclass(frozen=True)
class KernelLog:
    events: list[Event]  # since the driver was last loaded
    complete: bool  # it reaches back to that load, or to the boot


def _lines(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each line, the same without its prefix, and whether it is indented, as the later lines of a message are."""
    users_text = False
    cut_xid = ""
    for whole in filter(None, text.split("\n")):
        continued = whole.startswith(" ")
        line = whole[:LINE_LIMIT].strip()
        if continued and users_text:
            continue
        if cut_xid and continued:
            line, continued = cut_xid + line, False
        elif cut_xid:
            yield cut_xid, "", False
        message = _PREFIX.sub("", line, count=1)
        crash = "]: " in message and bool(_USERS_CRASH.search(line))
        users_text = crash or message.startswith(_USERS_TEXT)
        # A line break in a program's name parts an Xid from the words that say how bad it is.
        cut_xid = line if not users_text and _OPEN_NAME.search(line) and _XID.search(line) else ""
        if not (cut_xid or users_text) or (message.startswith(_API_MISMATCH) and not crash):
            yield line, message, continued
    if cut_xid:
        yield cut_xid, "", False


def _driver_event(line: str, message: str, named_gpu: str | None) -> Event | None:
    if message.startswith(_API_MISMATCH):
        return Event("api_mismatch", None, None, line)
    xid = _XID.search(line) if "Xid (" in line else None
    if xid:
        return Event(xid[1] or xid[2], int(xid[4]), bus_id(xid[3]), line)
    if _DRIVER.search(message):
        for phrase, kind in _PHRASES:
            if phrase in message:
                earlier = named_gpu if kind in ("off_bus", "unsupported_gpu") else None
                return Event(kind, None, bus_id(line.partition("NVRM:")[2]) or earlier, line)
    return Event("signature", None, None, line) if _SIGNATURE.search(message) else None


def parse(text: str) -> KernelLog:
    events: list[Event] = []
    complete = loading = False
    named_gpu = None
    traces, pcie = TraceReader(), PcieReader()
    for line, message, continued in _lines(text):
        begins, loaded = message.startswith(_LOADING), message.startswith(_LOADED)
        if not continued and (begins or loaded or _BOOTED.match(message)):
            # The driver meets the GPUs between its first line and the one that says "loading".
            events = events if loading and loaded else []
            complete, loading = True, begins
            continue
        if "NVRM: The NVIDIA GPU" in line:  # the first line of three; the last one has the fault
            named_gpu = bus_id(line[line.index("NVRM:") :])
        if event := _driver_event(line, message, named_gpu):
            events.append(event)
        elif trace := traces.read(message, continued):
            kind, place, description = trace
            events.append(Event(kind, None, None, description, place))
        elif error := pcie.read(message):
            address, driver, description = error
            events.append(Event("pcie", None, address, description, driver))
    return KernelLog(events, complete)
