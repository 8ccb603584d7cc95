"""Compare Slurm with the journals: note what has happened while no run was looking, and mend what is ours."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ..slurm.parse import NodeState
from . import machine, slurm_node
from .context import Context
from .model import Journal
from .slurm_node import SlurmNode
from .survey import Survey

_TO_REBOOT = frozenset({"REBOOT_REQUESTED", "REBOOT_ISSUED"})


def catch_up(context: Context, survey: Survey) -> None:
    for name, journal in list(survey.journals.items()):
        node = survey.nodes.get(name)
        if node is None:
            continue
        if journal.standing == "taken" and not (
            journal.touched or context.is_mine(journal) or context.is_leased(journal)
        ):
            journal = context.store.save(machine.abandoned(journal))
        if journal.state == "draining" and not _is_being_emptied(context, survey, journal, node):
            _let_go(context, survey, journal)
        elif journal.state == "held" and not slurm_node.is_closed(node) and name not in survey.ours:
            context.store.save(machine.resumed_by_hand(journal, context.now))
        elif journal.standing == "in_service" and not context.read_only:
            _release_again(context, survey, journal, node)
        elif journal.state == "held" and not context.read_only:
            _hold_again(context, journal, node)


def _is_being_emptied(context: Context, survey: Survey, journal: Journal, node: NodeState) -> bool:
    if slurm_node.is_closed(node):
        return slurm_node.has_our_drain(node, journal)
    return node.name in survey.ours and slurm_node.is_for_a_taken_node(survey.ours[node.name], context.now)


def _let_go(context: Context, survey: Survey, journal: Journal) -> None:
    if journal.name in survey.ours and not context.read_only:
        node = SlurmNode(context, journal.name)
        node.cancel_jobs(journal.job_user)
        node.unreserve()
        del survey.ours[journal.name]
    context.store.save(machine.let_go_by_others(journal, context.now, "somebody else has closed or opened it"))


def _hold_again(context: Context, journal: Journal, node: NodeState) -> None:
    """A slurmctld that is killed may come back with the reason from before the hold."""
    if slurm_node.has_our_drain(node, journal) and slurm_node.reason_as_given(node) != journal.reasons[-1]:
        text = journal.reasons[-1].partition(slurm_node.REASON_PREFIX)[2]
        if text.startswith("held: "):
            with contextlib.suppress(slurm_node.SomebodyElses):
                SlurmNode(context, node.name).drain(text)


def _release_again(context: Context, survey: Survey, journal: Journal, node: NodeState) -> None:
    """A slurmctld that is killed forgets its last few seconds, and with them that we had let the node go."""
    reservation = survey.ours.get(node.name)
    # A node that waits for its turn has only short reservations.
    kept = reservation and (journal.state != "waiting" or slurm_node.is_for_a_taken_node(reservation, context.now))
    # A reboot that somebody asks for drains the node too, perhaps under the old reason.
    if slurm_node.has_our_drain(node, journal) and not node.states & _TO_REBOOT:
        SlurmNode(context, node.name).undo_drain()
        context.store.save(context.store.journal(node.name))
        # For a moment after a resume Slurm shows any node as not responding, which is no reason to skip it.
        opened = context.slurm.node(node.name)
        survey.nodes[node.name] = replace(opened, states=opened.states - ({"NOT_RESPONDING"} - node.states))
    if kept:
        SlurmNode(context, node.name).unreserve()
        del survey.ours[node.name]
