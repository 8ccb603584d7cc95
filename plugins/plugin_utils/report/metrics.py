"""The report in Prometheus's text format. What was not measured has no sample."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterator

from .build import has_begun
from .progress import STATUSES

METRICS = {
    "report_timestamp_seconds": "When this was written.",
    "run_finished": "0 while a run is under way, and after one that was interrupted.",
    "rollout_start_timestamp_seconds": "When the rollout began.",
    "rollout_stopped": "1 if the rollout has been stopped.",
    "rollout_status": "1 for the status that the rollout has, and 0 for the others.",
    "rollout_group_nodes": "GPU nodes by the headline figure that they count in.",
    "rollout_nodes": "Nodes by outcome.",
    "rollout_gpu_lost_seconds": "GPU time lost, by what the nodes were doing.",
    "slurm_answered": "0 if Slurm could not list its nodes, so that node_unselected may lack some.",
    "node_unselected": "1 for a GPU node of Slurm's that no run has selected.",
    "node_last_seen_timestamp_seconds": "When the driver in the label version was last seen on the node.",
    "node_eager": "1 if the node's jobs got CUDA_MODULE_LOADING=EAGER, when that was last seen.",
    "node_eager_seen_timestamp_seconds": "When that was.",
    "node_mitigated": "1 if the node was accepted under EAGER, and serves that way.",
    "node_expected_start_timestamp_seconds": "When the update of a waiting node should start.",
    "node_info": "A node's outcome, GPU model and driver versions.",
    "node_out_of_service": "1 while the rollout drains, updates or holds the node.",
    "node_gpu_lost_seconds": "GPU time lost on a node.",
    "node_findings": "Failures and warnings that a step reported.",
    "node_rate": "The rate of a node's slowest GPU, in the unit that the label rate names.",
    "node_rate_outlier": "1 if that rate is far below those of nodes with the same GPUs.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
Sample = tuple[str, dict[str, Any], float]


def render_metrics(report: dict[str, Any]) -> str:
    lines = {
        name: [f"# HELP gpufleet_{name} {text}", f"# TYPE gpufleet_{name} gauge"] for name, text in METRICS.items()
    }
    for name, labels, value in (*_of_the_rollout(report), *_of_nodes(report), *_last_seen(report), *_of_rates(report)):
        labels = {**labels, "simulated": "true" if labels["simulated"] else "false"}
        pairs = ",".join(f'{key}="{(text or "").translate(_ESCAPES)}"' for key, text in labels.items())
        lines[name].append(f"gpufleet_{name}{{{pairs}}} {value}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _of_the_rollout(report: dict[str, Any]) -> Iterator[Sample]:
    labels = {"simulated": report["simulated"]}
    yield "report_timestamp_seconds", labels, report["generated"]
    yield "run_finished", labels, int(report["finished"])
    if has_begun(report):
        yield "rollout_start_timestamp_seconds", labels, report["started"]
    yield "slurm_answered", labels, int(not report["slurm_error"])
    yield "rollout_stopped", labels, int(bool(report["stopped"]))
    for status in STATUSES:
        yield "rollout_status", {"status": status, **labels}, int(status == report["status"])
    for group, count in report["groups"].items():
        yield "rollout_group_nodes", {"group": group, **labels}, count
    for outcome, count in report["outcomes"].items():
        yield "rollout_nodes", {"outcome": outcome, **labels}, count
    for loss, seconds in report["gpu_seconds_lost"].items():
        yield "rollout_gpu_lost_seconds", {"while": loss, **labels}, seconds


def _of_nodes(report: dict[str, Any]) -> Iterator[Sample]:
    for node in report["nodes"]:
        labels = {"node": node["name"], "simulated": node["simulated"]}
        facts = {key: node[key] for key in ("outcome", "model", "from_version", "version", "last_seen_version")}
        yield "node_info", labels | facts, 1
        yield "node_out_of_service", labels, int(node["phase"] != "in_service")
        yield "node_mitigated", labels, int(node["mitigated"])
        if node["expected_start"]:
            yield "node_expected_start_timestamp_seconds", labels, node["expected_start"]
        yield "node_gpu_lost_seconds", labels, sum(node["gpu_seconds_lost"].values())
        findings = Counter((one["step"], one["code"], one["severity"]) for one in node["findings"])
        for (step, code, severity), count in findings.items():
            if severity != "info":
                yield "node_findings", {**labels, "step": step, "code": code, "severity": severity}, count


def _last_seen(report: dict[str, Any]) -> Iterator[Sample]:
    for node in (*report["nodes"], *report["other_nodes"]):
        labels = {"node": node["name"], "simulated": node.get("simulated", report["simulated"])}
        if not node.get("selected", True):
            yield "node_unselected", labels, 1
        if node["last_seen_version"] and node["last_seen_at"]:
            version = {"version": node["last_seen_version"]}
            yield "node_last_seen_timestamp_seconds", labels | version, node["last_seen_at"]
        if node["eager"]:
            yield "node_eager", labels, int(node["eager"] == "on")
            yield "node_eager_seen_timestamp_seconds", labels, node["eager_seen_at"]


def _of_rates(report: dict[str, Any]) -> Iterator[Sample]:
    for group in report["rates"]:
        for point in group["points"]:
            labels = {"node": point["node"], "check": point["check"], "rate": group["rate"]}
            labels["simulated"] = group["simulated"]
            yield "node_rate", labels, point["slowest"]
            if point["outlier"] is not None:
                yield "node_rate_outlier", labels, int(point["outlier"])
