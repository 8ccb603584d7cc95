"""Decide which of a node's GPUs are for jobs, and which the probe runs on."""

from __future__ import annotations

from typing import Collection, Iterator

from ..catalog.probe import finding
from ..findings import Finding
from ..gpu.smi import Gpu

DISPLAY_MIB = 8192


def is_display_adapter(gpu: Gpu, gpus: list[Gpu]) -> bool:
    """A small card beside far larger ones, as in a DGX Station."""
    largest = max(other.memory_mib or 0 for other in gpus)
    is_small = gpu.memory_mib is not None and gpu.memory_mib <= min(DISPLAY_MIB, largest / 4)
    return is_small or "DGX Display" in (gpu.name or "")


def gpus_for_jobs(gpus: list[Gpu], offered: Collection[int], named: Collection[str]) -> list[Gpu]:
    """`offered` has the minor numbers that Slurm gives to jobs, if it was asked and could say."""
    if offered and all(gpu.minor is not None for gpu in gpus):
        return [gpu for gpu in gpus if gpu.minor in offered]
    return [gpu for gpu in gpus if gpu.bus_id in named or not is_display_adapter(gpu, gpus)]


def gpus_to_probe(gpus: list[Gpu], offered: Collection[int], named: Collection[str]) -> list[Gpu]:
    return [gpu for gpu in gpus if gpu.bus_id in named] if named else gpus_for_jobs(gpus, offered, named)


def judge_names(named: Collection[str], present: Collection[str]) -> Iterator[Finding]:
    for address in named:
        if address not in present:
            yield finding("device_unknown", f"The site names this GPU, and the node has {', '.join(present)}.", address)
