"""Slurm's power saving. It switches off any idle node, drained or reserved, so ours go into SuspendExcNodes."""

from __future__ import annotations

import contextlib
from typing import Collection

from ..findings import Finding
from ..slurm.hostlist import expand
from ..slurm.parse import NodeState, names
from .context import Context
from .model import Rollout

_ASLEEP = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_NEVER = ("INFINITE", "NONE", "-1")


def is_asleep(node: NodeState) -> bool:
    return bool(node.states & _ASLEEP)


def exists(node: NodeState) -> bool:
    return "FUTURE" not in node.states and not ("CLOUD" in node.states and is_asleep(node))


def may_wake(context: Context, node: NodeState) -> bool:
    """Not one that is drained, since Slurm may drop the reason as it powers up."""
    return (
        context.settings.power_up
        and is_asleep(node)
        and exists(node)
        and node.states.isdisjoint(("DRAIN", "DOWN", "FAIL"))
    )


def obstacle(context: Context, node: NodeState) -> Finding | None:
    if not _may_be_switched_off(context, node) or _can_exclude(context) or node.name in _excluded(context):
        return None
    message = "Slurm's power saving could switch it off during its update, and this Slurm cannot be told not to"
    action = (
        "For the rollout, add DRAIN to SuspendExcStates in slurm.conf"
        if context.release >= (23, 2)
        else "For the rollout, name the nodes in SuspendExcNodes in slurm.conf, with no count after a colon"
    )
    return Finding("power_saving", "fail", message, f"{action}. Then run `scontrol reconfigure`, and run again.")


def keep_awake(context: Context, rollout: Rollout, nodes: Collection[NodeState]) -> None:
    """It is asked again and again, since `scontrol reconfigure` undoes it."""
    if context.read_only or not nodes or "SuspendProgram" not in context.config or not _can_exclude(context):
        return
    excluded = _excluded(context)
    missing = {node.name for node in nodes if node.name not in excluded and _may_be_switched_off(context, node)}
    if missing:
        rollout.kept_awake = sorted({*rollout.kept_awake, *missing})
        context.store.save_rollout(rollout)  # first, so that a run which is killed here leaves a trace
        context.slurm.keep_awake(missing)
        del context.config


def let_sleep(context: Context, rollout: Rollout, nodes: Collection[str]) -> None:
    """Only those that we kept awake."""
    ours = set(nodes) & set(rollout.kept_awake)
    if ours and not context.read_only:
        context.slurm.let_sleep(ours & _excluded(context) if _can_exclude(context) else ())
        del context.config
        rollout.kept_awake = sorted(set(rollout.kept_awake) - ours)
        context.store.save_rollout(rollout)


def wake(context: Context, nodes: Collection[NodeState]) -> None:
    """Slurm cannot wake a node until it has finished switching it off."""
    if not context.read_only:
        off = [node.name for node in nodes if "POWERED_DOWN" in node.states and "POWER_UP" not in node.states]
        context.slurm.power_up(off)


def _can_exclude(context: Context) -> bool:
    """With a count after a colon, Slurm allows no additions, and protects no node that is drained."""
    return context.release >= (23, 2) and ":" not in context.config.get("SuspendExcNodes", "")


def _excluded(context: Context) -> set[str]:
    listed = context.config.get("SuspendExcNodes", "")
    with contextlib.suppress(ValueError):
        return set() if ":" in listed else set(expand(listed))
    return set()


def _may_be_switched_off(context: Context, node: NodeState) -> bool:
    config = context.config
    if "SuspendProgram" not in config or "DRAIN" in config.get("SuspendExcStates", "").upper().split(","):
        return False
    if set(node.partitions) & set(names(config.get("SuspendExcParts", ""))):
        return False
    # Of a node's partitions, the one with the longest time decides.
    times = [context.partitions[name].suspend_time for name in node.partitions if name in context.partitions]
    decisive = [node.suspend_time] if node.suspend_time else list(filter(None, times))
    return not any(time in _NEVER for time in decisive or [config.get("SuspendTime", "NONE")])
