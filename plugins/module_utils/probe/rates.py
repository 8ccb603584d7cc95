"""Compare rates with the node's own baseline and between neighbours. There is no table of models."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Dict, Iterator

from ..catalog.probe import finding
from ..findings import Finding
from .judge import ALL_REDUCE_RATE, LOCAL_RATES
from .layout import Group, Seat
from .payload.protocol import NIC_RATE
from .report import Report

Table = Dict[str, Dict[str, float]]  # device, or NODE, to rate to value
NODE = "node"
# The least share of the reference that passes. Every baseline floor is above a half, so a halved rate always fails.
BASELINE_FLOORS = {"matmul_tflop_s": 0.75, "memory_gb_s": 0.8, "host_to_device_gb_s": 0.65, ALL_REDUCE_RATE: 0.65}
BASELINE_FLOORS[NIC_RATE] = 0.55  # the switches also carry other nodes' jobs
# GPUs of one node may sit behind different switches and sockets, so their host links differ by design.
NEIGHBOUR_FLOORS = {"matmul_tflop_s": 0.7, "memory_gb_s": 0.7, "host_to_device_gb_s": 0.4}
# A shared CPU is noisy. The fastest of many short runs stays well above this; gloo's all-reduce does not.
SIMULATION_FLOORS = dict.fromkeys(LOCAL_RATES, 0.05)


@dataclass
class Rates:
    """The best that each device has shown over all measurements."""

    table: Table = field(default_factory=dict)
    seats: dict[str, Seat] = field(default_factory=dict)

    def add(self, report: Report, group: Group) -> None:
        for number, (rank, seat) in enumerate(zip(report.ranks, group.seats)):
            device = seat.device or f"rank {number}"
            self.seats[device] = seat
            for name, value in rank.rates.items():
                row = self.table.setdefault(NODE if name in (ALL_REDUCE_RATE, NIC_RATE) else device, {})
                row[name] = max(row.get(name, 0.0), float(f"{value:.4g}"))

    def judge(self, baseline: Table, simulate: bool) -> Iterator[Finding]:
        if set(baseline) != set(self.table):  # an all-reduce between other GPUs takes other paths
            baseline = {**baseline, NODE: {}}
        for device, row in self.table.items():
            seat = self.seats.get(device)
            peers = [
                self.table.get(name, {}) for name, other in self.seats.items() if name != device and _alike(seat, other)
            ]
            for name, value in row.items():
                around = [peer[name] for peer in peers if name in peer]
                comparisons = (
                    ("rate_dropped", "before the update", baseline.get(device, {}).get(name), BASELINE_FLOORS),
                    ("rate_lagging", "on its neighbours", around and statistics.median(around), NEIGHBOUR_FLOORS),
                )
                for code, where, reference, floors in comparisons:
                    floor = (SIMULATION_FLOORS if simulate else floors).get(name, 0)
                    if reference and value < floor * reference:
                        message = f"{name} of {device} is {value:g}, {value / reference:.0%} of {reference:g} {where}."
                        yield finding(code, message, seat.gpu if seat else None, subject=name)


def lost_shares(table: Table, baseline: Table) -> dict[str, float]:
    """For each rate that has dropped below its floor, the least share of its baseline that any device has kept."""
    dropped = {found.subject for found in Rates(table).judge(baseline, simulate=False)}
    pairs = [(row, baseline.get(device, {})) for device, row in table.items()]
    return {name: min(row[name] / old[name] for row, old in pairs if name in row and old.get(name)) for name in dropped}


def _alike(seat: Seat | None, other: Seat) -> bool:
    return seat is not None and seat.model == other.model
