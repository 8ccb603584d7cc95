"""Judge each GPU's counters and flags, and each GPU beside its neighbours."""

from __future__ import annotations

from typing import Iterator

from ..catalog.reading import finding
from ..findings import Finding
from .judge_links import judge_links
from .smi import Gpu

_HEALTHY_FABRIC = ("Healthy", "Full", "False", "None")


def is_lost(gpu: Gpu) -> bool:
    return any("lost" in value.lower() for value in gpu.unreadable.values())


def judge_gpus(gpus: list[Gpu], has_switches: bool, nvlink_on: bool = True) -> Iterator[Finding]:
    for gpu in gpus:
        if is_lost(gpu):
            yield finding("gpu_lost", "nvidia-smi says that the GPU is lost.", gpu.bus_id)
            continue
        links = judge_links(gpu, gpus, has_switches, nvlink_on)
        for code, message in (*_memory(gpu), *_state(gpu), *_fabric(gpu), *links):
            yield finding(code, message, gpu.bus_id)
    unmeasured = [gpu.bus_id for gpu in gpus if gpu.ecc_uncorrected_volatile is None and not gpu.ecc]
    if unmeasured:
        yield finding("not_measured", f"ECC was not measured: there is no counter on {', '.join(unmeasured)}.")


def _memory(gpu: Gpu) -> Iterator[tuple[str, str]]:
    volatile = gpu.ecc_uncorrected_volatile
    if volatile is None and gpu.ecc and not gpu.unreadable:
        yield "ecc_unknown", "ECC is on, and the GPU shows no count of errors since the driver was loaded."
        volatile = gpu.mig_ecc_uncorrected
    if volatile:
        yield "ecc_uncorrected", f"{volatile} uncorrected ECC errors since the driver was loaded."
    elif gpu.ecc_uncorrected_aggregate:
        yield "ecc_history", f"{gpu.ecc_uncorrected_aggregate} uncorrected ECC errors in the GPU's lifetime."
    if gpu.remap_pending:
        yield "remap_pending", "A faulty memory row is still in use, waiting to be remapped."
    if gpu.remap_failure:
        yield "remap_failed", "A faulty memory row could not be remapped."
    if gpu.retired_pages_pending:
        yield "retirement_pending", "A faulty memory page is still in use, waiting to be retired."
    if gpu.repairs_pending:
        yield "repair_pending", f"The GPU reports {' and '.join(gpu.repairs_pending)}."
    if gpu.sram_threshold_exceeded:
        yield "memory_worn_out", "Uncorrected SRAM errors have passed NVIDIA's threshold."
    if gpu.unrepairable_memory:
        yield "memory_worn_out", "The GPU reports memory that cannot be repaired."


def _state(gpu: Gpu) -> Iterator[tuple[str, str]]:
    if gpu.unreadable:
        fields = "; ".join(f"{path} is {value!r}" for path, value in list(gpu.unreadable.items())[:4])
        yield "gpu_unreadable", f"nvidia-smi gave no value where the verdict needs one: {fields}."
    if gpu.recovery_actions:
        yield "reset_required", f"The driver asks for recovery: {', '.join(gpu.recovery_actions)}."
    if gpu.slowdowns:
        yield "hardware_slowdown", f"The hardware is holding the clocks down: {', '.join(gpu.slowdowns)}."
    if gpu.compute_mode == "Prohibited":
        yield "compute_prohibited", "The compute mode is Prohibited, so no job can use the GPU."
    if gpu.is_vgpu and gpu.licence not in (None, "Licensed"):
        yield (
            "vgpu_unlicensed",
            f"The licence's status is {gpu.licence!r}, so the vGPU is slowed down, or soon will be.",
        )
    if gpu.mig and not gpu.mig_layout:
        yield "mig_empty", "MIG is on and the GPU has no slices, so no job can use it."
    for name, now, pending in (("ECC", gpu.ecc, gpu.ecc_pending), ("MIG", gpu.mig, gpu.mig_pending)):
        if pending is not None and pending != now:
            yield "mode_change_pending", f"{name} will be turned {'on' if pending else 'off'} at the next reboot."


def _fabric(gpu: Gpu) -> Iterator[tuple[str, str]]:
    if gpu.fabric_state and gpu.fabric_state != "Completed":
        yield "fabric_not_ready", f"The NVLink fabric's state is {gpu.fabric_state!r}."
        return
    ills = [f"{name} is {value!r}" for name, value in gpu.fabric_health.items() if value not in _HEALTHY_FABRIC]
    if gpu.fabric_state and gpu.fabric_status not in ("Success", "NVML_SUCCESS"):
        ills.insert(0, f"status is {gpu.fabric_status!r}")
    if ills:
        yield "fabric_unhealthy", f"The NVLink fabric's {', '.join(ills)}."
