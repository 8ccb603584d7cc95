"""What a stand-in package is, and the contents that several sources share."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from .dkms import kernel_module

KERNEL = os.uname().release
MACHINE = os.uname().machine
REPOSITORY = Path("/var/lib/lab-packages/repository")

# 615.20.05 is invented: it stands for the branch whose proprietary packages are empty.
RELEASES = ("570.124.04", "570.148.08", "580.95.05", "580.105.08", "590.48.01", "615.20.05")
FIRST_RELEASE = RELEASES[0]

NVIDIA_SMI = {"/usr/bin/nvidia-smi": '#!/bin/sh\nexec python3 /opt/lab/lab/gpu/nvidia_smi.py "$@"\n'}


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class StandIn:
    name: str
    version: str
    depends: list[str] = field(default_factory=list)
    files: dict[str, str | bytes | Link] = field(default_factory=dict)  # text that starts with #! is executable
    replaces: str = ""  # deb: a name that it provides, conflicts with and replaces; rpm: one that it obsoletes
    provides: str = ""
    conflicts: str = ""
    after_install: str = ""
    before_removal: str = ""
    after_removal: str = ""
    after_transaction: str = ""  # rpm only
    # NVIDIA's older packages, PPAs and vendors' rebuilds all keep this from Ubuntu's control file.
    maintainer: str = "Ubuntu Core Developers <ubuntu-devel-discuss@lists.ubuntu.com>"


def branch_of(release: str) -> int:
    return int(release.split(".")[0])


def libraries(folder: str, release: str, *names: str) -> dict[str, str | bytes | Link]:
    files: dict[str, str | bytes | Link] = {}
    for name in names:
        files[f"{folder}/{name}.so.{release}"] = ""
        files[f"{folder}/{name}.so.1"] = Link(f"{name}.so.{release}")
    return files


def nvml_link(folder: str) -> dict[str, str | bytes | Link]:
    return {f"{folder}/libnvidia-ml.so": Link("libnvidia-ml.so.1")}


def module_source(release: str, flavour: str) -> dict[str, str | bytes | Link]:
    return {f"/usr/src/nvidia-{release}/{name}": "" for name in ("dkms.conf", flavour)}


def precompiled_module(release: str, flavour: str) -> dict[str, str | bytes | Link]:
    return {f"/lib/modules/{KERNEL}/extra/nvidia.ko": kernel_module(release, flavour, KERNEL)}


def fabric_manager_service(release: str) -> dict[str, str | bytes | Link]:
    """Like the real one, it does not enable itself, and starts only beside a driver of its own version."""
    return {
        "/usr/lib/systemd/system/nvidia-fabricmanager.service": (
            "[Unit]\nAfter=lab-gpu.service\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
            f"ExecStart=/bin/grep -qFx {release} /sys/module/nvidia/version\n"
            "[Install]\nWantedBy=lab.target\n"
        ),
        "/usr/share/nvidia/nvswitch/fabricmanager.cfg": "FABRIC_MODE=0\n",
    }


def write_files(root: Path, files: dict[str, str | bytes | Link]) -> None:
    for name, content in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
            continue
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith(b"#!") else 0o644)
