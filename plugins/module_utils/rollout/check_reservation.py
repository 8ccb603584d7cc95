"""Reserve an idle node for one check, so that no job starts beside the probe. Nothing is stored."""

from __future__ import annotations

import shutil
import time
from typing import Any

from ..slurm.client import Slurm, SlurmError
from . import site_reservations
from .select_nodes import find_in_slurm
from .settings import FleetSettings, NodeSettings

_PREFIX = "gpufleet-check_"


def slurm_is_here(bin_folder: str | None) -> bool:
    return shutil.which("scontrol", path=bin_folder) is not None


def reserve(slurm: Slurm, host: NodeSettings, fleet: FleetSettings, dry_run: bool) -> dict[str, Any]:
    """`scope` is `auto` if the probe may run, and otherwise `read`, with the reason in `why`."""
    name = _find(slurm, host)
    node, config = slurm.node(name), slurm.config()
    facts = {"name": name, "gpus": node.gpus, "health_check_program": config.get("HealthCheckProgram")}
    end = int(time.time()) + host.check_seconds
    why, script = _in_use(slurm, fleet, host, name, end), site_reservations.unprepared_script(config)
    reserved = not why and fleet.use_reservations and not script and not dry_run
    if reserved:
        slurm.reserve(_PREFIX + name, name, None, end)  # it ends by itself if this run is killed
        why = _in_use(slurm, fleet, host, name, end)
    elif not why and "DRAIN" not in node.states and not _is_in_the_sites(slurm, fleet, name, end):
        why = "without a reservation, a job could start beside the probe"
        why += f". {script.message}. {script.action.rstrip('.')}" if script else ""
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


def _in_use(slurm: Slurm, fleet: FleetSettings, host: NodeSettings, name: str, end: int) -> str | None:
    jobs = slurm.jobs(name)
    if jobs:
        return f"job {jobs[0].id} is on it"
    for each in slurm.reservations():
        overlaps = name in each.nodes and each.start < end and each.name != _PREFIX + name
        if overlaps and site_reservations.is_in_the_way(each, fleet, int(time.time())):
            return f"it is in the reservation {each.name}"
    return site_reservations.job_that_could_get_in(slurm, name, end, _PREFIX + name, host.user)


def _is_in_the_sites(slurm: Slurm, fleet: FleetSettings, name: str, end: int) -> bool:
    site = next((each for each in slurm.reservations() if each.name == fleet.reservation), None)
    return bool(site and "MAINT" in site.flags and name in site.nodes and site.start <= time.time() and end <= site.end)
