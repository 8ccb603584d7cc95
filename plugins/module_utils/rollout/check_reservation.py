"""Reserve an idle node for one check, so that no job starts beside the probe. Nothing is stored."""

from __future__ import annotations

import shutil
import time
from typing import Any

from ..slurm.client import Slurm, SlurmError
from .select_nodes import find_in_slurm
from .settings import NodeSettings

_PREFIX = "gpufleet-check_"


def slurm_is_here(bin_folder: str | None) -> bool:
    return shutil.which("scontrol", path=bin_folder) is not None


def reserve(slurm: Slurm, host: NodeSettings, may_reserve: bool, dry_run: bool) -> dict[str, Any]:
    """`scope` is `auto` if the probe may run, and otherwise `read`, with the reason in `why`."""
    name = _find(slurm, host)
    node = slurm.node(name)
    facts = {"name": name, "gpus": node.gpus, "health_check_program": slurm.config().get("HealthCheckProgram")}
    end = int(time.time()) + host.check_seconds
    why = _in_use(slurm, name, end)
    reserved = not why and may_reserve and not dry_run
    if reserved:
        slurm.reserve(_PREFIX + name, name, None, end)  # it ends by itself if this run is killed
        why = _in_use(slurm, name, end, _PREFIX + name)
    elif not why and "DRAIN" not in node.states:
        why = "without a reservation, a job could start beside the probe"
    return {**facts, "reserved": reserved, "scope": "read" if why else "auto", "why": why}


def release(slurm: Slurm, name: str) -> None:
    slurm.unreserve(_PREFIX + name)


def _find(slurm: Slurm, host: NodeSettings) -> str:
    try:
        return slurm.node(host.slurm_names[0]).name  # spares a large cluster the list of all its nodes
    except SlurmError:
        names = find_in_slurm([host], slurm.nodes().values())
    if not names:
        raise SlurmError(f"Slurm has no node named {host.slurm_names[0]}. Set driver_update_slurm_name for it")
    return names[host.host]


def _in_use(slurm: Slurm, name: str, end: int, own: str = "") -> str | None:
    jobs = slurm.jobs(name)
    if jobs:
        return f"job {jobs[0].id} is on it"
    for reservation in slurm.reservations():
        if name in reservation.nodes and reservation.start < end and reservation.name != own:
            return f"it is in the reservation {reservation.name}"
    return None
