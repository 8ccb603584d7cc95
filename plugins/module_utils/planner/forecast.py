"""When each node can expect its update, if the running jobs last to their limits and no later job delays it."""

from __future__ import annotations

from functools import partial
from typing import Sequence

from .budget import Budget, first_common_gap
from .draft import Draft
from .model import Node, Policy, Span
from .plan import plan


def forecast(nodes: Sequence[Node], policy: Policy, now: int) -> dict[str, Span | None]:
    """None for a node that misses the window, has a job with no known end, or is blocked for good."""
    draft = Draft(nodes, policy, now)
    # From here on the books hold updates, each for as long as it usually takes, in place of reservations.
    for node in nodes:
        draft.book(node, None)
    updates: dict[str, Span] = {}
    proven_at = dict.fromkeys(policy.proven_kinds, now)

    def expect(node: Node, start: int) -> None:
        span = updates[node.name] = Span(start, start + policy.usual_duration)
        proven_at.setdefault(node.kind, span.end)
        if node.standing != "held":
            draft.book(node, span)

    for node in draft.with_standing("taken"):
        expect(node, now)
    for ready, node in [] if policy.stopped else _soonest_first(draft):
        lanes = [(budget, _at_once(draft, node, budget)) for budget in draft.budgets[node.name]]
        start = first_common_gap(
            [] if node.standing == "held" else lanes,
            max(ready, proven_at.get(node.kind, now)),
            policy.usual_duration,
            partial(draft.schedule.next_start, node),
        )
        if start is not None:
            expect(node, start)
    return {node.name: updates.get(node.name) for node in draft.wanted}


def left_to_chance(nodes: Sequence[Node], policy: Policy, now: int) -> set[str]:
    """The nodes that get no slot in a window ahead. Jobs go on starting there, so they may never be empty in it."""
    if policy.window_end is None or (policy.window_start or 0) <= now or policy.site_reserved:
        return set()
    kept = {node.name: bool(node.reservation or node.closed) or node.standing != "in_service" for node in nodes}
    kept.update((action.node, action.verb != "release") for action in plan(nodes, policy, now).actions)
    return {name for name, is_kept in kept.items() if not is_kept}


def _soonest_first(draft: Draft) -> list[tuple[int, Node]]:
    starts = [
        (start, node)
        for node in draft.wanted
        if node.standing != "taken"
        and (ready := draft.schedule.ready_at(node)) is not None
        and (start := draft.schedule.next_start(node, ready)) is not None
    ]
    return sorted(starts, key=lambda entry: entry[0])


def _at_once(draft: Draft, node: Node, budget: Budget) -> int:
    """While nodes are being emptied by reservations, those keep their half of the budget."""
    by_reservation = draft.may_reserve(node) and not (node.empty and draft.schedule.is_open)
    return budget.usable - budget.usable // 2 if by_reservation else budget.usable
