"""Read the node around its GPUs: the module, the libraries, the PCI bus, the network and the jobs."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from .. import process
from .smi import bus_id

ROOT = Path("/")
TOOL_SECONDS = 10
JOB_WATCH_SECONDS = 0.25
_VERSION = re.compile(r"(?<![\d.])[0-9]{3,4}\.[0-9]{2,3}(?:\.[0-9]{2,3})?(?![\d.])")
# Debian renames the module after its package.
_MODULE = re.compile(r"^(?:\S*/)?(nvidia(?:-current|-open|-tesla|-legacy|-[0-9]+x*)*)\.ko[.a-z]*:", re.MULTILINE)
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/*64*-linux-gnu")
_LIBRARIES = ("libnvidia-ml.so.1", "libcuda.so.1", "libnvidia-ml.so")
_NETWORK_FILESYSTEM = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|wekafs|panfs|fuse\.(glusterfs|ceph-fuse|daos)"
)
_PASSING_MOUNTS = ("/run", "/tmp", "/var/tmp", "/var/spool", "/var/lib")


@dataclass(frozen=True)
class PciDevice:
    bus_id: str
    kind: str  # gpu, switch or other
    driver: str | None
    answers: bool
    device_id: int
    bridges: tuple[str, ...] = ()  # the bus ids of the ports between it and the CPU
    vga: bool = False  # it can drive a display, which the data-centre GPUs cannot
    kept_for: str = ""  # the only driver that may bind it, if somebody has named one


@dataclass
class Host:
    loaded: str | None = None
    open_module: bool = False
    on_disk: list[str] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)
    pci: list[PciDevice] = field(default_factory=list)
    devices_denied: bool = False
    fabric_manager: str | None = None  # its version
    fabric_manager_running: bool = False
    peermem: bool = False
    infiniband: list[str] = field(default_factory=list)  # active ports
    slingshot: bool = False  # its adapters, unlike those for InfiniBand, RoCE and EFA, have no such ports
    mounts: list[str] = field(default_factory=list)

    @property
    def has_rdma(self) -> bool:
        return bool(self.infiniband) or self.slingshot

    @property
    def has_switches(self) -> bool:
        return any(device.driver == "nvidia-nvswitch" for device in self.pci)


def read_text(path: Path | str) -> str:
    try:
        return (ROOT / path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _version_in(text: str) -> str | None:
    match = _VERSION.search(text)
    return match[0] if match else None


def tool_version(*argv: str) -> str | None:
    result = process.run(argv, TOOL_SECONDS, env=tool_environment())
    return _version_in(result.stdout) if result.ok else None


def tool_environment() -> dict[str, str]:
    """An ordinary user's PATH may lack modinfo."""
    return {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


def loaded_version() -> str | None:
    return _version_in(read_text("sys/module/nvidia/version") or read_text("proc/driver/nvidia/version"))


def read_host() -> Host:
    host = Host(
        loaded=loaded_version(),
        open_module="Open Kernel Module" in read_text("proc/driver/nvidia/version"),
        on_disk=_modules_on_disk(),
        libraries=_libraries(),
        pci=nvidia_pci_devices(),
        devices_denied=any(not os.access(node, os.R_OK | os.W_OK) for node in ROOT.glob("dev/nvidia[0-9]*")),
        fabric_manager=tool_version("nv-fabricmanager", "--version"),
        peermem=any((ROOT / "sys/module" / name).exists() for name in ("nvidia_peermem", "nv_peer_mem")),
        infiniband=sorted(
            f"{port.parts[-3]}/{port.name}"
            for port in ROOT.glob("sys/class/infiniband/*/ports/*")
            if read_text(port / "state").endswith(" ACTIVE")
        ),
        slingshot=any(ROOT.glob("sys/class/cxi/cxi*")),
        mounts=network_mounts(read_text("proc/mounts")),
    )
    host.fabric_manager_running = host.has_switches and any(processes_named("nv-fabricmanager"))
    return host


def _modules_on_disk() -> list[str]:
    names = {"nvidia", *_MODULE.findall(read_text(f"lib/modules/{os.uname().release}/modules.dep"))}
    return sorted(
        {version for version in (tool_version("modinfo", "-F", "version", name) for name in names) if version}
    )


def _libraries() -> dict[str, str]:
    links = (link for folder in _LIBRARY_FOLDERS for name in _LIBRARIES for link in ROOT.glob(f"{folder}/{name}"))
    versions = {link.name: _version_in(link.resolve().name.partition(".so.")[2]) for link in links if link.exists()}
    return {name: version for name, version in versions.items() if version}


def nvidia_pci_devices() -> list[PciDevice]:
    devices = []
    for folder in sorted(ROOT.glob("sys/bus/pci/devices/*")):
        if read_text(folder / "vendor") != "0x10de":
            continue
        pci_class = read_text(folder / "class")
        kind = "gpu" if pci_class.startswith("0x03") else "switch" if pci_class.startswith("0x0680") else "other"
        if (folder / "physfn").exists():
            kind = "other"  # a virtual function, which nvidia-smi does not list
        revision = b""
        with contextlib.suppress(OSError), (folder / "config").open("rb", buffering=0) as config:
            revision = config.read(9)[8:]
        driver = (folder / "driver").resolve().name if (folder / "driver").is_symlink() else None
        device_id = int(read_text(folder / "device") or "0", 16)
        bridges = tuple(filter(None, map(bus_id, folder.resolve().parent.parts)))
        address = bus_id(folder.name) or folder.name
        vga, kept_for = pci_class.startswith("0x0300"), read_text(folder / "driver_override").replace("(null)", "")
        devices.append(PciDevice(address, kind, driver, revision != b"\xff", device_id, bridges, vga, kept_for))
    return devices


def network_mounts(table: str) -> list[str]:
    """Those that should be back after a reboot: not the automounter's, a job's, or one that appears inside another."""
    rows = [row[1:3] for row in map(str.split, table.splitlines()) if len(row) > 2]
    network = {path for path, kind in rows if _NETWORK_FILESYSTEM.fullmatch(kind)}
    automatic = {path for path, kind in rows if kind == "autofs"}
    parents = tuple(f"{path}/" for path in (*network, *automatic, *_PASSING_MOUNTS))
    return sorted(path for path in network - automatic if not path.startswith(parents))


def processes_named(*names: str) -> Iterator[Path]:
    short = {name[:15] for name in names}  # the kernel keeps 15 characters of a name
    return (folder for folder in ROOT.glob("proc/[0-9]*") if read_text(folder / "comm") in short)


def _namespace_depth(folder: Path | str) -> int:
    pids = re.search(r"^NSpid:(.*)", read_text(Path(folder, "status")), re.MULTILINE)
    return len(pids[1].split()) if pids else 1


def job_steps() -> list[str]:
    """The titles of Slurm's step daemons. Those in a nested PID namespace belong to another cluster."""
    ours = (
        folder for folder in processes_named("slurmstepd") if _namespace_depth(folder) == _namespace_depth("proc/self")
    )
    titles = (read_text(folder / "cmdline").replace("\0", " ").strip() for folder in ours)
    # With cgroup v2, `slurmstepd infinity` always runs, only to keep its scope alive. A zombie has no title.
    return [title for title in titles if title and "infinity" not in title.split()]


class JobWatch:
    """On a node that is in service, a job may start at any moment, and our load must then get out of its way."""

    def __init__(self) -> None:
        self.next_look = 0.0
        self.seen = False

    def __call__(self) -> bool:
        if not self.seen and time.monotonic() >= self.next_look:
            self.seen = bool(job_steps())
            self.next_look = time.monotonic() + JOB_WATCH_SECONDS
        return self.seen
