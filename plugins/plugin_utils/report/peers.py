"""Each node's rates beside those of nodes that have the same GPUs, by the rule that the verdict on a node uses."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ...module_utils.peers.estimates import norm_of


def compare_rates(nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A node counts by its slowest GPU, which paces a job, and which makes up for slots that differ by design."""
    points: dict[tuple[str, int, bool, str], list[dict[str, Any]]] = defaultdict(list)
    for node in nodes:
        for check in node["checks"]:
            for rate, by_device in _by_rate(node["checks"][check]["rates"]).items():
                slowest = min(by_device, key=by_device.__getitem__)
                point = {"node": node["name"], "check": check, "device": slowest, "slowest": by_device[slowest]}
                point["fastest"] = max(by_device.values())
                points[node["model"], node["gpus"], node["simulated"], rate].append(point)
    return [
        {"model": model, "gpus": gpus, "simulated": simulated, "rate": rate, **_judge(found)}
        for (model, gpus, simulated, rate), found in sorted(points.items())
    ]


def _by_rate(table: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    by_rate: dict[str, dict[str, float]] = defaultdict(dict)
    if not any(device.startswith("MIG-") for device in table):  # a slice is slower by design
        for device, rates in table.items():
            for rate, value in rates.items():
                by_rate[rate][device] = value
    return by_rate


def _judge(points: list[dict[str, Any]]) -> dict[str, Any]:
    """Before and after are judged apart, so that a faster driver does not make outliers of the nodes yet to get it."""
    norms = {check: norm_of([p["slowest"] for p in points if p["check"] == check]) for check in ("before", "after")}
    for point in points:
        norm = norms["after" if point["check"] == "after" else "before"]
        point["share"] = round(point["slowest"] / norm.median, 4) if norm else None
        point["outlier"] = point["slowest"] < norm.floor if norm else None
    return {"norms": {check: norm and norm._asdict() for check, norm in norms.items()}, "points": points}
