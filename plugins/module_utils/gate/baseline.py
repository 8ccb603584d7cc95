"""What a check leaves for a later one, and how the node compares with it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Iterator

from ..catalog.gate import finding
from ..findings import Finding
from ..gpu.cdi import load_files
from ..gpu.judge_gpus import is_lost
from ..gpu.judge_links import LEAST_SPEED_SHARE
from ..gpu.reading import Reading
from ..gpu.smi import Gpu
from ..gpu.smi_settings import DEFAULT
from ..probe.nic import load_loopback
from ..probe.rates import Table
from . import baseline_setup

FORMAT = 1
_KEPT_OF_A_GPU: dict[str, Any] = {
    **dict.fromkeys(("uuid", "bus_id", "name", "compute_mode", "fabric_state"), str),
    **dict.fromkeys(("ecc", "ecc_pending", "mig", "mig_pending", "persistence", "remap_pending"), bool),
    **dict.fromkeys(("ecc_uncorrected_aggregate", "remapped_rows_uncorrectable"), int),
    **dict.fromkeys(("pcie_width_current", "nvlinks_active"), int),
    "mig_layout": list,
}
# Baselines of earlier releases lack these.
_ALSO_KEPT: dict[str, Any] = {
    "nvlink_slowest": (int, float),
    "cluster_uuid": str,
    "clique": int,
    "licence": str,
    "settings": dict,
}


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
    modules: list[str] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)
    daemons: dict[str, bool] = field(default_factory=dict)
    imex_channels: int = 0
    imex_channels_at_boot: bool = True
    cdi: dict[str, dict[str, Any]] = field(default_factory=dict)
    nic: dict[str, Any] = field(default_factory=dict)


def evidence_of(reading: Reading) -> Evidence:
    host, setup = reading.host, reading.setup
    return Evidence(
        gpus=[{name: getattr(gpu, name) for name in (*_KEPT_OF_A_GPU, *_ALSO_KEPT)} for gpu in reading.gpus],
        peermem=host.peermem,
        infiniband=host.infiniband,
        mounts=host.mounts,
        libraries=host.libraries,
        modules=setup.modules,
        parameters={name: setup.parameters[name] for name in setup.site_parameters},
        daemons=setup.daemons,
        imex_channels=setup.imex_channels,
        imex_channels_at_boot=setup.imex_channels_at_boot,
        cdi={path: asdict(file) for path, file in reading.cdi_files.items()},
    )


def load_baseline(result: dict[str, Any] | None) -> Evidence | None:
    if not result:
        return None
    try:
        evidence = Evidence(**result["evidence"])
        whole = _is_whole(evidence)
        load_files(evidence.cdi)
        load_loopback(evidence.nic)
        evidence.rates = {device: {k: float(v) for k, v in row.items()} for device, row in evidence.rates.items()}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BaselineError(f"baseline is not a result of gpu_check from this release ({error!r}).") from error
    if evidence.format != FORMAT or not whole:
        raise BaselineError(f"baseline has format {evidence.format} or is damaged; this release reads format {FORMAT}.")
    return evidence


def _is_whole(evidence: Evidence) -> bool:
    empty = asdict(Evidence(torch=evidence.torch))
    if not all(isinstance(getattr(evidence, name), type(value)) for name, value in empty.items()):
        return False
    texts = [*evidence.infiniband, *evidence.mounts, *evidence.faults, *evidence.modules]
    for gpu in evidence.gpus:
        kinds = {**_KEPT_OF_A_GPU, **{name: kind for name, kind in _ALSO_KEPT.items() if name in gpu}}
        if not all(name in gpu and isinstance(gpu[name], (kind, type(None))) for name, kind in kinds.items()):
            return False
        texts += [*gpu["mig_layout"], *(gpu.get("settings") or {}).values()]
    return all(isinstance(text, str) for text in texts)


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
    setup = reading.setup
    yield from baseline_setup.compare_modules(setup, baseline.modules, baseline.parameters)
    yield from baseline_setup.compare_daemons(setup, baseline.daemons)
    yield from baseline_setup.compare_channels(setup, baseline.imex_channels, baseline.imex_channels_at_boot)
    yield from baseline_setup.compare_cdi(reading.cdi_files, load_files(baseline.cdi))


def compare_gpus(gpus: list[Gpu], earlier: list[dict[str, Any]]) -> Iterator[Finding]:
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    for before in earlier:
        gpu = by_uuid.get(before["uuid"])
        if gpu is None and before["uuid"]:
            yield finding("gpu_disappeared", f"{before['uuid']} was here before, and is not now.", before["bus_id"])
        elif gpu and not is_lost(gpu):
            for code, message in (
                *_counters(gpu, before),
                *_links(gpu, before),
                *_modes(gpu, before),
                *_settings(gpu, before),
            ):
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


def _links(gpu: Gpu, before: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if (gpu.nvlinks_active or 0) < (before["nvlinks_active"] or 0) and bool(gpu.mig) == bool(before["mig"]):
        yield (
            "nvlink_down",
            f"{gpu.nvlinks_active or 'No'} NVLinks are up, where {before['nvlinks_active']} were before.",
        )
    speed = before.get("nvlink_slowest")
    if speed and gpu.nvlink_slowest and gpu.nvlink_slowest < LEAST_SPEED_SHARE * speed:
        yield "nvlink_slow", f"An NVLink runs at {gpu.nvlink_slowest:g} GB/s, and ran at {speed:g} before."
    if (gpu.pcie_width_current or 0) < (before["pcie_width_current"] or 0):
        now = f"x{gpu.pcie_width_current}" if gpu.pcie_width_current else "an unknown width"
        yield "pcie_narrowed", f"PCIe runs at {now}, and ran at x{before['pcie_width_current']} before."
    if before["fabric_state"] == "Completed" and gpu.fabric_state is None:
        yield "fabric_not_ready", "The GPU had joined an NVLink fabric before, and now reports none."
    cluster, clique = before.get("cluster_uuid"), before.get("clique")
    joined = before["fabric_state"] == gpu.fabric_state == "Completed"
    if cluster and joined and (cluster != gpu.cluster_uuid or clique not in (None, gpu.clique)):
        now = f"clique {gpu.clique} of cluster {gpu.cluster_uuid}" if gpu.cluster_uuid else "no cluster"
        yield "nvlink_domain_changed", f"The GPU is in {now}, and was in clique {clique} of cluster {cluster}."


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


def _settings(gpu: Gpu, before: dict[str, Any]) -> Iterator[tuple[str, str]]:
    # A vGPU's status is judged by itself. A passed-through GPU needs no licence once its driver shows none.
    lost = gpu.licence is None if gpu.is_vgpu else gpu.licence not in (None, "Licensed")
    if before.get("licence") == "Licensed" and lost:
        yield "vgpu_unlicensed", f"The GPU was licensed before, and its status is now {gpu.licence or 'not shown'}."
    for name, old in (before.get("settings") or {}).items():
        new = gpu.settings.get(name)
        if new is None or (old.endswith(DEFAULT) and new.endswith(DEFAULT)):
            continue  # the driver has dropped the field, or has changed its own default
        if new.replace(DEFAULT, "") != old.replace(DEFAULT, ""):
            yield "setting_changed", f"The {name} is {new}, and was {old}."
