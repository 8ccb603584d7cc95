"""What check.yml found, as a report of its own. Its nodes have the form of a rollout's, with one check."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import Journal
from .names import natural
from .nodes import describe_node
from .peers import compare_rates

FORMAT = 1
OUTCOMES = ("failed", "read_only", "passed")
_LOG_LIMIT = 4000


def build_check_report(visits: Sequence[Mapping[str, Any]], now: int) -> dict[str, Any]:
    """Each visit has the `host`, the `result` of its check, its `verdict`, and whether it is `simulated`."""
    redactor = Redactor()
    nodes = [_node(visit, now, redactor) for visit in sorted(visits, key=lambda visit: natural(visit["host"]))]
    return {
        "format": FORMAT,
        "generated": now,
        "simulated": any(node["simulated"] for node in nodes),
        "outcomes": {outcome: sum(node["outcome"] == outcome for node in nodes) for outcome in OUTCOMES},
        "rates": compare_rates(nodes),
        "nodes": nodes,
    }


def _node(visit: Mapping[str, Any], now: int, redactor: Redactor) -> dict[str, Any]:
    host, verdict, result = visit["host"], visit["verdict"], {**visit["result"], "at": now}
    gpus = (result.get("evidence") or {}).get("gpus", [])
    journal = Journal(
        host,
        host,
        "running",
        visit["simulated"],
        cause=verdict["cause"],
        action=verdict["action"],
        results={"check_before": result},
        model=", ".join(sorted({gpu["name"] for gpu in gpus if gpu.get("name")})),
        gpus=len(gpus),
    )
    outcome = verdict["outcome"].partition(" (")[0].replace(" ", "_")
    log = redactor.text(result.get("log") or "")[-_LOG_LIMIT:] if outcome == "failed" else ""
    return {**describe_node(journal, redactor), "outcome": outcome, "log": log}
