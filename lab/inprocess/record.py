"""What happened in Slurm and on the nodes, and who did it. It owes nothing to the product's journals."""

from __future__ import annotations

from typing import Callable, Literal, NamedTuple, get_args

from .clock import Action, Clock

Actor = Literal["product", "admin", "user", "slurm", "node"]
Kind = Literal[
    # In Slurm
    "drain",
    "down",
    "resume",
    "reserve",
    "move",
    "unreserve",
    "submit",
    "start",
    "cancel",
    "end",
    # On a node
    "prepare",
    "baseline",
    "eager",
    "install",
    "flash",
    "read",
    "log_in_to_reboot",
    "reboot",
    "crash",
    "boot",
    "check",
    "stage",
    "collect",
    "passed",
    "restart_slurmd",
    "site_tasks",
    "clean",
]


class Event(NamedTuple):
    at: int
    by: Actor
    kind: Kind
    node: str
    detail: str


class Trigger:
    def __init__(self, kind: Kind, node: str, action: Action, nth: int) -> None:
        if kind not in get_args(Kind):
            raise ValueError(f"no event is called {kind}")
        self.kind, self.node, self.action, self.to_go = kind, node, action, nth


class Record:
    """An event is noted just before it takes effect, so triggers and listeners see the state that it meets."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.events: list[Event] = []
        self.triggers: list[Trigger] = []
        self.listeners: list[Callable[[Event], None]] = []

    def note(self, by: Actor, kind: Kind, node: str, detail: str = "") -> None:
        for trigger in [each for each in self.triggers if (each.kind, each.node) == (kind, node)]:
            trigger.to_go -= 1
            if trigger.to_go == 0:
                self.triggers.remove(trigger)
                trigger.action()
        event = Event(self._clock.now, by, kind, node, detail)
        self.events.append(event)
        for listener in self.listeners:
            listener(event)

    def __str__(self) -> str:
        began = self.events[0].at if self.events else 0
        return "\n".join(f"{e.at - began:6} s  {e.node}  {e.by:8}{e.kind} {e.detail}" for e in self.events)
