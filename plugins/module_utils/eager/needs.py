"""Whether the mitigation has any use on this host."""

from __future__ import annotations

import shutil

from ..findings import Finding
from ..gpu import host
from . import slurm_conf

_UNIT_FOLDERS = ("etc", "run", "usr/local/lib", "usr/lib", "lib")


def obstacle() -> Finding | None:
    if not _has_gpu():
        return Finding("eager_no_gpu", "info", "it has no NVIDIA GPU, so nothing was changed", "")
    if not _has_slurmd():
        message = "it has no slurmd, running or installed, so nothing was changed"
        return Finding("eager_no_slurmd", "fail", message, "Leave the host out, or install slurmd on it first.")
    return None


def _has_gpu() -> bool:
    """The module does not load without one."""
    return bool(host.loaded_version()) or any(device.kind == "gpu" for device in host.nvidia_pci_devices())


def _has_slurmd() -> bool:
    """One that is stopped, for a repair, will run jobs again. It may be in a folder that only its unit names."""
    has_unit = any((host.ROOT / folder / "systemd/system/slurmd.service").is_file() for folder in _UNIT_FOLDERS)
    return bool(has_unit or shutil.which("slurmd", path=host.tool_environment()["PATH"]) or slurm_conf.running_slurmd())
