"""What other people's reservations mean for a node."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterable, Mapping

from ..findings import Finding
from ..slurm.client import Slurm
from ..slurm.parse import Reservation
from .settings import FleetSettings

_DAY = 86400
_FOR_GOOD = 30 * _DAY
_PERIODS = {"HOURLY": 3600, "DAILY": _DAY, "WEEKLY": 7 * _DAY}
_OUR_NAMES = "gpufleet"


def is_in_the_way(reservation: Reservation, settings: FleetSettings, now: int) -> bool:
    """A floating one always lies ahead, and so only keeps long jobs off."""
    never_begins = "TIME_FLOAT" in reservation.flags and reservation.start > now + 1
    return not never_begins and reservation.name not in (settings.reservation, *settings.ignore_reservations)


def advice(reservation: Reservation) -> str:
    if "MAINT" in reservation.flags:
        return f"If it is for this maintenance, set driver_update_reservation={reservation.name}."
    return f"If its users can spare the node, add {reservation.name} to driver_update_ignore_reservations."


def standing(reservations: Iterable[Reservation], earliest: int, slot: int, cpus: int) -> Finding | None:
    """Waiting would not get the node out of such a reservation."""
    for each in reservations:
        length = each.end - each.start
        leaves_no_gap = any(period - length < slot for flag, period in _PERIODS.items() if flag in each.flags)
        if each.start < earliest + slot and (each.end > earliest + _FOR_GOOD or leaves_no_gap):
            part = f"{each.cores} of its cores are" if len(each.nodes) == 1 and 0 < 2 * each.cores < cpus else "it is"
            return Finding("reserved", "fail", f"{part} in the standing reservation {each.name}", advice(each))
    return None


def job_that_could_get_in(slurm: Slurm, node: str, until: int, own: str | None, probe_user: str | None) -> str | None:
    """Only a job of another maintenance reservation gets past our `own`. With FLEX, it may use any node."""
    for each in slurm.reservations():
        reaches = (node in each.nodes and each.start < until) or not each.flags.isdisjoint(("FLEX", "ANY_NODES"))
        if reaches and each.name != own and ("MAINT" in each.flags or (not own and node in each.nodes)):
            for job in slurm.pending_jobs_in(each.name, probe_user):
                return f"job {job} waits in the reservation {each.name}, and could start on it"
    return None


def unprepared_script(config: Mapping[str, str]) -> Finding | None:
    """Slurm runs these for our reservations too. Its manual suggests cancelling jobs in them."""
    for setting in ("ResvProlog", "ResvEpilog"):
        path = config.get(setting)
        if path and not _mentions_us(Path(path)):
            message = f"Slurm would run {setting} ({path}) for our reservations, and it might end jobs"
            action = (
                f"Make it exit at once if its argument starts with {_OUR_NAMES}. We look for that word in the file on"
                " the Slurm host, so a comment will do if it is harmless."
            )
            return Finding("reservation_script", "fail", message, action)
    return None


def _mentions_us(script: Path) -> bool:
    with contextlib.suppress(OSError):
        return _OUR_NAMES.encode() in script.read_bytes()
    return False
