"""Judge the GPUs that are on the PCI bus, and that nvidia-smi does not list."""

from __future__ import annotations

import re
from typing import Iterator

from ..catalog.reading import finding
from ..findings import Finding
from .host import PciDevice
from .reading import Reading

_FOR_GUESTS = re.compile(r"vfio|pci[-_]stub|pciback")
_REASONS = ("unsupported_gpu", "address_space", "other_driver", "probe_failed")
_FIRST_MAXWELL, _FIRST_TURING = 0x1340, 0x1E00  # PCI device ids


def judge_bus(reading: Reading) -> Iterator[Finding]:
    listed = {gpu.bus_id for gpu in reading.gpus}
    for device in reading.host.pci:
        # vfio also powers idle devices off, so they need not answer.
        if device.kind != "gpu" or device.bus_id in listed or _FOR_GUESTS.search(device.driver or device.kept_for):
            continue
        if not device.answers:
            yield finding("gpu_lost", "The GPU no longer answers on the PCI bus.", device.bus_id)
        elif reading.capture and reading.whole_node:
            yield finding(*_why_unlisted(device, reading), device.bus_id)


def refused_only_displays(reading: Reading) -> bool:
    """Whether old display adapters account for all the devices whose probe the driver says has failed."""
    lines = [event.line for event in reading.log.events if event.kind == "probe_failed"] if reading.log else []
    refused = [int(count) for line in lines for count in re.findall(r"failed for ([0-9]{1,4}) device", line)]
    unused = sum(found.code == "display_adapter_unused" for found in judge_bus(reading))
    return bool(refused) and max(refused) <= unused


def _why_unlisted(device: PciDevice, reading: Reading) -> tuple[str, str]:
    if device.driver == "nvidia":
        code = "gpus_hidden" if reading.host.devices_denied else "gpu_missing"
        return code, "The GPU is on the PCI bus, but nvidia-smi does not list it."
    events = reading.log.events if reading.log else []
    lines = " ".join(dict.fromkeys(event.line for event in events if event.bus_id == device.bus_id))
    general = [event.line for event in events if event.kind in _REASONS and not event.bus_id]
    said = f" The kernel said: {lines or general[0]}" if lines or general else ""
    if _is_old_display_adapter(device, reading, lines):
        return "display_adapter_unused", f"Display adapter 10de:{device.device_id:04x} is too old for this driver."
    if device.driver:
        return "other_driver_bound", f"The GPU is bound to {device.driver}.{said}"
    return "gpu_unbound", f"The GPU is on the PCI bus, and no driver is bound to it.{said}"


def _is_old_display_adapter(device: PciDevice, reading: Reading, lines: str) -> bool:
    """The kernel also calls a faulty new GPU unsupported, so its word alone is not enough."""
    working = {other.device_id for other in reading.host.pci if other.driver == "nvidia"}
    if not device.vga or device.device_id in working or not 0 < device.device_id < _FIRST_TURING:
        return False
    branch = int((reading.driver_version or "0").split(".")[0])
    dropped = branch > (470 if device.device_id < _FIRST_MAXWELL else 580)
    return dropped or reading.host.open_module or "Legacy drivers" in lines
