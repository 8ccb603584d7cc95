"""At boot: "load" the module that is on disk, and switch on the faults that belong to its version."""

from __future__ import annotations

import shutil
import socket
import subprocess
import time
from pathlib import Path

from . import BUS_IDS, MODEL, STATE, has_fault

_SITE_GRES = Path("/etc/site/gpus.conf")
_XID_LINES = {
    "gsp_crash": "NVRM: Xid (PCI:0000:1b:00): 120, GSP task exception: load access page fault (cause:0xd)",
    "app_xid": "NVRM: Xid (PCI:0000:43:00): 31, pid=812, name=python3, Ch 00000008, intr 00000000. MMU Fault",
}


def loaded_version() -> str:
    path = Path("/sys/module/nvidia/version")
    return path.read_text().strip() if path.exists() else ""


def load() -> None:
    version = subprocess.run(["modinfo", "-F", "version", "nvidia"], capture_output=True, text=True).stdout.strip()
    if version:
        for path, text in {
            Path("/sys/module/nvidia/version"): version,
            Path("/proc/driver/nvidia/version"): f"NVRM version: {_banner(version)}",
            **{
                Path("/proc/driver/nvidia/gpus", bus[4:].lower(), "information"): f"Model: \t {MODEL}"
                for bus in BUS_IDS
            },
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")


def plug_in() -> None:
    """A node on which CUDA works has its GPUs on the PCI bus, where a simulation would refuse them."""
    for bus in BUS_IDS:
        folder = Path("/sys/bus/pci/devices", bus[4:].lower())
        folder.mkdir()
        for name, text in {"vendor": "0x10de", "device": "0x2330", "class": "0x030200", "local_cpus": "1"}.items():
            (folder / name).write_text(text + "\n")
        (folder / "driver").symlink_to("../../drivers/nvidia")


def note_boot() -> None:
    """For the observer."""
    with Path("/srv/lab/boots").open("a") as boots:
        boots.write(f"{socket.gethostname()} {time.time()} {loaded_version() or 'none'}\n")


def apply_faults() -> None:
    version = loaded_version()
    shutil.rmtree(STATE / "faults", ignore_errors=True)
    (STATE / "faults").mkdir(parents=True)
    for switch in Path("/srv/lab/faults", socket.gethostname()).glob("*"):
        if version.startswith(switch.read_text().strip()):
            (STATE / "faults" / switch.name).touch()
    if has_fault("few_gpus"):  # until the next boot
        conf = _SITE_GRES if _SITE_GRES.exists() else Path("/etc/slurm/gres.conf")
        (STATE / "gres.conf").write_text(conf.read_text().replace("nvidia[0-1]", "nvidia0"))
        subprocess.run(["mount", "--bind", STATE / "gres.conf", conf], check=True)
    lines = [f"NVRM: loading {_banner(version)}"] if version else []
    lines += [line for fault, line in _XID_LINES.items() if has_fault(fault)]
    log = ["[    0.000000] Linux version (simulated)", *(f"[    1.000000] {line}" for line in lines)]
    (STATE / "kernel.log").write_text("\n".join(log) + "\n")


def _banner(version: str) -> str:
    return f"NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build  (lab)"


if __name__ == "__main__":
    if not STATE.exists():  # later calls only switch faults: a module changes at a reboot
        if Path("/dev/nvidia0").exists():
            load()
        note_boot()
        if Path("/opt/host/cuda").exists():
            plug_in()
    apply_faults()
