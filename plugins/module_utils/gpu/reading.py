"""Collect one reading of the node. Nothing here opens a CUDA context or changes anything."""

from __future__ import annotations

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Callable

from .. import process
from . import cdi, kernel_log, smi
from .host import Host, read_host, tool_environment
from .setup import Setup, read_setup

SMI = "nvidia-smi"
PLAIN, NVLINK, LISTING = "without options", "nvlink --status", "-L"
_SIDE_QUERIES = {PLAIN: (), NVLINK: ("nvlink", "--status"), LISTING: ("-L",)}
LAST_CHANCE_SECONDS = 2.0  # for the log, which may explain why nvidia-smi used all the time
SLOWDOWN_SECONDS = 0.5


@dataclass
class Reading:
    host: Host = field(default_factory=Host)
    smi_found: bool = True
    whole_node: bool = True  # the capture is this node's, so it can be compared with the PCI bus
    answer: process.Result = field(default_factory=lambda: process.Result(0, "", ""))
    capture: smi.Capture | None = None
    capture_error: str | None = None
    side_queries: dict[str, process.Result] = field(default_factory=dict)
    log: kernel_log.KernelLog | None = None
    log_error: str | None = None
    log_required: bool = False
    offered: list[int] = field(default_factory=list)  # the minor numbers of the GPUs that Slurm offers, if asked
    setup: Setup = field(default_factory=Setup)
    cdi_files: dict[str, cdi.CdiFile] = field(default_factory=dict)
    # A capture after which nvidia-smi hung. It is judged, but is no ground for a probe or a second reading.
    before_hang: smi.Capture | None = None

    @property
    def gpus(self) -> list[smi.Gpu]:
        capture = self.capture or self.before_hang
        return capture.gpus if capture else []

    @property
    def driver_version(self) -> str | None:
        return self.host.loaded or (self.capture.driver_version if self.capture else None)


def take_reading(timeout: float, nvidia_smi: str = SMI, log_file: str | None = None) -> Reading:
    deadline = time.monotonic() + timeout

    def run(*argv: str) -> process.Result:
        seconds = max(deadline - time.monotonic(), min(timeout, LAST_CHANCE_SECONDS))
        return process.run(argv, seconds, env=tool_environment())

    found = shutil.which(nvidia_smi, path=tool_environment()["PATH"]) is not None
    reading = Reading(smi_found=found, whole_node=nvidia_smi == SMI)
    if found:
        _ask_smi(reading, lambda *arguments: run(nvidia_smi, *arguments))
    reading.host = read_host()  # after nvidia-smi, which loads the module if nothing else has
    reading.setup, reading.cdi_files = read_setup(), cdi.read_files(reading.host.loaded)
    reading.log_required = bool(log_file or reading.host.loaded)
    _read_log(reading, run, log_file)
    return reading


def read_log(timeout: float) -> kernel_log.KernelLog | None:
    reading = Reading()
    _read_log(reading, lambda *argv: process.run(argv, timeout, env=tool_environment()), None)
    return reading.log


def _capture(reading: Reading, ask: Callable[..., process.Result]) -> None:
    reading.answer, reading.capture = ask("-q", "-x"), None
    if reading.answer.rc is not None:
        try:
            reading.capture = smi.parse_capture(reading.answer.stdout)
        except smi.ParseError as error:
            reading.capture_error = str(error)


def _ask_smi(reading: Reading, ask: Callable[..., process.Result]) -> None:
    _capture(reading, ask)
    slowed = {gpu.bus_id for gpu in reading.gpus if gpu.slowdowns}
    if slowed:  # a change of clocks raises the flag for a moment
        time.sleep(SLOWDOWN_SECONDS)
        _capture(reading, ask)
        for gpu in reading.gpus:
            gpu.slowdowns = gpu.slowdowns if gpu.bus_id in slowed else []
    if not reading.gpus:
        return
    # Only plain nvidia-smi checks the infoROM. Side by side, these cost one call's time, even if all of them hang.
    names = [name for name in _SIDE_QUERIES if name != LISTING or any(gpu.mig for gpu in reading.gpus)]
    with ThreadPoolExecutor(len(names)) as pool:
        answers = reading.side_queries = dict(zip(names, pool.map(lambda name: ask(*_SIDE_QUERIES[name]), names)))
    all_links = smi.parse_nvlinks(answers[NVLINK].stdout)
    slices = smi.parse_slices(answers[LISTING].stdout) if LISTING in answers else {}
    for gpu in reading.gpus:
        gpu.mig_uuids = slices.get(gpu.uuid or "", [])
        links = all_links.get(gpu.uuid or "")
        if links:
            gpu.nvlinks_active, gpu.nvlinks_listed = links.up, links.listed
            gpu.nvlink_slowest, gpu.nvlink_fastest = min(links.speeds, default=None), max(links.speeds, default=None)
    if any(answer.timed_out for answer in answers.values()):
        reading.before_hang, reading.capture = reading.capture, None


def _read_log(reading: Reading, run: Callable[..., process.Result], log_file: str | None) -> None:
    # The journal still has what the kernel's ring buffer has dropped.
    journal = ("journalctl", "--dmesg", "--boot", "--quiet", "--no-pager", "--output=short-monotonic")
    for argv in [("cat", "--", log_file)] if log_file else [("dmesg",), journal]:
        result = run(*argv)
        if not result.ok or not (log_file or result.stdout.strip()):
            reading.log_error = reading.log_error or f"{argv[0]} {'printed nothing' if result.ok else result.explain()}"
            continue
        log = kernel_log.parse(result.stdout)
        if reading.log:  # keep what only the ring buffer has: the journal drops lines in a flood
            seen = {(event.kind, event.number, event.bus_id) for event in log.events}
            log.events.extend(e for e in reading.log.events if (e.kind, e.number, e.bus_id) not in seen)
        reading.log = log
        if log.complete:
            return
