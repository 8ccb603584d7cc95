"""What slurmctld knows of nodes, jobs and reservations, and where its releases differ."""

from __future__ import annotations

from dataclasses import dataclass, field

from .clock import DAY
from .machine import Machine
from .record import Actor

YEAR = 365 * DAY


@dataclass(frozen=True)
class Release:
    name: str
    # A reason outlasts a resume, until a job starts on the node. Slurm's own drain does not replace it.
    keeps_reason: bool
    appends_not_responding: bool
    invalid_registration_replaces_reason: bool
    reboot_downs_a_drained_node: bool  # an empty one: with jobs, every release does
    updates_exclusions: bool  # from power saving
    restarts_to_reconfigure: bool


RELEASES = {
    "22.05": Release("22.05.8", False, False, False, True, False, False),
    "24.11": Release("24.11.5", True, True, True, False, True, True),
}


@dataclass(eq=False)
class Job:
    id: str
    by: Actor
    name: str
    user: str
    node: str
    gpus: int
    exclusive: bool
    limit: int | None  # seconds
    reservation: str | None
    script: str
    held: bool = False
    state: str = "PENDING"
    outcome: str = ""  # the state that follows COMPLETING
    end: int | None = None  # by its limit while it runs
    stops_at: int | None = None
    boot: int = 0  # of its node, when it started
    suspended_at: int = 0
    partition: str | None = None


@dataclass(eq=False)
class Node:
    machine: Machine
    name: str
    gpus: int
    partitions: tuple[str, ...]
    boot_time: int | None
    last_response: int  # kept up only while slurmd is away
    drained: bool = False
    down: bool = False
    responding: bool = True
    invalid: bool = False
    unknown: bool = False  # slurmctld has started, and not heard from it yet
    power: str = ""  # POWERED_DOWN or POWERING_UP
    cloud: bool = False
    reason: str = ""
    reason_at: int = 0
    closed_by: Actor | None = None  # in truth, whatever the reason says
    jobs: list[Job] = field(default_factory=list)  # those that hold it
    configured_features: tuple[str, ...] = ()  # in slurm.conf
    features: tuple[str, ...] = ()
    active_features: tuple[str, ...] = ()

    @property
    def is_closed(self) -> bool:
        return self.drained or self.down


@dataclass(frozen=True)
class Reservation:
    name: str
    by: Actor
    nodes: tuple[str, ...]
    users: tuple[str, ...]
    flags: tuple[str, ...]
    start: int
    end: int

    @property
    def maint(self) -> bool:
        return "MAINT" in self.flags

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end
