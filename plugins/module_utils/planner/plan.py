"""The planner: from the fleet's state, the budgets and the time to a list of actions."""

from __future__ import annotations

from typing import Sequence

from . import drains, reservations
from .draft import Draft
from .model import Node, Obstacle, Plan, Policy
from .takes import take_empty_nodes


def plan(nodes: Sequence[Node], policy: Policy, now: int) -> Plan:
    draft = Draft(nodes, policy, now)
    _give_back_excess(draft)
    if not draft.actions and not policy.stopped:
        reservations.repair_reservations(draft)
        drains.release_useless_drains(draft)
        take_empty_nodes(draft)
        drains.drain_more(draft)
        reservations.pull_forward(draft)
        reservations.reserve_more(draft)
    waiting = [node for node in draft.wanted if draft.standing[node.name] != "taken"]
    return Plan(draft.actions, {node.name: _obstacle(draft, node) for node in waiting})


def _give_back_excess(draft: Draft) -> None:
    """Release what a lowered budget no longer covers, and everything untouched once the rollout is stopped."""
    policy = draft.policy
    for node in drains.draining_latest_first(draft):
        if _is_stopped(policy, node) or any(budget.room < 0 for budget in draft.budgets[node.name]):
            draft.release(node)
    for node in draft.reserved_latest_first():
        if _is_stopped(policy, node) or len(draft.reservations) > policy.max_reserved or draft.overbooked(node):
            draft.release(node)


def _is_stopped(policy: Policy, node: Node) -> bool:
    return policy.stopped and not node.outlasts_a_stop


def _obstacle(draft: Draft, node: Node) -> Obstacle:
    if draft.policy.stopped:
        return "stopped"
    if draft.schedule.is_over:
        return "window_too_short"
    if draft.shut_out_by_held(node):
        return "held_budget"
    if not draft.schedule.is_open:
        return "window_not_open"
    if not node.empty:
        return "jobs"
    if not draft.schedule.may_start_now(node):
        return "foreign_reservation"
    return "canary" if draft.waits_for_canary(node) else "budget"
