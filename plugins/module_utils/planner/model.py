"""What the planner is told, and what it answers. Times are seconds since the epoch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Mapping, NamedTuple, Sequence

# in_service: not ours, though it may carry our reservation. The others are out of service by our doing:
# draining still has jobs and is untouched, taken is being worked on, held waits for the operator.
Standing = Literal["in_service", "draining", "taken", "held"]

# Why a node that wants the update does not start now. Nothing that a run can wait for lifts the last three.
Obstacle = Literal[
    "jobs", "budget", "canary", "foreign_reservation", "window_not_open", "window_too_short", "held_budget", "stopped"
]


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True)
class Node:
    name: str
    kind: str = ""  # nodes of one kind share a canary
    partitions: Sequence[str] = ()
    gpus: int = 0
    idle_gpus: int = 0
    standing: Standing = "in_service"
    wanted: bool = False  # it needs the update, and this run or a later one will come for it
    attended: bool = False  # a run stands by and would start on it at once
    empty: bool = True
    free_at: int | None = None  # the latest time limit of its jobs, maybe past; None if one has no known end
    reservation: Span | None = None  # ours
    foreign_reservations: Sequence[Span] = ()
    closed: bool = False  # under a drain that we may adopt: it starts no jobs, and counts once we take it
    outlasts_a_stop: bool = False  # it waits for other work than the one that is stopped


@dataclass(frozen=True)
class Policy:
    max_unavailable: int
    max_reserved: int
    max_unavailable_in: Mapping[str, int] = field(default_factory=dict)  # by partition
    slot: int = 3600  # the longest that one node may need, rollback included
    usual_duration: int = 900
    window_start: int | None = None
    window_end: int | None = None
    may_reserve: bool = True
    site_reserved: bool = False  # the site's own reservation empties the nodes by window_start
    proven_kinds: frozenset[str] = frozenset()
    stopped: bool = False
    most_takes: int | None = None  # how many nodes the run can start on now
    pass_interval: int = 30  # the longest time between two plans


@dataclass(frozen=True)
class Action:
    # reserve: create or move our reservation. release: remove our reservation or plain drain from an untouched node.
    # drain: close a node that still has jobs. take: close an empty node and start on it.
    verb: Literal["reserve", "release", "drain", "take"]
    node: str
    span: Span | None = None


@dataclass(frozen=True)
class Plan:
    actions: Sequence[Action]  # the budgets hold after each one, in this order
    obstacles: Mapping[str, Obstacle]  # for every wanted node that is not taken
