"""Judge one reading of the node, and say why when nvidia-smi fails."""

from __future__ import annotations

import re
from typing import Iterator

from .. import process
from ..catalog.reading import finding
from ..findings import Finding
from . import smi
from .host import Host
from .judge_bus import judge_bus, refused_only_displays
from .judge_gpus import judge_gpus
from .judge_links import is_on_switch
from .judge_log import judge_log
from .reading import NVLINK, PLAIN, Reading

_EXIT_CODES = {4: "gpus_hidden", 8: "power_cable", 14: "inforom_corrupt", 15: "gpu_lost", 18: "driver_mismatch"}
_COMPLAINTS = {
    "version mismatch": "driver_mismatch",
    "Unable to determine the device handle": "gpu_lost",
    "GPU is lost": "gpu_lost",
    "Insufficient Permissions": "gpus_hidden",
}
_WARNINGS = {
    "inforom_corrupt": re.compile(r"inforom.*corrupt|corrupt.*inforom", re.IGNORECASE),
    "power_cable": re.compile(r"power (cable|connector)", re.IGNORECASE),
    "gpu_lost": re.compile(r"GPU is lost|Unable to determine the device handle|fallen off the bus"),
    "nvidia_smi_warning": re.compile(r"^WARNING\b"),
}
_NOT_LOADED = 9
_NOT_OFFERED = (2, 3)


def judge_reading(reading: Reading, gpus_optional: bool = False) -> list[Finding]:
    """With `gpus_optional`, as in simulation, a missing nvidia-smi or kernel log is only not measured."""
    found: list[Finding] = []
    if gpus_optional and not reading.smi_found:
        found.append(finding("not_measured", "The GPUs were not measured: there is no nvidia-smi."))
    else:
        found += [*_versions(reading.host), *_smi(reading), *_side_queries(reading), *_count(reading)]
        found += [*judge_bus(reading), *_fabric_manager(reading), *_imex(reading), *_cdi(reading)]
    nvlink_on = reading.setup.parameters.get("nvidia.NvLinkDisable", "0") == "0"
    found += judge_gpus(reading.gpus, reading.host.has_switches, nvlink_on)
    found += _log(reading, gpus_optional)
    return found


def _versions(host: Host) -> Iterator[Finding]:
    if not host.loaded:
        return
    libraries = set(host.libraries.values())
    if libraries <= {host.loaded} and host.loaded in host.on_disk:
        return
    seen = ", ".join(f"{name} is {version}" for name, version in host.libraries.items())
    seen = f"The loaded module is {host.loaded}, the module on disk is {' or '.join(host.on_disk) or 'missing'}, {seen}"
    seen = f"{seen.rstrip(', ')}."
    if not host.on_disk and libraries <= {host.loaded}:
        yield finding("module_not_on_disk", seen)
    elif host.on_disk and len(libraries) <= 1 and libraries <= set(host.on_disk):
        yield finding("driver_mismatch", seen)
    else:
        yield finding("driver_install_broken", seen)


def _smi(reading: Reading) -> Iterator[Finding]:
    result = reading.answer
    if not reading.smi_found:
        yield finding("nvidia_smi_missing", "nvidia-smi was not found, or is not executable.")
    elif result.timed_out:
        yield finding("nvidia_smi_hung", "nvidia-smi did not answer in time.")
    elif result.oversized:
        yield finding("nvidia_smi_unreadable", f"nvidia-smi {result.explain()}.")
    elif not result.ok:
        yield from _explain_failure(reading)
    elif not (reading.capture or reading.before_hang):
        yield finding("nvidia_smi_unreadable", f"nvidia-smi's output cannot be used: {reading.capture_error}.")
    elif PLAIN in reading.side_queries:
        yield from _warnings(result, reading.side_queries[PLAIN])


def _warnings(answer: process.Result, plain: process.Result) -> Iterator[Finding]:
    """`-q -x` exits 0 on faults for which plain nvidia-smi does not."""
    texts = (answer.stdout, answer.stderr, plain.stdout, plain.stderr)
    told = {}
    for line in (line for text in texts for line in smi.parse_remarks(text)):
        code = next((code for code, pattern in _WARNINGS.items() if pattern.search(line)), None)
        if code:
            told[code, smi.bus_id(line)] = line
    for (code, address), line in told.items():
        yield finding(code, f"nvidia-smi said: {line}", address)
    if plain.rc and not any(code != "nvidia_smi_warning" for code, _address in told):
        code = "not_measured" if plain.rc in _NOT_OFFERED else _EXIT_CODES.get(plain.rc, "nvidia_smi_failed")
        said = " ".join(smi.parse_remarks(f"{plain.stdout}\n{plain.stderr}")[-2:])
        yield finding(code, f"nvidia-smi {PLAIN} exited {plain.rc}. {said}".strip())


def _side_queries(reading: Reading) -> Iterator[Finding]:
    for query, answer in reading.side_queries.items():
        if answer.rc is None:
            code = "nvidia_smi_hung" if answer.timed_out else "nvidia_smi_unreadable"
            yield finding(code, f"nvidia-smi {query} {answer.explain()}.")
        elif not answer.ok and query != PLAIN:
            linked = reading.host.has_switches or any(gpu.fabric_state for gpu in reading.gpus)
            needed = query == NVLINK and linked and not any(gpu.mig for gpu in reading.gpus)
            yield finding(
                "nvidia_smi_unreadable" if needed else "not_measured", f"nvidia-smi {query} {answer.explain()}"
            )
        elif query == NVLINK:
            yield from _links_left_out(reading, answer.stdout)


def _links_left_out(reading: Reading, listing: str) -> Iterator[Finding]:
    gpus, has_switches = reading.gpus, reading.host.has_switches
    wired = [gpu for gpu in gpus if not gpu.unreadable and is_on_switch(gpu, gpus, has_switches)]
    unseen = [gpu.bus_id for gpu in wired if gpu.nvlinks_active is None]
    if unseen:
        cut_short = any(gpu.nvlinks_active is not None for gpu in gpus)
        garbled = smi.parse_remarks(listing) and not smi.parse_nvlinks(listing)
        code = "nvidia_smi_unreadable" if has_switches or cut_short or garbled else "not_measured"
        yield finding(code, f"nvidia-smi {NVLINK} says nothing about {', '.join(unseen)}.")


def _explain_failure(reading: Reading) -> Iterator[Finding]:
    host, result = reading.host, reading.answer
    said = f"nvidia-smi exited {result.rc}." if reading.capture else f"nvidia-smi {result.explain()}"
    output = result.stderr + ("" if reading.capture else result.stdout)
    code = next((code for words, code in _COMPLAINTS.items() if words in output), _EXIT_CODES.get(result.rc or 0))
    if code == "driver_mismatch" and any(found.severity == "fail" for found in _versions(host)):
        return  # already told, with the versions and the right remedy
    if (
        code is None
        and not host.loaded
        and (result.rc == _NOT_LOADED or "communicate with the NVIDIA driver" in output)
    ):
        code, why = _why_not_loaded(reading)
        said = f"{why} {said}"
    elif code is None and host.devices_denied:
        code = "gpus_hidden"
    yield finding(code or "nvidia_smi_failed", said)


def _why_not_loaded(reading: Reading) -> tuple[str, str]:
    """nvidia-smi says the same whatever the reason."""
    lines = {event.kind: event.line for event in reading.log.events} if reading.log else {}
    gpus = [device for device in reading.host.pci if device.kind == "gpu"]
    owners = sorted({device.driver for device in gpus if device.driver and device.driver != "nvidia"})
    if owners:
        return "other_driver_bound", f"The GPUs are bound to {' and '.join(owners)}."
    for kind, code in (
        ("signature", "module_signature_rejected"),
        ("other_driver", "other_driver_bound"),
        ("unsupported_gpu", "gpu_unsupported"),
    ):
        if kind in lines:
            return code, f"The kernel said: {lines[kind]}."
    if not reading.host.on_disk:
        return "module_not_built", "There is no nvidia module for the running kernel."
    return "module_not_loaded", f"Module {' or '.join(reading.host.on_disk)} is on disk, but not loaded."


def _count(reading: Reading) -> Iterator[Finding]:
    capture = reading.capture
    if capture and (not capture.gpus or len(capture.gpus) != capture.attached_gpus):
        yield finding(
            "gpu_missing", f"nvidia-smi counts {capture.attached_gpus} GPUs and describes {len(capture.gpus)}."
        )


def _fabric_manager(reading: Reading) -> Iterator[Finding]:
    host = reading.host
    stopped = host.has_switches and not host.fabric_manager_running
    if not host.loaded or not (stopped or any(gpu.fabric_state not in (None, "Completed") for gpu in reading.gpus)):
        return
    if host.fabric_manager and host.fabric_manager != host.loaded:
        yield finding("fabric_manager_mismatch", f"Fabric Manager is {host.fabric_manager}, the driver {host.loaded}.")
    elif stopped and not (reading.gpus and all(gpu.fabric_state == "Completed" for gpu in reading.gpus)):
        yield finding("fabric_manager_down", "The node has NVSwitches, and Fabric Manager is not running.")


def _imex(reading: Reading) -> Iterator[Finding]:
    """Where each job starts the daemon, only its version shows that it will not start."""
    version, loaded = reading.setup.imex_version, reading.host.loaded
    if version and loaded and version != loaded and any(gpu.cluster_uuid for gpu in reading.gpus):
        yield finding("imex_mismatch", f"IMEX is {version}, the driver {loaded}.")


def _cdi(reading: Reading) -> Iterator[Finding]:
    for path, file in reading.cdi_files.items():
        if file.fault:
            yield finding("cdi_stale", f"{path} {file.fault}.", subject=path)


def _log(reading: Reading, optional: bool) -> Iterator[Finding]:
    if reading.log is None:
        code = "kernel_log_unreadable" if reading.log_required and not optional else "not_measured"
        yield finding(code, f"The kernel log could not be read: {reading.log_error}")
        return
    if not reading.log.complete and reading.log_required:
        yield finding("kernel_log_incomplete", "The kernel log does not reach back to the loading of the driver.")
    explained = refused_only_displays(reading)
    yield from (found for found in judge_log(reading) if not (explained and found.subject == "probe_failed"))
