"""Reduce a check's result to what nodes are compared by. A node gives one value each, as its GPUs share their noise."""

from __future__ import annotations

import hashlib
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple

from ..text import printable

NVLINKS, NVLINK_SPEED, PCIE_LANES, PORTS = "nvlinks", "nvlink_speed", "pcie_lanes", "ports"
_OF_THE_GPUS = {NVLINKS: "nvlinks_active", NVLINK_SPEED: "nvlink_slowest", PCIE_LANES: "pcie_width_current"}


class Rate(NamedTuple):
    mean: float  # geometric, over the devices: what a driver changes
    slowest: float  # what paces a job
    device: str  # the slowest
    gpu: str | None  # its bus id
    devices: int


class Link(NamedTuple):
    value: float
    gpu: str | None  # the one that has less than the others


@dataclass(frozen=True)
class Sample:
    hardware: str  # names the record that the node belongs in
    slots: str  # a digest of where its GPUs sit, which tells apart servers that have the same GPUs
    software: str  # what a maintenance can change
    torch: str | None
    is_eager: bool
    simulated: bool
    probed: int  # GPUs
    rates: Mapping[str, Rate]  # none unless the probe finished, if only under EAGER
    links: Mapping[str, Link]  # what could not be read is left out

    @property
    def runs(self) -> str:
        return f"{self.software} under EAGER" if self.is_eager else self.software


def sample_of(check: Mapping[str, Any], besides: Mapping[str, str | None] | None = None) -> Sample:
    """`check` is a result of gpu_check. `besides` has what else the maintenance changes, as it was at that check."""
    evidence = check.get("evidence") or {}
    gpus, simulated = evidence.get("gpus", []), bool(evidence.get("simulated"))
    # Where only EAGER works, the probe has measured that way.
    needs_eager = any(found["code"] == "cause_lazy_loading" for found in check.get("findings", ()))
    table = evidence.get("rates", {}) if evidence.get("probe_finished") or needs_eager else {}
    buses = {gpu["uuid"]: gpu["bus_id"] for gpu in gpus}
    versions = [("driver", check.get("driver_version")), *sorted((besides or {}).items())]
    return Sample(
        hardware=_hardware(gpus) + (", simulated" if simulated else ""),
        slots=hashlib.sha256(" ".join(sorted(str(gpu["bus_id"]) for gpu in gpus)).encode()).hexdigest()[:12],
        software=", ".join(f"{name} {version or 'unknown'}" for name, version in versions),
        torch=evidence.get("torch"),
        is_eager=check.get("loading_mode") == "EAGER" or (needs_eager and not buses.keys().isdisjoint(table)),
        simulated=simulated,
        probed=len(buses.keys() & table.keys()),
        rates=_rates(table, buses),
        links=_links(gpus, evidence.get("infiniband")),
    )


def title(rate: str) -> str:
    """all_reduce_gb_s is the all-reduce."""
    return as_a_name(re.sub(r"_[a-z]+_s$", "", rate).replace("_", "-"))


def as_a_name(text: str) -> str:
    return printable(text[:200])


def _hardware(gpus: list[dict[str, Any]]) -> str:
    """MIG and ECC change a GPU's rates by design."""
    models = Counter(
        f"{gpu['name']}"
        + (f" in slices {sorted(gpu['mig_layout'])}" if gpu["mig"] else "")
        + (" without ECC" if gpu["ecc"] is False else "")
        for gpu in gpus
    )
    return ", ".join(f"{count} x {model}" for model, count in sorted(models.items())) or "no GPU"


def _rates(table: Mapping[str, Mapping[str, float]], buses: Mapping[str, str]) -> dict[str, Rate]:
    by_rate: dict[str, list[tuple[float, str]]] = {}
    for device, row in table.items():
        for name, value in row.items():
            if 0 < value < math.inf:
                by_rate.setdefault(name, []).append((value, device))
    rates = {}
    for name, found in by_rate.items():
        slowest, device = min(found)
        mean = math.exp(sum([math.log(each[0]) for each in found]) / len(found))
        rates[name] = Rate(mean, slowest, device, buses.get(device), len(found))
    return rates


def _links(gpus: list[dict[str, Any]], ports: list[str] | None) -> dict[str, Link]:
    """Totals, since a server's slots may differ by design."""
    links = {} if ports is None else {PORTS: Link(len(ports), None)}
    for name, key in _OF_THE_GPUS.items():
        values: list[Any] = [gpu.get(key) for gpu in gpus]
        if values and None not in values:
            least = min(values)
            odd_one = gpus[values.index(least)]["bus_id"] if values.count(least) == 1 else None
            links[name] = Link(least if name == NVLINK_SPEED else sum(values), odd_one)
    return links
