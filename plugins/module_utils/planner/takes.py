"""Which empty nodes start their update now."""

from __future__ import annotations

from .draft import Draft
from .model import Action, Node
from .reservations import make_room
from .schedule import midpoint


def take_empty_nodes(draft: Draft) -> None:
    candidates = [
        node
        for node in draft.wanted
        if node.attended and node.empty and node.standing != "taken" and draft.schedule.may_start_now(node)
    ]
    takes: list[Action] = []
    for node in sorted(candidates, key=_turn):
        if len(takes) == draft.policy.most_takes:
            break
        if not draft.waits_for_canary(node) and _has_budget(draft, node):
            draft.set_standing(node, "taken")
            takes.append(Action("take", node.name))
    if takes:
        # The takes are already in the books, so the moves that precede them leave them room.
        make_room(draft)
        draft.actions += takes


def _turn(node: Node) -> tuple[bool, bool, bool, int]:
    """First the nodes that we keep idle. Last those that were unwell, which make poor canaries."""
    unwell = node.closed or node.standing == "held"
    return (
        unwell,
        node.standing != "draining",
        node.reservation is None,
        node.reservation.end if node.reservation else 0,
    )


def _has_budget(draft: Draft, node: Node) -> bool:
    if draft.standing[node.name] != "in_service":
        return True
    budgets = draft.budgets[node.name]
    if any(budget.room < 1 for budget in budgets):
        return False
    if _cannot_wait(draft, node):
        return True
    # Waiting for a running update to end costs less than undoing other nodes' reservations.
    own = draft.book(node, None)
    fits = all(not budget.standings["taken"] or budget.spare > 0 for budget in budgets)
    draft.book(node, own)
    return fits


def _cannot_wait(draft: Draft, node: Node) -> bool:
    """Whether a job may get the node first. In a window, though, the slots that were promised come first."""
    reservation = draft.reservations.get(node.name)
    if reservation:
        return draft.now > midpoint(reservation)
    return draft.policy.window_end is None and not node.closed
