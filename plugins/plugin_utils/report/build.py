"""A rollout's stored state as the report's JSON, which docs/report.schema.json describes."""

from __future__ import annotations

from pathlib import Path
from typing import Any, get_args

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import Outcome, Rollout, journal_from_record
from .audit import read_audit
from .evidence import read_evidence
from .names import natural
from .nodes import describe_nodes, other_nodes
from .peers import compare_rates
from .progress import GROUPS, group_of_other, status_of
from .timeline import LOSSES, gpu_seconds_lost, spans
from .verdicts import of_the_fleet

FORMAT = 1


def build_report(folder: Path, state: dict[str, Any], finished: bool) -> dict[str, Any]:
    rollout, redactor = Rollout(**state["rollout"]), Redactor()
    journals = sorted(map(journal_from_record, state["journals"]), key=lambda one: natural(one.name))
    nodes = describe_nodes(state, journals, redactor)
    for journal, node in zip(journals, nodes):
        node_spans = spans(journal, state["now"])
        node["spans"] = [vars(span) for span in node_spans]
        idle = rollout.idle_gpu_seconds.get(journal.name, 0)
        node["gpu_seconds_lost"] = gpu_seconds_lost(node_spans, journal.gpus, idle)
        node["evidence"] = read_evidence(folder, node)
    # A new target restarts the rollout's clock, while other nodes keep their events.
    moments = (event["at"] for journal in journals for event in journal.events)
    return {
        "format": FORMAT,
        "generated": state["now"],
        "started": min([rollout.started or state["now"], *moments]),
        "finished": finished,
        **standing(state, nodes, finished),
        "simulated": any(node["simulated"] for node in nodes),
        "outcomes": {outcome: sum(node["outcome"] == outcome for node in nodes) for outcome in get_args(Outcome)},
        "gpu_seconds_lost": {loss: sum(node["gpu_seconds_lost"][loss] for node in nodes) for loss in LOSSES},
        "rates": compare_rates(nodes),
        **of_the_fleet(state, redactor),
        "nodes": nodes,
        "other_nodes": other_nodes(state),
        "slurm_error": state.get("slurm_error") and redactor.text(state["slurm_error"]),
        "audit": read_audit(folder),
    }


def standing(state: dict[str, Any], nodes: list[dict[str, Any]], finished: bool) -> dict[str, Any]:
    rollout, purpose = Rollout(**state["rollout"]), state.get("purpose", "update")
    each = [*(node["group"] for node in nodes), *(group_of_other(node, purpose) for node in other_nodes(state))]
    groups, stopped = {group: each.count(group) for group in GROUPS}, rollout.why_stopped(purpose) or rollout.stopped
    return {
        "purpose": purpose,
        "status": status_of(groups, bool(rollout.why_stopped(purpose)), finished, state.get("interrupted", False)),
        "stopped": stopped and Redactor().text(stopped),
        "groups": groups,
    }


def has_begun(report: dict[str, Any]) -> bool:
    """status.yml writes a report before the first run too."""
    return bool(report["nodes"]) or any(node["selected"] for node in report["other_nodes"])
