"""Decide which ranks run where."""

from __future__ import annotations

from dataclasses import dataclass

from ..catalog.probe import finding
from ..findings import Finding
from ..gpu.judge_gpus import is_lost
from ..gpu.smi import Gpu

SIMULATED_RANKS = 2


@dataclass(frozen=True)
class Seat:
    """One rank's device: a GPU, a MIG slice, or the CPU standing in for either or for nothing."""

    device: str | None = None  # a UUID
    gpu: str | None = None  # a bus id
    model: str = "cpu"  # seats of one model should be equally fast
    is_slice: bool = False


@dataclass(frozen=True)
class Group:
    """The ranks of one start of the probe."""

    seats: list[Seat]
    alone: bool = False

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(seat.device for seat in self.seats if seat.device))

    def each_alone(self) -> Group:
        return Group(list(dict.fromkeys(self.seats)) if self.devices else self.seats, alone=True)


def seats_of(gpus: list[Gpu]) -> list[Seat]:
    """What Slurm counts as a GPU: each slice under MIG, otherwise each card."""
    seats = []
    for gpu in gpus:
        if gpu.mig:
            seats += [
                Seat(uuid, gpu.bus_id, f"{gpu.name}, slice {number} of {gpu.mig_layout}", is_slice=True)
                for number, uuid in enumerate(gpu.mig_uuids)
            ]
        elif gpu.uuid and not is_lost(gpu):
            seats.append(Seat(gpu.uuid, gpu.bus_id, f"{gpu.name}, x{gpu.pcie_width_max}"))
    return seats


def nic_group(groups: list[Group], gpus: list[Gpu]) -> Group | None:
    """A rank on each whole GPU. An all-reduce needs two, so an only GPU gets both, if it allows that."""
    seats = list(dict.fromkeys(seat for group in groups if not group.alone for seat in group.seats))
    if len(seats) == 1 and not any(
        gpu.compute_mode == "Exclusive_Process" and gpu.bus_id == seats[0].gpu for gpu in gpus
    ):
        seats *= 2
    return Group(seats) if len(seats) > 1 else None


def plan_groups(gpus: list[Gpu], ranks: int | None, least: int, simulate: bool) -> tuple[list[Group], list[Finding]]:
    """Whole GPUs train together, on `ranks` ranks or at `least` so many. MIG slices cannot reach each other."""
    seats = seats_of(gpus)
    if simulate and not gpus:
        return [Group([Seat()] * (ranks or SIMULATED_RANKS))], []
    whole = [seat for seat in seats if not seat.is_slice]
    slices = [seat for seat in seats if seat.is_slice]
    groups, notes = [], []
    if whole:
        count = ranks or max(least, len(whole))
        if count > len(whole) and not simulate and any(gpu.compute_mode == "Exclusive_Process" for gpu in gpus):
            count = len(whole)
            notes.append(f"Only {count} ranks ran: in exclusive-process mode, ranks cannot share a GPU.")
        if count == 1:
            notes.append("Traffic between GPUs was not measured: there is one rank.")
        groups.append(Group([whole[number % len(whole)] for number in range(count)]))
    if slices:
        notes.append("Traffic between MIG slices was not measured: they cannot reach each other, so each ran alone.")
        groups.append(Group(slices, alone=True))
    found = [finding("not_measured", note) for note in notes]
    probed = {seat.gpu for group in groups for seat in group.seats}
    for gpu in gpus:
        if gpu.mig and len(gpu.mig_uuids) != len(gpu.mig_layout):
            message = f"nvidia-smi -L lists {len(gpu.mig_uuids)} of the GPU's {len(gpu.mig_layout)} MIG slices."
            found.append(finding("gpu_missing", message, gpu.bus_id))
        elif gpu.bus_id not in probed:
            found.append(finding("gpu_not_probed", "No rank ran on this GPU.", gpu.bus_id))
    return groups, found
