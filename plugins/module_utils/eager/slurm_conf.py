"""Find the slurm.conf that this node's slurmd reads, its TaskProlog, and whether a file is the node's own."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ..gpu import host

_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf")
CONFIGLESS = Path("/run/slurm/conf/slurm.conf")
_LOCAL_FILESYSTEMS = re.compile(r"ext[234]|xfs|btrfs|zfs|f2fs|tmpfs|rootfs|ramfs|overlay")
_DEEPEST_INCLUDE = 10


def find() -> Path | None:
    return next((path for path in (*_named_by_slurmd(), CONFIGLESS, *map(Path, _USUAL_PLACES)) if path.exists()), None)


def running_slurmd() -> int | None:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            # A user can give any name, and any environment, to a setuid program.
            if re.search(r"/slurmd( \(deleted\))?$", os.readlink(process / "exe")) and process.stat().st_uid == 0:
                return int(process.name)
    return None


def _named_by_slurmd() -> list[Path]:
    pid = running_slurmd()
    if pid is None:
        return []
    try:
        words = os.fsdecode(b"".join(Path(f"/proc/{pid}", name).read_bytes() for name in ("cmdline", "environ")))
    except OSError:  # it has just ended
        return []
    return [Path(path) for path in re.findall(r"\0(?:-f\0?|SLURM_CONF=)(/[^\0]+)", words)]


def task_prolog(conf: Path, depth: int = 0) -> str | None:
    """The last line wins, in whichever included file it stands."""
    if depth > _DEEPEST_INCLUDE:
        raise OSError(f"{conf} includes itself")
    found = None
    for line in os.fsdecode(conf.read_bytes()).replace("\\\n", " ").splitlines():
        setting = line.partition("#")[0]
        included = re.match(r"\s*include\s+(\S+)", setting, re.I)
        prolog = re.search(r'(?<!\S)TaskProlog\s*=\s*(?:"([^"]*)"|(\S*))', setting, re.I)
        if included:
            found = task_prolog(conf.parent / included[1], depth + 1) or found
        elif prolog:
            found = prolog[1] or prolog[2] or None
    return found


def is_own(path: Path) -> bool:
    """Whether a change to it stays on this node. What is mounted from elsewhere may be shared."""
    real = path.resolve()
    if "conf-cache" in real.parts or path == CONFIGLESS:
        return False
    mounts = {}
    for line in (host.ROOT / "proc/self/mountinfo").read_text(errors="replace").splitlines():
        left, right = line.split(" - ", 1)
        root, point, options = left.split()[3:6]
        filesystem = right.split()[0]
        whole = root == "/" or point == "/" or filesystem == "btrfs"
        local = _LOCAL_FILESYSTEMS.fullmatch(filesystem) and whole and options.startswith("rw")
        mounts[Path(point.replace("\\040", " "))] = bool(local)
    return next((mounts[folder] for folder in (real, *real.parents) if folder in mounts), False)
