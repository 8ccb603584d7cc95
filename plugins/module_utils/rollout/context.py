"""What one call on the Slurm host works with, and its run's claim on nodes."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Mapping, Sequence

from ..slurm.client import Slurm
from ..slurm.parse import Partition
from .model import Journal, Lease
from .settings import FleetSettings, pick
from .store import Store

# Time for a controller to get from one task to the next.
LEASE_MARGIN = 120


class RolloutError(Exception):
    """The operator must put something right; asking again will not help."""


def slurm_of(settings: FleetSettings) -> Slurm:
    return Slurm(settings.slurm_bin, env=settings.slurm_env)


@dataclass(frozen=True)
class Run:
    id: str
    process: str  # lets the same controller see that a run has died, without waiting for its leases to end
    dead_runs: Sequence[str] = ()


@dataclass
class Context:
    settings: FleetSettings
    run: Run
    store: Store
    slurm: Slurm
    read_only: bool = False
    now: int = field(default_factory=lambda: int(time.time()))

    @classmethod
    def of(cls, settings: Mapping[str, Any], run: Mapping[str, Any], read_only: bool) -> Context:
        if os.geteuid() != 0:
            raise RolloutError("Slurm commands must run as root. Let Ansible become root on the Slurm host.")
        fleet = pick(FleetSettings, settings)
        return cls(fleet, Run(**run), Store(Path(fleet.state_dir), read_only), slurm_of(fleet), read_only)

    @cached_property
    def config(self) -> dict[str, str]:
        return self.slurm.config()

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        return self.slurm.partitions()

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.config["SLURM_VERSION"].split(".")[:2])

    def lease(self, journal: Journal, seconds: int = 0) -> Journal:
        lease = Lease(run=self.run.id, process=self.run.process, until=self.now + seconds + LEASE_MARGIN)
        return replace(journal, lease=lease)

    def is_mine(self, journal: Journal) -> bool:
        return journal.lease is not None and journal.lease["run"] == self.run.id

    def is_leased(self, journal: Journal) -> bool:
        lease = journal.lease
        return lease is not None and lease["until"] > self.now and lease["run"] not in self.run.dead_runs

    def is_under_way(self, journal: Journal) -> bool:
        """Its journey has begun in earnest, and must be carried on as it is."""
        return journal.standing == "taken" and (journal.touched or self.is_another_runs(journal))

    def is_another_runs(self, journal: Journal) -> bool:
        return journal.standing == "taken" and self.is_leased(journal) and not self.is_mine(journal)
