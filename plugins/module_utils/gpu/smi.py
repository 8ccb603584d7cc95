"""Parse what nvidia-smi prints, from R384 on. None means that the GPU has no such value, and is never a zero."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable
from xml.etree import ElementTree

from .smi_settings import parse_licence, parse_settings

_ABSENT = re.compile(r"\[?(N/A|Not Supported|Requested functionality has been deprecated|Deprecated)\]?", re.IGNORECASE)
_NUMBER = re.compile(r"([0-9]{1,20})(x| MiB)?")
_BUS_ID = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", re.IGNORECASE)
_ERROR = re.compile(r"GPU is lost|GPU requires reset|Unknown Error|Insufficient Permissions|ERR!", re.IGNORECASE)
_VERSION = re.compile(r"[0-9]{3,4}(\.[0-9]{1,3}){1,2}")
_YES_NO = {"Yes": True, "No": False}
_SWITCH = {"Enabled": True, "Disabled": False}
_ACTIVE = {"Active": True, "Not Active": False}
_SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
_FABRIC_HEALTH = ("summary", "bandwidth", "route_recovery_in_progress", "route_unhealthy", "incorrect_configuration")
_REPAIRS = ("channel_repair_pending", "tpc_repair_pending")
_RESETS = ("reset_required", "drain_and_reset_recommended")


class ParseError(Exception):
    pass


@dataclass
class Process:
    pid: str
    name: str
    kind: str  # C computes, G only draws


@dataclass
class Gpu:
    bus_id: str
    uuid: str | None
    name: str | None
    minor: int | None  # its device is /dev/nvidia<minor>
    memory_mib: int | None
    persistence: bool | None
    compute_mode: str | None
    ecc: bool | None
    ecc_pending: bool | None
    ecc_uncorrected_volatile: int | None
    ecc_uncorrected_aggregate: int | None
    sram_threshold_exceeded: bool | None
    unrepairable_memory: bool | None
    repairs_pending: list[str]
    remap_pending: bool | None
    remap_failure: bool | None
    remapped_rows_uncorrectable: int | None
    retired_pages_pending: bool | None
    recovery_actions: list[str]
    fabric_state: str | None
    fabric_status: str | None
    fabric_health: dict[str, str]
    pcie_width_current: int | None
    pcie_width_max: int | None
    slowdowns: list[str]
    mig: bool | None
    mig_pending: bool | None
    mig_layout: list[str]
    mig_ecc_uncorrected: int | None
    processes: list[Process]
    unreadable: dict[str, str]  # fields that the verdict needs, and what stood there instead of a value
    mig_uuids: list[str] = field(default_factory=list)
    nvlinks_active: int | None = None
    nvlinks_listed: int = 0
    nvlink_slowest: float | None = None  # in GB/s, of the links that show a speed
    nvlink_fastest: float | None = None
    peer_type: str | None = None
    cluster_uuid: str | None = None  # of an NVLink domain that spans nodes
    clique: int | None = None  # its partition of that domain
    licence: str | None = None
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def is_vgpu(self) -> bool:
        return self.settings.get("virtualization mode", "").upper() == "VGPU"


@dataclass
class Links:
    listed: int
    up: int
    speeds: list[float]


@dataclass
class Capture:
    driver_version: str
    cuda_version: str | None
    attached_gpus: int
    gpus: list[Gpu]


def bus_id(text: str) -> str | None:
    """The first PCI address in `text`, spelt as nvidia-smi does; the kernel spells it otherwise."""
    match = _BUS_ID.search(text)
    return f"{match[1]:0>8}:{match[2]}:{match[3]}.{match[4] or 0}".upper() if match else None


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


class _Fields:
    """Reads leaves by their full path, and remembers each that holds an error instead of a value."""

    def __init__(self, element: ElementTree.Element) -> None:
        self.element = element
        self.unreadable: dict[str, str] = {}

    def text(self, path: str) -> str | None:
        element = self.element
        for tag in path.split("/"):
            child = element.find(tag)
            if child is None:
                break  # an error may stand in place of a whole subtree
            element = child
        if len(element):
            return None
        value = " ".join((element.text or "").split())[:200]
        if _ABSENT.fullmatch(value):
            return None
        if child is None or not value or _ERROR.search(value):
            self.unreadable[path] = value
            return None
        return value

    def number(self, path: str) -> int | None:
        value = self.text(path)
        match = _NUMBER.fullmatch(value or "")
        if value and not match:
            self.unreadable[path] = value
        return int(match[1]) if match else None

    def flag(self, path: str, meanings: dict[str, bool] | None = None) -> bool | None:
        meanings = meanings or _YES_NO
        value = self.text(path)
        if value and value not in meanings:
            self.unreadable[path] = value
        return meanings.get(value or "")

    def uncorrected(self, scope: str) -> int | None:
        """The old layout has a total. The newer two have one counter for each kind of memory."""
        parent = f"ecc_errors/{scope}"
        tags = [child.tag for child in self.element.findall(f"{parent}/*")]
        paths = [tag for tag in tags if re.fullmatch(r"\w+_uncorrectable\w*", tag)] or ["double_bit/total"]
        return _total(self.number(f"{parent}/{path}") for path in paths)


def parse_capture(text: str) -> Capture:
    """Parse `nvidia-smi -q -x`. Warnings around the document are ignored."""
    start, end = text.find("<nvidia_smi_log"), text.rfind("</nvidia_smi_log>")
    if not text.strip():
        raise ParseError("it is empty")
    if start < 0:
        raise ParseError(f"it is not XML, and begins {text.strip()[:80]!r}")
    if end < start:
        raise ParseError(f"it is cut short after {len(text)} characters")
    try:
        # Without its DOCTYPE the document can define no entities. Process names may hold control characters.
        root = ElementTree.fromstring(
            re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "?", text[start:end]) + "</nvidia_smi_log>"
        )
    except (ElementTree.ParseError, ValueError) as error:
        raise ParseError(f"its XML is damaged ({error})") from error
    top = _Fields(root)
    version = _VERSION.match(top.text("kmd_version") or top.text("driver_version") or "")
    attached = top.number("attached_gpus")
    if not version or attached is None:
        raise ParseError("it names no driver version or no GPU count")
    cuda = top.text("cuda_umd_version") or top.text("cuda_version")
    return Capture(version[0], cuda, attached, [_parse_gpu(element) for element in root.findall("gpu")])


def _parse_gpu(element: ElementTree.Element) -> Gpu:
    address = bus_id(element.get("id") or element.findtext("pci/pci_bus_id") or "")
    if not address:
        raise ParseError("one of its GPUs has no bus id")
    read = _Fields(element)
    retirements = [read.flag(f"retired_pages/{tag}") for tag in ("pending_retirement", "pending_blacklist")]
    recovery = read.text("gpu_recovery_action")
    resets = [tag for tag in _RESETS if read.flag(f"gpu_reset_status/{tag}")]
    clocks = "clocks_event_reason" if element.find("clocks_event_reasons") is not None else "clocks_throttle_reason"
    health = {tag: read.text(f"fabric/health/{tag}") for tag in _FABRIC_HEALTH}
    slices = [_Fields(part) for part in element.findall("mig_devices/mig_device")]
    uuid = read.text("uuid")
    if uuid is None:
        read.unreadable.setdefault("uuid", "")
    cluster = _Fields(element).text("fabric/clusterUuid")
    cluster = cluster if cluster and cluster.strip("0-") else None  # all zeros within one node
    return Gpu(
        bus_id=address,
        uuid=uuid,
        name=read.text("product_name"),
        minor=_Fields(element).number("minor_number"),
        memory_mib=_Fields(element).number("fb_memory_usage/total"),  # under MIG only root may read it
        persistence=read.flag("persistence_mode", _SWITCH),
        compute_mode=read.text("compute_mode"),
        ecc=read.flag("ecc_mode/current_ecc", _SWITCH),
        ecc_pending=read.flag("ecc_mode/pending_ecc", _SWITCH),
        ecc_uncorrected_volatile=read.uncorrected("volatile"),
        ecc_uncorrected_aggregate=read.uncorrected("aggregate"),
        sram_threshold_exceeded=read.flag("ecc_errors/aggregate/sram_threshold_exceeded"),
        unrepairable_memory=read.flag("ecc_errors/unrepairable_memory"),
        repairs_pending=[tag for tag in _REPAIRS if read.flag(f"ecc_errors/{tag}")],
        remap_pending=read.flag("remapped_rows/remapped_row_pending"),
        remap_failure=read.flag("remapped_rows/remapped_row_failure"),
        remapped_rows_uncorrectable=read.number("remapped_rows/remapped_row_unc"),
        retired_pages_pending=None if retirements == [None, None] else any(retirements),
        recovery_actions=resets + ([recovery] if recovery and recovery != "None" else []),
        fabric_state=read.text("fabric/state"),
        fabric_status=read.text("fabric/status"),
        fabric_health={tag: value for tag, value in health.items() if value},
        pcie_width_current=read.number("pci/pci_gpu_link_info/link_widths/current_link_width"),
        pcie_width_max=read.number("pci/pci_gpu_link_info/link_widths/max_link_width"),
        slowdowns=[tag for tag in _SLOWDOWNS if read.flag(f"{clocks}s/{clocks}_{tag}", _ACTIVE)],
        mig=read.flag("mig_mode/current_mig", _SWITCH),
        mig_pending=read.flag("mig_mode/pending_mig", _SWITCH),
        mig_layout=[f"{part.number('device_attributes/shared/multiprocessor_count')} SMs" for part in slices],
        mig_ecc_uncorrected=_total(part.number("ecc_error_count/volatile_count/sram_uncorrectable") for part in slices),
        processes=[_parse_process(_Fields(part)) for part in element.findall("processes/process_info")],
        unreadable=read.unreadable,
        peer_type=_Fields(element).text("platformInfo/peer_type"),
        cluster_uuid=cluster,
        clique=read.number("fabric/cliqueId") if cluster else None,
        licence=parse_licence(element),
        settings=parse_settings(element),
    )


def _parse_process(read: _Fields) -> Process:
    return Process(read.text("pid") or "?", read.text("process_name") or "?", read.text("type") or "C")


def _by_gpu(text: str) -> dict[str, str]:
    """Split a listing at its `GPU 0: name (UUID: GPU-...)` lines."""
    parts = re.split(r"^GPU \d+: .{0,200}\(UUID: ([^)\s]+)\)", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2]))


def parse_slices(text: str) -> dict[str, list[str]]:
    """The MIG devices under each GPU in `nvidia-smi -L`."""
    return {gpu: re.findall(r"\(UUID: (MIG-[\w/-]{1,80})\)", lines) for gpu, lines in _by_gpu(text).items()}


def parse_nvlinks(text: str) -> dict[str, Links]:
    """Each GPU's links in `nvidia-smi nvlink --status`. A link that is up shows its speed, unless it sleeps."""
    found = {}
    for gpu, lines in _by_gpu(text).items():
        states = re.findall(r"Link \d+: *(.*)", lines)
        shown = [re.match(r"([0-9]{1,6}(?:\.[0-9]{1,9})?) GB/s", state) for state in states]
        speeds = [float(match[1]) if match else 0 for match in shown]
        up = sum(speed > 0 or "sleep" in state.lower() for speed, state in zip(speeds, states))
        found[gpu] = Links(len(states), up, [speed for speed in speeds if speed])
    return found


def parse_remarks(text: str) -> list[str]:
    """The lines around nvidia-smi's table or document. Inside them are names that users chose."""
    before, _opened, rest = text.partition("<nvidia_smi_log")
    _document, closed, after = rest.rpartition("</nvidia_smi_log>")
    lines = [line.strip() for line in before.splitlines() + (after.splitlines() if closed else [])]
    table = [number for number, line in enumerate(lines) if line.startswith(("+-", "|"))]
    if table:
        del lines[table[0] : table[-1] + 1]
    return [line[:300] for line in lines if line and not line.startswith("<")]
