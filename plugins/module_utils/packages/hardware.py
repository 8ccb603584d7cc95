"""What the node's GPUs need of a driver. Read from the PCI bus, since the driver itself may be broken."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Iterable, Iterator

from ..findings import Finding
from ..gpu import host
from ..versions import branch_of
from .driver import Driver
from .names import FLAVOURS

_FIRST_OPEN_BRANCH = 515
_FIRST_BRANCH_WITHOUT_PROPRIETARY = 615


@dataclass(frozen=True)
class Generation:
    name: str
    first_id: int
    last_id: int
    first_branch: int = 0
    last_branch: int = 9999
    flavours: tuple[str, ...] = FLAVOURS


# The first to match counts. A device that none covers is left to the checks after the reboot.
_GENERATIONS = (
    Generation("Kepler", 0x0FC0, 0x12FF, last_branch=470, flavours=("proprietary",)),
    Generation("Maxwell, Pascal or Volta", 0x1340, 0x1DFF, last_branch=580, flavours=("proprietary",)),
    Generation("Grace Hopper", 0x2342, 0x2348, first_branch=535, flavours=("open",)),
    Generation("Hopper", 0x2300, 0x233F, first_branch=520),
    Generation("Ada", 0x2680, 0x28FF, first_branch=520),
    Generation("Blackwell Ultra", 0x3180, 0x31FF, first_branch=580, flavours=("open",)),
    Generation("Blackwell", 0x2900, 0x317F, first_branch=570, flavours=("open",)),
)
# The branch whose open modules first list a model. That list can lag behind the driver, so an earlier one may work.
_FIRST_LISTED = {0x233B: ("H200 NVL", 565), 0x2348: ("GH200 144G", 565), 0x2BB5: ("RTX PRO 6000 Server", 575)}


def gpu_ids() -> set[int]:
    return {device.device_id for device in host.nvidia_pci_devices() if device.kind == "gpu"}


def fabric() -> str | None:
    """The kind of switch between this node's own GPUs. Either kind needs Fabric Manager."""
    for vpd in host.ROOT.glob("sys/class/infiniband/*/device/vpd"):
        with contextlib.suppress(OSError):  # many adapters cannot give theirs
            if b"SW_MNG" in vpd.read_bytes():
                return "nvlink5"
    on_the_bus = any(device.kind == "switch" for device in host.nvidia_pci_devices())
    return "nvswitch" if on_the_bus or any(host.ROOT.glob("proc/driver/nvidia-nvswitch/devices/*")) else None


def support_findings(driver: Driver, devices: Iterable[int]) -> Iterator[Finding]:
    branch = branch_of(driver.version)
    exists = branch >= _FIRST_OPEN_BRANCH if driver.flavour == "open" else branch < _FIRST_BRANCH_WITHOUT_PROPRIETARY
    other_flavour = f"Set the flavour to {FLAVOURS[driver.flavour == FLAVOURS[0]]}."
    if not exists:
        yield Finding("flavour_unsupported", "fail", f"Branch {branch} has no {driver.flavour} module.", other_flavour)
    for device in sorted(devices):
        generation = next((known for known in _GENERATIONS if known.first_id <= device <= known.last_id), None)
        if not generation:
            continue
        gpus = f"this node's {generation.name} GPUs (10de:{device:04x})"
        if not generation.first_branch <= branch <= generation.last_branch:
            too_new = branch > generation.last_branch
            limit = f"{generation.last_branch} or earlier" if too_new else f"{generation.first_branch} or later"
            message = f"Branch {branch} does not support {gpus}."
            yield Finding("gpu_unsupported", "fail", message, f"Give this node branch {limit}.")
        elif driver.flavour not in generation.flavours:
            message = f"The {driver.flavour} module does not support {gpus}."
            yield Finding("flavour_unsupported", "fail", message, other_flavour)
        elif device in _FIRST_LISTED and branch < _FIRST_LISTED[device][1]:
            model, first = _FIRST_LISTED[device]
            message = f"NVIDIA lists the {model} (10de:{device:04x}) from branch {first}, so {branch} may not run it."
            yield Finding("gpu_support_unconfirmed", "warn", message, f"Watch the canary, or give it {first} or later.")
