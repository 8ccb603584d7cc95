"""Close and open one node in Slurm, without ever touching somebody else's drain or reservation."""

from __future__ import annotations

import contextlib
import re
from typing import Sequence

from ..planner.model import Span
from ..slurm.client import SlurmError
from ..slurm.parse import NodeState
from .context import Context
from .journal import Journal, Verdict

RESERVATION_PREFIX = "gpufleet_"
_CLOSED = frozenset({"DRAIN", "DOWN", "FAIL"})
_OFF = ("POWER", "REBOOT", "FUTURE", "UNKNOWN", "NOT_RESPONDING", "INVAL")
# Slurm's own words for a node that went away, which is to be expected while we have it.
_SLURM_LOST_IT = ("Not responding", "Node unexpectedly rebooted")
# Slurm 24.11 puts such a reason in place of ours if slurmd registers with the wrong GPUs.
_WRONG_GRES = "gres/"
_REASON_LENGTH = 400


class SomebodyElses(Exception):
    def __init__(self, node: NodeState) -> None:
        super().__init__(describe(node))


def describe(node: NodeState) -> str:
    return f"Slurm shows {'+'.join(sorted(node.states))}" + (
        f", with the reason '{node.reason}'" if node.reason else ""
    )


def reservation_name(node: str) -> str:
    return RESERVATION_PREFIX + node


def is_closed(node: NodeState) -> bool:
    return bool(node.states & _CLOSED)


def is_off(node: NodeState) -> bool:
    return any(state.startswith(_OFF) for state in node.states)


def is_schedulable(node: NodeState) -> bool:
    return not is_closed(node) and not is_off(node)


def has_our_drain(node: NodeState, journal: Journal) -> bool:
    renamed = journal.phase == "taken" and journal.touched and node.reason.startswith(_WRONG_GRES)
    return is_closed(node) and (renamed or node.reason.split(" : ")[0] in journal.reasons)  # Slurm appends after " : "


def is_adoptable(node: NodeState, reasons: Sequence[str]) -> bool:
    return is_closed(node) and node.reason.startswith(tuple(reasons))


def is_somebody_elses(node: NodeState, journal: Journal, adoptable: Sequence[str]) -> bool:
    lost = journal.phase == "taken" and "DRAIN" not in node.states and node.reason in _SLURM_LOST_IT
    # Once we have changed the node, such a reason is news about the new driver.
    may_adopt = (journal.phase == "held" or not journal.touched) and is_adoptable(node, adoptable)
    return is_closed(node) and not (has_our_drain(node, journal) or may_adopt or lost)


def adopt(node: NodeState, journal: Journal, adoptable: Sequence[str]) -> None:
    if is_adoptable(node, adoptable):
        journal.reasons.append(node.reason.split(" : ")[0])


def drain(context: Context, journal: Journal, text: str) -> None:
    reason = " ".join(re.sub(r"[^ -~]|[\"@\\]", " ", f"gpufleet: {text}").split()).replace(" : ", ": ")
    reason = reason[:_REASON_LENGTH].rstrip(" :")
    if reason not in journal.reasons:
        # Stored first, so that a run which is killed here still knows its own drain.
        journal.reasons.append(reason)
    context.store.save(journal)
    node = context.slurm.node(journal.name)
    if is_somebody_elses(node, journal, context.settings.adoptable_reasons):
        raise SomebodyElses(node)
    if "DRAIN" not in node.states or node.reason != reason:
        context.slurm.drain(journal.name, reason)
    journal.reasons = [reason]


def drain_for_update(context: Context, journal: Journal) -> None:
    drain(context, journal, f"NVIDIA driver update to {journal.version}")


def resume(context: Context, journal: Journal) -> None:
    node = context.slurm.node(journal.name)
    if has_our_drain(node, journal):
        context.slurm.resume(journal.name)
    elif is_somebody_elses(node, journal, ()):
        raise SomebodyElses(node)


def what_occupies(context: Context, name: str) -> str | None:
    """None only if the node is drained and truly empty: its state alone hides suspended jobs."""
    node = context.slurm.node(name)
    jobs = context.slurm.jobs(name)
    if jobs:
        return f"job {jobs[0].id} is {jobs[0].state.lower()} on it"
    return describe(node) if "COMPLETING" in node.states or "DRAIN" not in node.states else None


def reserve(context: Context, node: str, span: Span, is_new: bool) -> None:
    if not is_new:
        with contextlib.suppress(SlurmError):  # once started, it cannot move
            return context.slurm.move_reservation(reservation_name(node), *span)
        unreserve(context, node)
    return context.slurm.reserve(reservation_name(node), node, *span)


def keep_reserved(context: Context, journal: Journal, user: str | None) -> None:
    """A second lock on a taken node: it holds while we resume it for the probe's job, or somebody else does."""
    if not context.settings.use_reservations:
        return
    name = reservation_name(journal.name)
    found = next((each for each in context.slurm.reservations() if each.name == name), None)
    if found and found.start <= context.now + 1 and found.end > context.now + 30 * 86400:
        return
    if found:
        context.slurm.unreserve(name)
    context.slurm.reserve(name, journal.name, None, None, user)


def unreserve(context: Context, node: str) -> None:
    context.slurm.unreserve(reservation_name(node))


def undo_drain(context: Context, journal: Journal) -> None:
    if journal.phase != "in_service" and has_our_drain(context.slurm.node(journal.name), journal):
        if journal.adopted_reason:
            context.slurm.drain(journal.name, journal.adopted_reason)
        else:
            context.slurm.resume(journal.name)
    let_go(journal)


def give_back(context: Context, journal: Journal, verdict: Verdict | None = None) -> None:
    """Leave an untouched node as it was found."""
    if context.read_only:
        return
    undo_drain(context, journal)
    unreserve(context, journal.name)
    if journal.events and journal.events[-1]["step"] != "released":
        journal.log(context.now, "released", "given back untouched")
    journal.decide(verdict or Verdict("waiting", "its turn has not come"))
    context.store.save(journal)


def let_go(journal: Journal) -> None:
    journal.phase, journal.step, journal.lease = "in_service", "", None
    journal.reasons, journal.adopted_reason = [], None
