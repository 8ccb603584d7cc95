"""What status.yml and audit.yml want to know beyond the stored state. It only reads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Sequence

from ..slurm.client import SlurmError
from . import outages, runs, verdicts
from .context import Context
from .select_nodes import find_in_slurm
from .settings import NodeSettings, pick
from .survey import Survey


def outlook(context: Context) -> dict[str, Any]:
    """Of the last run, whose purpose, budgets and window may have come from its command line."""
    last = runs.last_settings(context) if context.settings.purpose == "update" else {}
    context = replace(context, settings=replace(context.settings, **last))
    return {
        "runs": runs.unended(context),
        "purpose": context.settings.purpose,
        "forecast": _turns(context),
        "driver_verdicts": verdicts.on_the_driver(context),
        "outages": outages.summary(context),
    }


def _turns(context: Context) -> dict[str, dict[str, Any]]:
    rollout, purpose = context.store.rollout(), context.settings.purpose
    waiting = {
        name
        for name, each in context.store.journals().items()
        if (each.outcome, each.purpose) == ("waiting", purpose) and rollout.includes(each)
    }
    if not waiting or rollout.why_stopped(purpose):
        return {}
    try:
        return Survey(context).turns(waiting)
    except SlurmError:
        return {}


def locate(context: Context, nodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Slurm's name for each host, and the state of each of its GPU nodes."""
    gpu_nodes = [node for node in context.slurm.nodes().values() if node.gpus]
    return {
        "names": find_in_slurm([pick(NodeSettings, node) for node in nodes], gpu_nodes),
        "states": {node.name: "+".join(sorted(node.states)) for node in gpu_nodes},
    }
