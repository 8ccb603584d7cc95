"""Judge the promises from the record and from Slurm's true state, at every moment. It never reads a journal."""

from __future__ import annotations

from typing import Sequence

from .record import Actor, Event
from .slurm import Slurm
from .state import Node

INVALID = ("gres/", "Low RealMemory")
_SLURM_LOST_IT = ("Not responding", "Node unexpectedly rebooted", *INVALID)
HANDED_OVER = "Invalid registration"  # a drain of ours that Slurm would not let us undo


class Observer:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self.objections: list[str] = []
        self.adoptable: tuple[str, ...] = ()
        self.most_out = 0  # at once: so far, or in a future with no controller
        self._open = set(slurm.nodes)  # to users' jobs
        self._owed: dict[str, set[str]] = {}  # the gates that each changed node has yet to pass in this boot
        self._changed: set[str] = set()  # and not released by us since, even if somebody else has
        self._taken: set[str] = set()  # even if a killed slurmctld has forgotten it
        slurm.record.listeners.append(self._on_event)
        slurm.watchers.append(self._on_change)

    def _on_event(self, event: Event) -> None:
        node = self._slurm.nodes[event.node]
        if event.by == "product":
            self._judge(event, node)
        if event.kind == "baseline":
            self._taken.add(node.name)
        elif event.by == "product" and event.kind in ("resume", "unreserve"):
            self._taken.discard(node.name)
        if event.kind in ("install", "flash", "reboot", "check") or (
            event.kind == "crash" and self._is_under_test(node)
        ):
            # With no reservation to keep users off the node, the probe cannot run as a job.
            self._owed[node.name] = {"check", "job"} if self._slurm.reserved_now(node.name) else {"check"}
            self._changed.add(node.name)
        elif event.kind == "passed" and node.name in self._owed:
            self._owed[node.name].discard(event.detail)

    def _is_under_test(self, node: Node) -> bool:
        """Once it has passed and has answered Slurm after its resume, no witness is left before it is released."""
        owed = self._owed.get(node.name)
        return owed is not None and bool(owed or node.is_closed or not node.responding)

    def _judge(self, event: Event, node: Node) -> None:
        if event.kind in ("install", "flash", "reboot") and any(job.by == "user" for job in node.jobs):
            self._object(node.name, f"a user's job met our {event.kind}")
        elif event.kind == "cancel" and self._slurm.scheduler.jobs[event.detail].by != "product":
            self._object(node.name, "we cancelled a user's job")
        elif event.kind in ("drain", "down", "resume") and self._is_foreign(node):
            self._object(node.name, f"our {event.kind} came on top of the reason '{node.reason}'")
        elif event.kind == "drain" and event.detail.startswith(HANDED_OVER) and not node.invalid:
            self._object(node.name, "we left it drained for an invalid registration that it does not have")
        elif event.kind in ("move", "unreserve") and self._slurm.reservations[event.detail].by != "product":
            self._object(node.name, f"we changed the reservation {event.detail}")

    def _is_foreign(self, node: Node) -> bool:
        ours = node.name in self._changed or any(each.by == "product" for each in self._slurm.reserved_now(node.name))
        ours |= node.name in self._taken
        if node.reason.startswith(HANDED_OVER) and node.is_closed:
            return True
        # Where a resume leaves the reason, Slurm's word for a node that it has lost does not show.
        lost = node.down or node.reason.startswith(_SLURM_LOST_IT)
        # That reason replaces an administrator's too, and leaves no trace of it.
        expected = (node.closed_by == "slurm" or node.reason.startswith(INVALID)) and lost and ours
        return node.closed_by not in (None, "product") and not expected and not node.reason.startswith(self.adoptable)

    def _on_change(self, by: Actor, names: Sequence[str]) -> None:
        for name in names:
            if self._slurm.nodes[name].is_closed or self._slurm.reserved_now(name):
                self._open.discard(name)
            elif name not in self._open:
                self._open.add(name)
                owed = self._owed.pop(name, None)
                if by == "product":
                    self._changed.discard(name)
                if owed and by == "product":
                    self._object(name, f"we let jobs on with no passed {' or '.join(sorted(owed))} from this boot")
        if names and by == "product":
            self.most_out = max(self.most_out, self._most_out_from_now())

    def _most_out_from_now(self) -> int:
        slurm, now = self._slurm, self._slurm.clock.now
        drained = {
            node.name
            for node in slurm.nodes.values()
            if node.closed_by == "product" and not node.reason.startswith((*self.adoptable, HANDED_OVER))
        }
        ours = [each for each in slurm.reservations.values() if each.by == "product" and each.end > now]
        moments = {now, *(max(now, each.start) for each in ours)}
        return max(len(drained.union(*(each.nodes for each in ours if each.start <= at < each.end))) for at in moments)

    def _object(self, node: str, objection: str) -> None:
        self.objections.append(f"{node}: {objection}")
