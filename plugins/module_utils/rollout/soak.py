"""A canary serves real jobs for a while, and is looked at again, before the rest of its kind start."""

from __future__ import annotations

from typing import Any, Collection, Sequence

from . import slurm_node
from .context import Context
from .model import Journal, Rollout, Soak
from .results import Result, explain
from .survey import Survey

_MOST_TRIES = 3  # of a canary that cannot be reached


def prove(context: Context, rollout: Rollout, journal: Journal, devices: Sequence[str]) -> None:
    """The node is about to be accepted."""
    # An old driver that needs EAGER is no news. A new one has yet to be seen without it.
    proves_nothing = journal.is_in_doubt or (journal.under_eager and journal.purpose == "update")
    is_asked_for = journal.purpose == context.settings.purpose != "certify" and rollout.includes(journal)
    if proves_nothing or not is_asked_for or journal.kind in rollout.proven_kinds:
        return
    if context.settings.soak and journal.purpose == "update" and journal.needs_change:
        until = context.now + context.settings.soak
        check = journal.results["check_after"]
        accepted = {"boot_id": check["boot_id"], "evidence": check["evidence"]}
        soak = Soak(node=journal.name, since=context.now, until=until, accepted=accepted, devices=devices, tries=0)
        rollout.soaks.setdefault(journal.kind, soak)
    elif journal.kind not in rollout.soaks:
        rollout.proven_kinds.append(journal.kind)


def watch(context: Context, survey: Survey) -> None:
    """What Slurm shows can end a soak early, and never well."""
    for kind, soak in list(survey.rollout.soaks.items()):
        journal, node = survey.journals[soak["node"]], survey.nodes.get(soak["node"])
        if journal.standing in ("draining", "taken"):
            continue
        if node is None or journal.purpose == "rollback":
            del survey.rollout.soaks[kind]  # the next node of its kind is the canary
        elif slurm_node.is_closed(node):
            _fail(survey.rollout, kind, slurm_node.describe(node))
        elif (node.boot_time or 0) > soak["since"]:
            _fail(survey.rollout, kind, "it has rebooted")
        elif context.settings.soak:
            soak["until"] = soak["since"] + context.settings.soak


def to_read(context: Context, survey: Survey, waiting: Collection[str]) -> list[dict[str, Any]]:
    """The canaries whose time is up, and that some of the `waiting` nodes wait for."""
    kinds = {survey.journals[name].kind for name in waiting} & set(survey.rollout.soaks)
    due = {kind: survey.journals[survey.rollout.soaks[kind]["node"]] for kind in kinds if survey.is_soak_over(kind)}
    return [
        {
            "kind": kind,
            "host": journal.host,
            "version": journal.accepted_version,
            "gpus": journal.gpus,
            "devices": survey.rollout.soaks[kind]["devices"],
            "simulate": journal.simulated,
            "baseline": {"evidence": survey.rollout.soaks[kind]["accepted"]["evidence"]},
        }
        for kind, journal in sorted(due.items())
        if journal.standing == "in_service" and not context.read_only
    ]


def judge(context: Context, kind: str, reading: Result) -> dict[str, Any]:
    survey = Survey(context)
    watch(context, survey)
    rollout, soak = survey.rollout, survey.rollout.soaks.get(kind)
    if soak and survey.is_soak_over(kind):  # or another run has judged it
        node = survey.nodes[soak["node"]]
        soak["tries"] += 1
        if not reading["passed"]:
            if not reading.get("unreachable") or soak["tries"] >= _MOST_TRIES:
                _fail(rollout, kind, explain(reading)[0])
        elif reading.get("boot_id") != soak["accepted"]["boot_id"]:
            _fail(rollout, kind, "it has rebooted")
        elif slurm_node.is_off(node):
            _fail(rollout, kind, slurm_node.describe(node))
        else:
            del rollout.soaks[kind]
            rollout.proven_kinds.append(kind)
    context.store.save_rollout(rollout)
    survey.let_sleep()
    return {"passed": kind in rollout.proven_kinds}


def _fail(rollout: Rollout, kind: str, cause: str) -> None:
    """It may have jobs, so it is left as it is."""
    soak = rollout.soaks.pop(kind)
    rollout.stop("update", rollout.stopped or f"the canary {soak['node']} failed its soak: {cause}")
