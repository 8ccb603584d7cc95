"""A stand-in node: its power, its slurmd, its driver and its faults."""

from __future__ import annotations

from typing import Any, Callable

from .clock import Clock
from .record import Record

OLD_DRIVER = "570.124.04"
OLD_KERNEL, NEW_KERNEL = "6.1.0-37", "6.1.0-40"
BOOT_SECONDS = 40
PROBE_SCRIPT = "#!/bin/sh\nprobe\n"
FAULTS = {
    "ddp_lazy": "the probe fails, as in the incident",
    "nvlink_down": "the check fails",
    "unhealthy": "the site's health check fails",
    "wedged": "the check fails, until the next boot",
    "no_torch": "the probe cannot run, which preflight sees too",
    "check_crashes": "the checking module dies without a result",
    "ddp_broken_in_jobs": "the probe fails only as a Slurm job",
    "job_hangs": "the probe's job runs until it is ended",
    "job_is_silent": "the probe's job leaves no output",
    "stray_process": "a process from outside Slurm holds a GPU, until the next boot",
    "leftover_step": "Slurm has forgotten a step daemon, which stays until the next boot",
    "build_fails": "installing the version fails half-way",
    "package_lock": "an install cannot begin",
    "site_objects": "the site's own tasks fail",
    "no_way_in": "ssh fails",
    "no_boot": "it stays off after a reboot",
    "slurmd_not_started": "slurmd does not start at boot",
    "few_gpus": "slurmd finds a GPU too few when it starts",
    "low_memory": "slurmd finds too little memory when it starts",
    "prolog": "the Prolog fails",
    "epilog": "the Epilog fails",
    "epilog_hangs": "the Epilog does not end",
}
# Only some rollouts meet these.
_MORE_FAULTS = {"no_hook": "its jobs cannot be given EAGER", "flash_fails": "the site's own change fails half-way"}
_UNTIL_NEXT_BOOT = ("wedged", "stray_process", "leftover_step")


class Machine:
    def __init__(self, name: str, clock: Clock, record: Record, gpus: int = 2) -> None:
        self.name, self.clock, self.record, self.gpus = name, clock, record, gpus
        self.hostname, self.model = name, "H100"
        self.installed = self.driver = OLD_DRIVER  # on disk, and loaded
        self.kernel = self.default_kernel = OLD_KERNEL
        self.next_kernel: str | None = None  # for one boot
        self.firmware = "old"
        self.applied: dict[str, Any] | None = None  # the plan, until it is tidied up after
        self.kept: tuple[str, str | None] | None = None  # the driver and kernel that it has copies of
        self.eager = self.job_is_eager = False
        self.boot_seconds = BOOT_SECONDS
        self.is_on = self.slurmd_runs = True
        self.boots, self.booted_at = 1, clock.now - 3600
        self.gpus_found = gpus  # by slurmd
        self.lacks_memory = False
        self.job_steps: set[str] = set()
        self.probe_output: bool | None = None  # whether the probe's job passed, if it has left a word
        self.connections_lost = 0
        self.on_slurmd: Callable[[], None] = lambda: None  # it has started or stopped
        self._faults: dict[str, str] = {}
        # Given the loaded driver, the share of each usual rate that a check measures. Without it, none is measured.
        self.speeds: Callable[[str], dict[str, float]] | None = None
        self.nvlinks = 18
        self.lasting: set[str] = set()  # faults that `repair_all` leaves

    @property
    def boot_id(self) -> str:
        return f"{self.name}-boot-{self.boots}"

    def set_fault(self, fault: str, driver: str = "") -> None:
        """The fault shows whenever the loaded version, the kernel or the firmware starts with `driver`."""
        if fault not in (*FAULTS, *_MORE_FAULTS):
            raise ValueError(f"no fault is called {fault}")
        self._faults[fault] = driver

    def repair(self, fault: str) -> None:
        self._faults.pop(fault, None)
        if fault == "no_boot" and not self.is_on:
            self.clock.after(self.boot_seconds, self._boot)

    def has(self, fault: str, driver: str | None = None) -> bool:
        parts = (driver or self.driver, self.kernel, self.firmware)
        return fault in self._faults and any(part.startswith(self._faults[fault]) for part in parts)

    def repair_all(self) -> None:
        for fault in [fault for fault in self._faults if fault not in self.lasting]:
            self.repair(fault)

    def drop_connections(self) -> None:
        self.connections_lost += 1

    def crash(self) -> None:
        self.record.note("node", "crash", self.name)
        self.restart()

    def restart(self) -> None:
        self.is_on, self.probe_output = False, None
        self.job_steps.clear()
        self.drop_connections()
        self.stop_slurmd()
        self.clock.after(self.boot_seconds, self._boot)

    def _boot(self) -> None:
        if self.is_on:
            return
        self.kernel, self.next_kernel = self.next_kernel or self.default_kernel, None
        if self.has("no_boot", self.installed):
            return
        self.record.note("node", "boot", self.name, self.installed)
        self.is_on, self.driver, self.boots, self.booted_at = True, self.installed, self.boots + 1, self.clock.now
        for fault in _UNTIL_NEXT_BOOT:
            self._faults.pop(fault, None)
        if not self.has("slurmd_not_started"):
            self.start_slurmd()

    def start_slurmd(self) -> None:
        self.slurmd_runs, self.gpus_found = True, self.gpus - self.has("few_gpus")
        self.lacks_memory = self.has("low_memory")
        self.on_slurmd()

    def stop_slurmd(self) -> None:
        if self.slurmd_runs:
            self.slurmd_runs = False
            self.on_slurmd()

    def step_daemons(self) -> set[str]:
        return self.job_steps | ({"leftover"} if self.has("leftover_step") else set())

    def launch(self, job_id: str, script: str) -> int | None:
        """How many seconds the script runs: None for ever."""
        self.job_steps.add(job_id)
        if script != PROBE_SCRIPT:
            return int(script.partition("sleep")[2] or 0)
        if not self.has("job_is_silent"):
            is_lazy = self.has("ddp_lazy") and not self.job_is_eager
            self.probe_output = not (is_lazy or self.has("ddp_broken_in_jobs") or self.has("job_hangs"))
        return None if self.has("job_hangs") else 5
