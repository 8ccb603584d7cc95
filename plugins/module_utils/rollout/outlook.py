"""What status.yml and audit.yml want to know beyond the stored state. It only reads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Sequence

from ..planner.forecast import forecast, left_to_chance
from ..slurm.client import SlurmError
from . import runs
from .context import Context
from .select_nodes import find_in_slurm
from .settings import NodeSettings, pick
from .survey import Survey


def outlook(context: Context) -> dict[str, Any]:
    return {"runs": runs.unended(context), "forecast": _turns(context)}


def _turns(context: Context) -> dict[str, dict[str, Any]]:
    """By node. The budgets and the window are the last run's, which may have had them from its command line."""
    rollout, journals = context.store.rollout(), context.store.journals()
    waiting = {name for name, each in journals.items() if each.outcome == "waiting" and rollout.includes(each)}
    if not waiting or rollout.stopped:
        return {}
    try:
        survey = Survey(replace(context, settings=replace(context.settings, **runs.last_settings(context))))
    except SlurmError:
        return {}
    fleet = survey.planner_nodes(waiting, waiting)
    unsure = left_to_chance(fleet, survey.policy(), context.now)
    expected = forecast([node for node in fleet if node.name not in unsure], survey.policy(), context.now)
    return {
        node.name: {"free_at": node.free_at, "expected": expected.get(node.name), "has_no_slot": node.name in unsure}
        for node in fleet
        if node.name in waiting
    }


def locate(context: Context, nodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Slurm's name for each host, and the state of each of its GPU nodes."""
    gpu_nodes = [node for node in context.slurm.nodes().values() if node.gpus]
    return {
        "names": find_in_slurm([pick(NodeSettings, node) for node in nodes], gpu_nodes),
        "states": {node.name: "+".join(sorted(node.states)) for node in gpu_nodes},
    }
