"""Slurm's power saving, in any lab. A suspended node loses its power at once, and boots when Slurm wants it again."""

from __future__ import annotations

import shlex
from typing import Sequence

from .cluster import CONTROLLER, Lab

_CONF = "/etc/slurm/slurm.conf"
_SETTINGS = (
    "SuspendProgram=/usr/local/sbin/lab-suspend",
    "ResumeProgram=/usr/local/sbin/lab-resume",
    "SuspendTimeout=5",
    "ResumeTimeout=120",
)


def start(lab: Lab, suspend_time: int, more: Sequence[str] = ()) -> None:
    """Switch off each node that has been idle for so many seconds. `more` are lines such as SuspendExcNodes=..."""
    _configure(lab, [*_SETTINGS, f"SuspendTime={suspend_time}", *more])


def stop(lab: Lab) -> None:
    """Also switches on the nodes that are off."""
    _configure(lab, [])
    for node in nodes_off(lab):
        (lab.shared / "off" / node).unlink()


def nodes_off(lab: Lab) -> list[str]:
    return sorted(switch.name for switch in (lab.shared / "off").iterdir())


def _configure(lab: Lab, lines: Sequence[str]) -> None:
    text = "".join(f"{line} # power saving\n" for line in lines)
    edit = f"sed -i '/# power saving$/d' {_CONF}; printf %s {shlex.quote(text)} >>{_CONF}"
    # Slurm 22.05 looks at these only when it starts. Configless nodes get them by the reconfigure.
    restart = "systemctl reset-failed slurmctld; systemctl restart slurmctld"
    lab.run(CONTROLLER, f"{edit}; {restart}; timeout 120 sh -c 'until scontrol reconfigure; do sleep 0.2; done'")
