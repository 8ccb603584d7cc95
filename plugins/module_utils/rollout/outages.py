"""The GPU nodes that others have taken out of service since the rollout began, after their update or before it.

Slurm does not tell a health check from an administrator, so every drain counts that is not ours. It only informs.
"""

from __future__ import annotations

from typing import Any, Dict, Mapping

from ..slurm.client import SlurmError
from ..slurm.parse import NodeState
from . import slurm_node
from .context import Context
from .model import Journal, Rollout

Outages = Dict[str, Dict[str, Dict[str, Any]]]  # by side and by node: the `reason` of its first, and `at` what time
SIDES = ("updated", "not_updated")
_REASON_LENGTH = 200


def note(context: Context, rollout: Rollout, nodes: Mapping[str, NodeState]) -> None:
    """So that a node still counts once somebody has resumed it."""
    found = _with_the_present(context, rollout, nodes)
    if found != _stored(context, rollout):
        context.store.save_outages({"rollout": _identity(rollout), **found})


def summary(context: Context) -> dict[str, Any] | None:
    """For each side, how many `nodes` it has now, and those that were `taken_out` while on it."""
    rollout, journals = context.store.rollout(), context.store.journals()
    if not rollout.targets:
        return None
    try:
        nodes = {name: node for name, node in context.slurm.nodes().items() if node.gpus}
    except SlurmError:
        nodes = {}
    sides = [_side(rollout, name, journals.get(name)) for name in nodes or rollout.targets]
    return {
        side: {
            "nodes": sides.count(side),
            "taken_out": [
                {"name": name, **outage, "is_out": slurm_node.is_closed(nodes[name]) if name in nodes else None}
                for name, outage in sorted(found.items())
            ],
        }
        for side, found in _with_the_present(context, rollout, nodes).items()
    }


def _identity(rollout: Rollout) -> list[int]:
    return [rollout.number, rollout.started]


def _stored(context: Context, rollout: Rollout) -> Outages:
    stored = context.store.outages()
    return {side: stored.get(side, {}) if stored.get("rollout") == _identity(rollout) else {} for side in SIDES}


def _with_the_present(context: Context, rollout: Rollout, nodes: Mapping[str, NodeState]) -> Outages:
    found, journals = _stored(context, rollout), context.store.journals()
    for name, node in nodes.items():
        journal = journals.get(name)
        is_new = rollout.targets and (node.reason_at or 0) >= rollout.started
        side = node.gpus and is_new and _is_closed_by_others(node, journal) and _side(rollout, name, journal)
        if side:
            found[side].setdefault(name, {"reason": node.reason[:_REASON_LENGTH], "at": node.reason_at})
    return found


def _is_closed_by_others(node: NodeState, journal: Journal | None) -> bool:
    if not slurm_node.is_closed(node) or node.reason.startswith(slurm_node.REASON_PREFIX):
        return False
    # An adopted reason is one that we have put back.
    return not journal or (journal.standing not in ("taken", "held") and node.reason != journal.adopted_reason)


def _side(rollout: Rollout, name: str, journal: Journal | None) -> str | None:
    """None for a node that has some of the update, and that we have not resumed with it."""
    update = journal and journal.last_update
    if update and not (update.is_accepted or update.is_undone):
        return None
    return (
        "updated" if journal and name in rollout.targets and journal.has_had(rollout.targets[name]) else "not_updated"
    )
