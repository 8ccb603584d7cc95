"""What a check leaves for a later one, and how the node compares with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Iterator

from ..findings import Finding
from ..gpu.catalog import finding
from ..gpu.judge_gpus import is_lost
from ..gpu.reading import Reading
from ..gpu.smi import Gpu
from ..probe.rates import Table

FORMAT = 1
_KEPT_OF_A_GPU = (
    *("uuid", "bus_id", "name", "ecc", "ecc_pending", "mig", "mig_pending", "mig_layout", "persistence"),
    *("compute_mode", "ecc_uncorrected_aggregate", "remapped_rows_uncorrectable", "pcie_width_current"),
    *("remap_pending", "nvlinks_active", "fabric_state"),
)


class BaselineError(Exception):
    pass


@dataclass
class Evidence:
    """A part that could not be read stays empty, and is then not compared."""

    format: int = FORMAT
    gpus: list[dict[str, Any]] = field(default_factory=list)
    rates: Table = field(default_factory=dict)
    torch: str | None = None
    simulated: bool = False
    probe_finished: bool = False
    peermem: bool = False
    infiniband: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def evidence_of(reading: Reading) -> Evidence:
    host = reading.host
    gpus = [{name: getattr(gpu, name) for name in _KEPT_OF_A_GPU} for gpu in reading.gpus]
    return Evidence(
        gpus=gpus, peermem=host.peermem, infiniband=host.infiniband, mounts=host.mounts, libraries=host.libraries
    )


def load_baseline(result: dict[str, Any] | None) -> Evidence | None:
    if not result:
        return None
    try:
        evidence = Evidence(**result["evidence"])
        whole = all(name in gpu for gpu in evidence.gpus for name in _KEPT_OF_A_GPU)
        evidence.rates = {device: {k: float(v) for k, v in row.items()} for device, row in evidence.rates.items()}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BaselineError(f"baseline is not a result of gpu_check from this release ({error!r}).") from error
    if evidence.format != FORMAT or not whole:
        raise BaselineError(f"baseline has format {evidence.format} or is damaged; this release reads format {FORMAT}.")
    return evidence


def compare(reading: Reading, baseline: Evidence) -> Iterator[Finding]:
    if reading.capture:
        yield from compare_gpus(reading.gpus, baseline.gpus)
    host = reading.host
    if baseline.peermem and not host.peermem:
        yield finding("peermem_lost", "nvidia_peermem was loaded before the update, and is not now.")
    for port in sorted(set(baseline.infiniband) - set(host.infiniband)):
        yield finding("infiniband_lost", f"Port {port} was active before the update, and is not now.", subject=port)
    for mount in sorted(set(baseline.mounts) - set(host.mounts)):
        yield finding("mount_lost", f"{mount} was mounted before the update, and is not now.", subject=mount)
    for name in sorted(set(baseline.libraries) - set(host.libraries)):
        yield finding("library_lost", f"{name} was installed before the update, and is not now.", subject=name)


def compare_gpus(gpus: list[Gpu], earlier: list[dict[str, Any]]) -> Iterator[Finding]:
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    for before in earlier:
        gpu = by_uuid.get(before["uuid"])
        if gpu is None and before["uuid"]:
            yield finding("gpu_disappeared", f"{before['uuid']} was here before, and is not now.", before["bus_id"])
        elif gpu and not is_lost(gpu):
            for code, message in (*_counters(gpu, before), *_modes(gpu, before)):
                yield finding(code, message, gpu.bus_id)


def _counters(gpu: Gpu, before: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, what in (
        ("ecc_uncorrected_aggregate", "Lifetime uncorrected ECC errors"),
        ("remapped_rows_uncorrectable", "Rows remapped for uncorrected errors"),
    ):
        old, new = before[name], getattr(gpu, name)
        settling = name == "remapped_rows_uncorrectable" and before["remap_pending"]  # the reboot has remapped it
        if old is not None and new is not None and new > old and not settling:
            yield "ecc_rose", f"{what} rose from {old} to {new}."
    if before["ecc_uncorrected_aggregate"] is not None and gpu.ecc_uncorrected_aggregate is None and gpu.ecc:
        yield "gpu_unreadable", "The lifetime ECC counter could be read before, and cannot now."
    if (gpu.nvlinks_active or 0) < (before["nvlinks_active"] or 0) and bool(gpu.mig) == bool(before["mig"]):
        yield (
            "nvlink_down",
            f"{gpu.nvlinks_active or 'No'} NVLinks are up, where {before['nvlinks_active']} were before.",
        )
    if (gpu.pcie_width_current or 0) < (before["pcie_width_current"] or 0):
        now = f"x{gpu.pcie_width_current}" if gpu.pcie_width_current else "an unknown width"
        yield "pcie_narrowed", f"PCIe runs at {now}, and ran at x{before['pcie_width_current']} before."
    if before["fabric_state"] == "Completed" and gpu.fabric_state is None:
        yield "fabric_not_ready", "The GPU had joined an NVLink fabric before, and now reports none."


def _modes(gpu: Gpu, before: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, code in (("ecc", "ecc_mode_changed"), ("mig", "mig_changed")):
        now = bool(getattr(gpu, name))
        if before[name] not in (None, now):
            intended = before[f"{name}_pending"] == now  # somebody had asked for it, and the reboot applied it
            yield "mode_changed" if intended else code, f"{name.upper()} has been turned {'on' if now else 'off'}."
    if gpu.mig and before["mig_layout"] and sorted(gpu.mig_layout) != sorted(before["mig_layout"]):
        yield "mig_changed", f"The MIG slices are {gpu.mig_layout}, and were {before['mig_layout']}."
    if before["persistence"] and not gpu.persistence:
        yield "mode_changed", "Persistence mode was on, and is now off."
    if before["compute_mode"] not in (None, gpu.compute_mode):
        yield "mode_changed", f"The compute mode is {gpu.compute_mode}, and was {before['compute_mode']}."
