"""slurmd before 24.05.5 opens NVML only as libnvidia-ml.so, a link that NVIDIA's newer packages no longer have."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Collection, Iterable, Iterator

from ..eager import slurm_conf
from ..findings import Finding
from ..gpu import host
from ..slurm.hostlist import expand
from . import copies
from .commands import Commands
from .manager import Manager
from .model import RELEASE, labels
from .plan import Plan

_LINK = "libnvidia-ml.so"
_FIRST_WITH_FALLBACK = (24, 5, 5)
_FOLDERS = ("usr/lib", "usr/lib64", "usr/lib/*64*-linux-gnu", "usr/local/lib", "usr/local/lib64")
_SHIPPED = re.compile(r"/lib(64|/[^/\s]*64[^/\s]*)?(/nvidia/[^/\s]+)?/libnvidia-ml\.so( -> \S+)?$", re.MULTILINE)
_DEEPEST_INCLUDE = 10


def findings(manager: Manager, plan: Plan) -> Iterator[Finding]:
    links = [link for folder in _FOLDERS for link in host.ROOT.glob(f"{folder}/{_LINK}") if link.exists()]
    # With no link today, slurmd does without it, or the change is not the cause.
    if not links or not plan.transaction.outgoing or not _gres_conf_asks_for_nvml():
        return
    version = _slurmd_version(manager.commands)
    if not version or tuple(map(int, version.split("."))) >= _FIRST_WITH_FALLBACK:
        return
    if any(_outlasts(manager, link, plan) for link in links):
        return
    files = [copies.path_of(manager, package) for package in plan.transaction.incoming if ":" not in package.label]
    if any(file.exists() and _SHIPPED.search(manager.contents(file)) for file in files):
        return
    certain = all(file.exists() for file in files)  # check mode downloads nothing
    library = next((path for path in (link.with_name(f"{_LINK}.1") for link in links) if path.exists()), f"{_LINK}.1")
    yield Finding(
        "nvml_link_lost",
        "fail" if certain else "warn",
        f"slurmd {version} needs {links[0]} for AutoDetect=nvml, and the packages of driver {plan.driver.version} "
        f"{'do' if certain else 'may'} not have it. The node would not register its GPUs.",
        f"Install Slurm 24.05.5 or later, or a link of the site's own: `ln -sf {library} /usr/lib/{_LINK}; ldconfig`.",
    )


def _outlasts(manager: Manager, link: Path, plan: Plan) -> bool:
    names_a_version = link.is_symlink() and re.search(rf"\.so\.{RELEASE}$", os.readlink(link))
    if names_a_version and not names_a_version[0].endswith(plan.driver.version):
        return False
    return labels(plan.transaction.outgoing).isdisjoint(manager.owners(link))


def _slurmd_version(commands: Commands) -> str | None:
    """Of the file that will start after the reboot, wherever the site has installed it."""
    pid = slurm_conf.running_slurmd()
    program = re.sub(r" \(deleted\)$", "", os.readlink(f"/proc/{pid}/exe")) if pid else "slurmd"
    match = re.search(r"\d+\.\d+\.\d+", commands.attempt(program, "-V").stdout)
    return match[0] if match else None


def _gres_conf_asks_for_nvml() -> bool:
    conf = slurm_conf.find()
    name = os.uname().nodename
    return bool(conf and autodetect(_lines(conf.with_name("gres.conf")), {name, name.partition(".")[0]}) == "nvml")


def _lines(conf: Path, depth: int = 0) -> Iterator[str]:
    for line in host.read_text(conf).replace("\\\n", " ").splitlines():
        included = re.match(r"\s*include\s+([^\s#]+)", line, re.IGNORECASE)
        if included and depth < _DEEPEST_INCLUDE:
            yield from _lines(conf.parent / included[1], depth + 1)
        else:
            yield line


def autodetect(lines: Iterable[str], node_names: Collection[str]) -> str | None:
    """A line for this node wins over the one for all nodes."""
    for_all = None
    for line in lines:
        pairs = re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line.partition("#")[0])
        settings = {key.lower(): value for key, value in pairs}
        if "autodetect" not in settings:
            continue
        if "nodename" in settings:
            if _names_one_of(settings["nodename"], node_names):
                return str(settings["autodetect"].lower())
        elif "name" not in settings:
            for_all = settings["autodetect"].lower()
    return for_all


def _names_one_of(hostlist: str, node_names: Collection[str]) -> bool:
    try:
        return not set(expand(hostlist)).isdisjoint(node_names)
    except ValueError:
        return False
