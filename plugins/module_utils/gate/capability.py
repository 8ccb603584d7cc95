"""Whether a build of torch has kernels that a GPU can run. The PCI id tells the GPU, since the driver may be broken."""

from __future__ import annotations

import re

# The first PCI id of each run of chips, and their compute capability. None: the probe itself will find out.
_CAPABILITIES = (
    *((0x0FC0, 37), (0x1340, 52), (0x15F0, 60), (0x1600, 52), (0x1B00, 61), (0x1D80, 70), (0x1E00, 75)),
    *((0x2080, 80), (0x2100, 75), (0x2200, 86), (0x2300, 90), (0x2400, 86), (0x2680, 89), (0x2900, 100)),
    *((0x2980, None), (0x2B80, 120), (0x2E00, 121), (0x2F00, 120), (0x3000, None), (0x3180, 103), (0x3200, None)),
)


def capability_of(device_id: int) -> int | None:
    return next((capability for first, capability in reversed(_CAPABILITIES) if device_id >= first), None)


def can_run(kernels: str, capability: int) -> bool:
    """Machine code (sm_80) runs on later GPUs of its major version, and PTX (compute_80) on all later ones.

    The suffix `a` ties either to one GPU, and `f` to the major version.
    """
    for kind, number, suffix in re.findall(r"(sm|compute)_([0-9]{2,3})([af]?)", kernels):
        built = int(number)
        last = built if suffix == "a" else built // 10 * 10 + 9 if suffix or kind == "sm" else capability
        if built <= capability <= last:
            return True
    return False
