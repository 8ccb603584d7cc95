"""Close and open one node in Slurm, without ever touching somebody else's drain or reservation."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from typing import Sequence

from ..planner.model import Span
from ..slurm.client import SlurmError
from ..slurm.parse import NodeState
from . import machine, power
from .context import Context
from .model import Journal, Verdict

RESERVATION_PREFIX = "gpufleet_"
_CLOSED = frozenset({"DRAIN", "DOWN", "FAIL"})
_OFF = ("POWER", "REBOOT", "FUTURE", "UNKNOWN", "NOT_RESPONDING", "INVAL")
# Slurm's own words for a node that went away, which is to be expected while we have it.
_SLURM_LOST_IT = ("Not responding", "Node unexpectedly rebooted")
# From 23.02, Slurm puts such a reason in place of any other if slurmd registers with less than it should have.
_WRONG_REGISTRATION = (
    *("gres/", "Could not unpack gres data", "Low RealMemory", "Low CPUs", "Low TmpDisk", "Low socket*core*thread"),
    *("CoreSpec differ", "Reported active features", "Failed to parse dynamic_conf", "Failed to set topology"),
)
_SLURM_USER = "slurm"
# Slurm will not resume such a node, and would have drained it itself. The drain stays, and is no longer ours.
_REGISTERED_WRONGLY = "Invalid registration: read slurmd's log"
REASON_PREFIX = "gpufleet: "
# Slurm may keep it after our resume, and then shows it for a drain of its own. It never counts as ours.
LEFT_AFTER_RESUME = "gpufleet resumed this node. If it is closed now, slurmctld's log says why"
_REASON_LENGTH = 400
_REASONS_KEPT = 4  # a slurmctld that is killed comes back with an earlier one


class SomebodyElses(Exception):
    def __init__(self, node: NodeState) -> None:
        super().__init__(describe(node))


def describe(node: NodeState) -> str:
    return f"Slurm shows {'+'.join(sorted(node.states))}" + (
        f", with the reason '{node.reason}'" if node.reason else ""
    )


def reservation_name(node: str) -> str:
    return RESERVATION_PREFIX + node


def is_for_a_taken_node(reservation: Span, now: int) -> bool:
    return reservation.start <= now + 1 and reservation.end > now + 30 * 86400


def is_closed(node: NodeState) -> bool:
    return bool(node.states & _CLOSED)


def is_off(node: NodeState) -> bool:
    return any(state.startswith(_OFF) for state in node.states)


def is_schedulable(node: NodeState) -> bool:
    return not is_closed(node) and not is_off(node)


def has_our_drain(node: NodeState, journal: Journal) -> bool:
    if journal.standing != "taken" and "DRAIN" not in node.states:
        return False  # Slurm has set it down, under a reason that outlasted our resume
    renamed = journal.standing == "taken" and journal.touched and has_registered_wrongly(node)
    return is_closed(node) and (renamed or reason_as_given(node) in journal.reasons)


def has_registered_wrongly(node: NodeState) -> bool:
    """And its reason is Slurm's word for that."""
    by_slurm = "INVALID_REG" in node.states and node.reason_by == _SLURM_USER
    return is_closed(node) and (by_slurm or node.reason.startswith(_WRONG_REGISTRATION))


def reason_as_given(node: NodeState) -> str:
    return node.reason.split(" : ")[0]  # Slurm appends after that


def is_adoptable(node: NodeState, reasons: Sequence[str]) -> bool:
    return is_closed(node) and node.reason.startswith(tuple(reasons))


def is_somebody_elses(node: NodeState, journal: Journal, adoptable: Sequence[str]) -> bool:
    says_lost = node.reason in _SLURM_LOST_IT or reason_as_given(node) == LEFT_AFTER_RESUME
    lost = journal.standing == "taken" and "DRAIN" not in node.states and says_lost
    # Once we have changed the node, such a reason is news about the new driver.
    may_adopt = (journal.standing == "held" or not journal.touched) and is_adoptable(node, adoptable)
    return is_closed(node) and not (has_our_drain(node, journal) or may_adopt or lost)


class SlurmNode:
    """Slurm's side of one node. The node's journal is always read from the store, and so is never stale."""

    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name = context, name
        self._slurm, self._store = context.slurm, context.store

    @property
    def journal(self) -> Journal:
        return self._store.journal(self.name)

    def read(self) -> NodeState:
        return self._slurm.node(self.name)

    def adopt(self, node: NodeState) -> None:
        if is_adoptable(node, self.context.settings.adoptable_reasons):
            self._remember(reason_as_given(node))

    def expect_no_reason(self) -> None:
        """Slurm may drop our reason when it powers the node up."""
        if "" not in self.journal.reasons:
            self._remember("")

    def _remember(self, reason: str) -> None:
        others = [each for each in self.journal.reasons if each != reason]
        self._store.save(replace(self.journal, reasons=[*others, reason][-_REASONS_KEPT:]))

    def drain(self, text: str) -> None:
        reason = " ".join(re.sub(r"[^ -~]|[\"@\\]", " ", REASON_PREFIX + text).split()).replace(" : ", ": ")
        reason = reason[:_REASON_LENGTH].rstrip(" :")
        self._remember(reason)  # first, so that a run which is killed here still knows its own drain
        node = self.read()
        if is_somebody_elses(node, self.journal, self.context.settings.adoptable_reasons):
            raise SomebodyElses(node)
        if "DRAIN" not in node.states or node.reason != reason:
            self._slurm.drain(self.name, reason)
        ours = [each for each in self.journal.reasons if each.startswith(REASON_PREFIX)]
        # If an adopted reason comes again, it is news.
        if len(ours) < len(self.journal.reasons) and not power.is_asleep(node):
            self._store.save(replace(self.journal, reasons=ours))

    def drain_for_update(self) -> None:
        version = self.journal.driver.after
        texts = {"certify": "certifying its GPUs", "rollback": f"NVIDIA driver rollback to {version}"}
        self.drain(texts.get(self.journal.purpose, f"NVIDIA driver update to {version}"))

    def resume(self) -> None:
        node = self.read()
        if has_our_drain(node, self.journal):
            if "INVALID_REG" not in node.states:  # Slurm would refuse, but only after taking the new reason
                self._slurm.resume(self.name, LEFT_AFTER_RESUME)
        elif is_somebody_elses(node, self.journal, ()):
            raise SomebodyElses(node)

    def what_occupies(self) -> str | None:
        """None only if the node is drained and truly empty: its state alone hides suspended jobs."""
        node, jobs = self.read(), self._slurm.jobs(self.name)
        if jobs:
            return f"job {jobs[0].id} is {jobs[0].state.lower()} on it"
        return describe(node) if "COMPLETING" in node.states or "DRAIN" not in node.states else None

    def has_lost_both_locks(self) -> bool:
        name = reservation_name(self.name)
        return not is_closed(self.read()) and all(each.name != name for each in self._slurm.reservations())

    def has_jobs(self) -> bool:
        return bool(self._slurm.jobs(self.name)) or "COMPLETING" in self.read().states

    def cancel_jobs(self, user: str | None) -> None:
        """Only our own."""
        for job_id in self._slurm.probe_jobs(self.name, user):
            self._slurm.cancel(job_id)

    def reserve(self, span: Span, is_new: bool) -> None:
        if not is_new:
            with contextlib.suppress(SlurmError):  # once started, it cannot move
                return self._slurm.move_reservation(reservation_name(self.name), *span)
            self.unreserve()
        return self._slurm.reserve(reservation_name(self.name), self.name, *span)

    def keep_reserved(self, user: str | None) -> None:
        """A second lock on a taken node: it holds while we resume it for the probe's job, or somebody else does."""
        if not self.context.settings.use_reservations:
            return
        name, now = reservation_name(self.name), self.context.now
        found = next((each for each in self._slurm.reservations() if each.name == name), None)
        if found and is_for_a_taken_node(Span(found.start, found.end), now) and (user or "root") in found.users:
            return
        if found:
            self._slurm.unreserve(name)
        self._slurm.reserve(name, self.name, None, None, user)

    def unreserve(self) -> None:
        self._slurm.unreserve(reservation_name(self.name))

    def undo_drain(self) -> None:
        """Its reasons stay in the journal, since a slurmctld that is killed now comes back with our drain."""
        journal, node = self.journal, self.read()
        if not has_our_drain(node, journal):
            return
        if journal.adopted_reason or "INVALID_REG" in node.states:
            self._slurm.drain(self.name, journal.adopted_reason or _REGISTERED_WRONGLY)
        else:
            self._slurm.resume(self.name, LEFT_AFTER_RESUME)

    def give_back(self, verdict: Verdict | None = None) -> None:
        """Leave an untouched node as it was found."""
        if self.context.read_only:
            return
        if self.journal.standing != "in_service":
            self.cancel_jobs(self.journal.job_user)  # a run that died may have left its trial job
            self.undo_drain()
        self.unreserve()
        verdict = verdict or Verdict("waiting", "its turn has not come")
        self._store.save(machine.release(self.journal, self.context.now, "given back untouched", verdict))
