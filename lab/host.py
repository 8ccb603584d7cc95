"""What the lab needs from the machine that it runs on."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
CHECKOUT = SOURCE.parent
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TOOLS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "ssh": "openssh-client"}
_WITHOUT_A_LAB = (
    "The check alone runs on any machine that has torch, with no Slurm, GPU or root:\n"
    "    ansible-playbook check.yml -e gpu_check_simulate=true -e gpu_check_python=/path/to/python"
)


class LabError(Exception):
    pass


def as_root(argv: list[str]) -> list[str]:
    # The mirror of a site is often behind a proxy.
    return argv if os.geteuid() == 0 else ["sudo", "--preserve-env=http_proxy,https_proxy,no_proxy", *argv]


def cgroup_root() -> Path | None:
    return next((Path(fields[1]) for fields in _mounts() if fields[2] == "cgroup2"), None)


def device_cgroup_root() -> Path | None:
    """This process's cgroup in version 1's hierarchy for devices, on a machine that has one."""
    mount = next((Path(fields[1]) for fields in _mounts() if fields[2] == "cgroup" and "devices" in fields[3]), None)
    own = re.search(r"^\d+:devices:/(.*)", Path("/proc/self/cgroup").read_text(), re.M)
    if not mount or not own:
        return None
    return mount / own[1] if (mount / own[1]).is_dir() else mount  # a container sees only its own part


def _mounts() -> list[list[str]]:
    return [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]


def require_support() -> None:
    obstacle = _obstacle()
    if obstacle:
        raise LabError(f"The lab cannot run here: {obstacle}.\n{_WITHOUT_A_LAB}")


def _obstacle() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0 and (not shutil.which("sudo") or subprocess.run(["sudo", "true"]).returncode):
        return "it needs root or sudo"
    for tool, package in _TOOLS.items():
        if not shutil.which(tool, path=SYSTEM_PATH):
            return f"it needs `{tool}`, from the package {package}"
    if not cgroup_root():
        return "it needs a cgroup2 mount"
    unshare = ["unshare", "--mount", "--net", "--pid", "--time", "--fork", "true"]
    trial = subprocess.run(as_root(unshare), capture_output=True)
    if trial.returncode:
        return f"it needs namespaces, on Linux 5.6 or later ({trial.stderr.decode().strip()})"
    return None
