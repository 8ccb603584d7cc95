"""A run's results for set_stats. AWX keeps them in its database, so their size is limited whatever the fleet's."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Mapping, Sequence, get_args

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import Outcome
from ...module_utils.text import printable
from .nodes import other_nodes

FORMAT = 1
MOST_NODES = 1000
MOST_EXPLAINED = 100
LONGEST_TEXT = 300  # characters
_MOST_WARNINGS = 10
_WORST_FIRST = ("held", "updating", "rolled_back", "refused", "skipped", "waiting")
_OF_THE_REPORT = ("last_seen_version", "last_seen_at", "eager", "mitigated")


def stats(
    state: dict[str, Any],
    nodes: Sequence[dict[str, Any]],
    described: Mapping[str, dict[str, Any]],
    check_mode: bool,
    trouble: str,
) -> dict[str, Any]:
    """`nodes` are as in the closing table. `described` has the report's entries, by name."""
    redactor, counts = Redactor(), Counter(node["outcome"] for node in nodes)

    def text(value: str | None) -> str | None:
        # AWX hands these to a workflow's next job as variables, where a node's words must not be a template.
        shown = printable(redactor.text(value or "")[:LONGEST_TEXT])
        return value and re.sub(r"\{(?=[{%#])", "(", shown)

    def entry(node: dict[str, Any], explained: bool) -> dict[str, Any]:
        known = described.get(node["name"], {})
        values = {key: node[key] for key in ("name", "host", "outcome", "from_version", "version")}
        values |= {key: known.get(key) for key in _OF_THE_REPORT}
        values |= {key: node[key] if explained or not node[key] else None for key in ("cause", "action")}
        codes = sorted({each["code"] for each in known.get("findings", ()) if each["severity"] == "warn"})
        safe = {key: text(value) if isinstance(value, str) else value for key, value in values.items()}
        return {**safe, "warnings": [text(code) for code in codes[:_MOST_WARNINGS]]}

    order = {outcome: place for place, outcome in enumerate(_WORST_FIRST)}
    listed = sorted(nodes, key=lambda node: order.get(node["outcome"], len(order)))[:MOST_NODES]
    unselected = sum(not node["selected"] for node in other_nodes(state))
    return {
        "format": FORMAT,
        "generated": state["now"],
        "check_mode": bool(check_mode),
        "simulated": any(node["simulated"] for node in nodes),
        "stopped": text(state["rollout"]["stopped"]),
        "trouble": text(trouble),
        "outcomes": {outcome: counts[outcome] for outcome in get_args(Outcome)},
        "unselected": None if state["slurm_error"] else unselected,
        "nodes": [entry(node, place < MOST_EXPLAINED) for place, node in enumerate(listed)],
        "nodes_left_out": len(nodes) - len(listed),
    }
