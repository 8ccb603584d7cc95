"""The report as one self-contained HTML page."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter, defaultdict
from typing import Any

from ...module_utils.probe.rates import NODE
from . import charts, overview
from .build import has_begun
from .comparison import RATES, compare_gpus, merge_findings, rate_title
from .templating import render

TROUBLE = ("held", "rolled_back", "refused")
# Those that need somebody come first. The signs say what the colours say.
SIGNS = {
    "held": "!",
    "rolled_back": "\N{LEFTWARDS ARROW}",
    "refused": "\N{MULTIPLICATION SIGN}",
    "updating": "\N{HORIZONTAL ELLIPSIS}",
    "waiting": "",
    "skipped": "\N{EN DASH}",
    "updated": "\N{CHECK MARK}",
    "validated": "\N{CHECK MARK}",
    "current": "=",
}


def render_page(report: dict[str, Any]) -> str:
    nodes = report["nodes"]
    script = render("page.js")
    return render(
        "page.html.j2",
        report=report,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        has_begun=has_begun(report),
        overview=overview.last_seen([*nodes, *report["other_nodes"]], report["generated"]),
        left_out=overview.left_out(report["other_nodes"], report["slurm_error"]),
        signs=SIGNS,
        listed=sorted(nodes, key=lambda node: list(SIGNS).index(node["outcome"])),
        targets=Counter(node["version"] or node["target"] for node in nodes),
        causes=_causes(nodes),
        findings=_findings_by_code(nodes),
        timeline=charts.lay_out_timeline(nodes),
        plots=_plots_by_kind(report["rates"]),
        plot_size=(charts.PLOT_WIDTH, charts.PLOT_HEIGHT),
        outliers=_outliers_by_node(report["rates"]),
        whole_node=NODE,
        compare_gpus=compare_gpus,
        merge_findings=merge_findings,
        rate_title=rate_title,
    )


def _causes(nodes: list[dict[str, Any]]) -> dict[tuple[str, str, str], list[str]]:
    """Nodes in trouble, with those that share a cause together."""
    causes = defaultdict(list)
    for outcome in TROUBLE:
        for node in nodes:
            if node["outcome"] == outcome:
                causes[outcome, node["cause"], node["action"]].append(node["name"])
    return causes


def _findings_by_code(nodes: list[dict[str, Any]]) -> list[tuple[tuple[str, str, str], list[str]]]:
    found: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for node in nodes:
        for finding in node["findings"]:
            if finding["severity"] != "info":
                found[finding["severity"], finding["code"], finding["step"]][node["name"]] = None
    return sorted(((key, list(names)) for key, names in found.items()), key=lambda row: (row[0][0], -len(row[1])))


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
