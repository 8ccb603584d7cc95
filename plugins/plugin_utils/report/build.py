"""A rollout's stored state as the report's JSON, which docs/report.schema.json describes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, get_args

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import Outcome, Rollout, journal_from_record
from .evidence import read_evidence
from .nodes import describe_node
from .peers import compare_rates
from .timeline import LOSSES, gpu_seconds_lost, spans

FORMAT = 1


def build_report(folder: Path, state: dict[str, Any], finished: bool) -> dict[str, Any]:
    rollout, redactor = Rollout(**state["rollout"]), Redactor()
    journals = sorted(map(journal_from_record, state["journals"]), key=lambda one: _natural(one.name))
    nodes = []
    for journal in journals:
        node_spans = spans(journal, state["now"])
        node = describe_node(journal, redactor)
        node["spans"] = [vars(span) for span in node_spans]
        idle = rollout.idle_gpu_seconds.get(journal.name, 0)
        node["gpu_seconds_lost"] = gpu_seconds_lost(node_spans, journal.gpus, idle)
        node["evidence"] = read_evidence(folder, node)
        nodes.append(node)
    return {
        "format": FORMAT,
        "generated": state["now"],
        "started": rollout.started or state["now"],
        "finished": finished,
        "stopped": rollout.stopped and redactor.text(rollout.stopped),
        "simulated": any(node["simulated"] for node in nodes),
        "outcomes": {outcome: sum(node["outcome"] == outcome for node in nodes) for outcome in get_args(Outcome)},
        "gpu_seconds_lost": {loss: sum(node["gpu_seconds_lost"][loss] for node in nodes) for loss in LOSSES},
        "rates": compare_rates(nodes),
        "nodes": nodes,
    }


def _natural(name: str) -> str:
    """Sorts gpu2 before gpu10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)
