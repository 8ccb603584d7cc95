"""The report as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from typing import Any, Callable, Iterable, TypeVar

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import PREVIOUS, RUNNING, Journal, Purpose
from . import audit, charts, overview, progress, verdicts
from .build import has_begun
from .changes import change_rows, shared_changes
from .comparison import RATES, compare_gpus, compare_node, device_label, merge_findings, rate_title
from .nodes import describe_node
from .templating import render

Key = TypeVar("Key")
Node = dict[str, Any]
# Those that need somebody come first. The signs say what the colours say.
SIGNS = {
    "held": "!",
    "failed": "!",
    "rolled_back": "\N{LEFTWARDS ARROW}",
    "refused": "\N{MULTIPLICATION SIGN}",
    "updating": "\N{HORIZONTAL ELLIPSIS}",
    "waiting": "",
    "skipped": "\N{EN DASH}",
    "read_only": "\N{EN DASH}",
    "mitigated": "E",
    "passed": "\N{CHECK MARK}",
    "updated": "\N{CHECK MARK}",
    "validated": "\N{CHECK MARK}",
    "current": "=",
    "not_selected": "",
}
_TARGETS = {PREVIOUS: "each node's previous driver", RUNNING: "the driver that each node runs"}


def render_page(report: dict[str, Any]) -> str:
    nodes = [*report["nodes"], *(_without_a_journal(other, report["purpose"]) for other in report["other_nodes"])]
    waiting = [node for node in report["nodes"] if node["outcome"] == "waiting"]
    changes = ((node["name"], node["other_changes"] + node["changes"]) for node in report["nodes"])
    audited = report["audit"]["nodes"] if report["audit"] else []
    return _render(
        "rollout.html.j2",
        report,
        nodes,
        lambda node: node["group"] in ("attention", "skipped"),
        has_begun=has_begun(report),
        status=progress.status_line(report, with_counts=False),
        groups=_names_by(nodes, lambda node: node["group"]),
        targets=sorted({_target(node) for node in report["nodes"]}),
        overview=overview.last_seen(nodes, report["generated"]),
        left_out=overview.left_out(report["other_nodes"], report["slurm_error"]),
        timeline=charts.lay_out_timeline(report["nodes"]),
        change_plots=[charts.lay_out_changes(verdict) for verdict in report["driver_verdicts"]],
        outage_sentence=verdicts.outage_sentence(report["outages"]),
        turns=sorted(_names_by(waiting, _turn).items(), key=lambda turn: turn[0] or float("inf")),
        expected_end=max((node["expected_end"] or 0 for node in waiting), default=0),
        changes={rows: names for rows, names in shared_changes(changes).items() if rows},
        audit_heading=audit.HEADING,
        audit_rows=_names_by(audited, audit.cells),
    )


def render_check_page(report: dict[str, Any]) -> str:
    return _render("check.html.j2", report, report["nodes"], lambda node: node["outcome"] != "passed")


def _render(
    template: str, report: dict[str, Any], nodes: list[Node], needs_help: Callable[[Node], bool], **values: Any
) -> str:
    script, outliers = render("page.js"), _outliers_by_node(report["rates"])
    listed = sorted(nodes, key=lambda node: (not needs_help(node), list(SIGNS).index(_look(node))))
    return render(
        template,
        report=report,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        nodes=nodes,
        listed=listed,
        signs=SIGNS,
        look=_look,
        looks=_names_by(nodes, _look),
        causes=_names_by(filter(needs_help, listed), lambda node: (node["outcome"], node["cause"], node["action"])),
        findings=_findings_by_code(nodes),
        plots=_plots_by_kind(report["rates"]),
        plot_size=(charts.PLOT_WIDTH, charts.PLOT_HEIGHT),
        bar_height=charts.BAR_HEIGHT,
        outliers=outliers,
        group_words=progress.GROUPS,
        search_words=lambda node: _search_words(node, node["name"] in outliers),
        target=_target,
        change_rows=change_rows,
        compare_gpus=compare_gpus,
        compare_node=compare_node,
        device_label=device_label,
        merge_findings=merge_findings,
        rate_title=rate_title,
        **values,
    )


def _without_a_journal(other: Node, purpose: Purpose) -> Node:
    """It gets a row too, so that every count has its nodes in the list."""
    blank = describe_node(Journal(other["name"], "", ""), Redactor())
    outcome, cause = ("waiting", "no run has finished its preflight") if other["selected"] else ("not_selected", "")
    return {**blank, **other, "outcome": outcome, "cause": cause, "group": progress.group_of_other(other, purpose)}


def _look(node: Node) -> str:
    """Its sign and colour in the map of the fleet."""
    return "mitigated" if node.get("group") == "mitigated" else str(node["outcome"])


def _target(node: Node) -> str:
    return _TARGETS.get(node["target"]) or str(node["version"] or node["target"])


def _turn(node: Node) -> int | None:
    return int(node["expected_start"] // 60 * 60) if node["expected_start"] else None


def _search_words(node: Node, is_slow: bool) -> str:
    """What is true of it now: neither the driver that it has left, nor a failure that was cured."""
    findings = [each for each in node["findings"] if not each["cured"]]
    words = [
        *(node[key] for key in ("name", "host", "model", "outcome", "cause", "last_seen_version")),
        node["outcome"].replace("_", " "),
        progress.GROUPS.get(node.get("group", "")),
        node.get("group") == "attention" and "needs",
        node["mitigated"] and "mitigated",
        (node["mitigated"] or node["eager"] == "on") and "eager",
        is_slow and "slow outlier",
        *(each["code"] for each in findings),
        *({"fail": "failed failure", "warn": "warning"}.get(each["severity"]) for each in findings),
    ]
    return " ".join(dict.fromkeys(str(word) for word in words if word))


def _names_by(nodes: Iterable[Node], key: Callable[[Node], Key]) -> dict[Key, list[str]]:
    names: dict[Key, list[str]] = {}
    for node in nodes:
        names.setdefault(key(node), []).append(node["name"])
    return names


def _findings_by_code(nodes: list[Node]) -> list[tuple[tuple[str, str, str], list[str]]]:
    found: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for node in nodes:
        for finding in node["findings"]:
            if finding["severity"] != "info":
                severity = "cured" if finding["cured"] else finding["severity"]
                found[severity, finding["code"], finding["step"]][node["name"]] = None
    rows = ((key, list(names)) for key, names in found.items())
    return sorted(rows, key=lambda row: (("fail", "warn", "cured").index(row[0][0]), -len(row[1])))


def _plots_by_kind(groups: list[dict[str, Any]]) -> dict[tuple[str, int, bool], list[charts.Plot]]:
    plots = defaultdict(list)
    order = {rate: number for number, rate in enumerate(RATES)}
    for group in sorted(groups, key=lambda group: order.get(group["rate"], len(order))):
        plots[group["model"], group["gpus"], group["simulated"]].append(charts.lay_out_plot(group))
    return plots


def _outliers_by_node(groups: list[dict[str, Any]]) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    outliers = defaultdict(list)
    for group in groups:
        for point in group["points"]:
            if point["outlier"]:
                outliers[point["node"]].append((group["rate"], point))
    return dict(outliers)
