"""The faults, the moments at which each applies, what may rightly come of it, and the case that a seed stands for."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from typing import Sequence

from ..cluster import CONTROLLER
from . import strikes
from .stage import VICTIM

TAKEN = ("check_before", "install", "reboot", "check_after", "stage_job", "run_job", "job", "resume")
ENROLLED = ("reserved", *TAKEN)
ROLLBACK = ("rollback_install", "rollback_reboot", "rollback_check_after")
MITIGATION = ("mitigate", "unmitigate")
ALL = ("preflight", *ENROLLED, *MITIGATION, *ROLLBACK, "tidy")
_AWAY = "did not come back|could not be reached"


@dataclass(frozen=True)
class Fault:
    name: str
    strike: strikes.Strike
    moments: Sequence[str] = ("reserved",)
    # Where the victim may end: in service on the `new` or the `old` driver, `held` by us, or `closed` by others.
    ends: Sequence[str] = ("new",)
    true_reason: str = ""  # a pattern, for a node that ends held or closed, or with a spoiled driver rolled back
    stops_the_rest: bool = False  # it may count as a failure, or use up the budget
    spoils_the_driver: bool = False
    suite: str = ""
    on_site: bool = False
    rules: Sequence[str] = ()  # of the site's, in force from the start
    saves_power: bool = False
    untouched: bool = False  # it must be refused before any node is reserved or drained


def _probe_faults(name: str, on_the_old_driver: str, cause: str, in_jobs: bool = True) -> list[Fault]:
    spoiling = [name, f"{name}_in_jobs"] if in_jobs else [name]
    return [
        Fault(f"{name}_before", strikes.gpu_fault(name, "570"), ends=(on_the_old_driver,), stops_the_rest=True),
        *(Fault(each, strikes.gpu_fault(each, "580"), true_reason=cause, spoils_the_driver=True) for each in spoiling),
    ]


def _on_site(name: str, *moments: str) -> Fault:
    fault = next(fault for fault in _PLAIN if fault.name == name)
    return replace(fault, name=f"site_{name}", moments=moments, on_site=True)


def _with_power_saving(name: str, strike: strikes.Strike, *moments: str) -> Fault:
    return Fault(name, strike, moments, suite="trixie", on_site=True, saves_power=True)


def _epilog_faults(suite: str) -> list[Fault]:
    """Slurm's releases differ in the reason that they show."""
    reason = "Epilog error" if suite == "bookworm" else "Epilog error|slurmctld's log says why"
    mended = Fault(f"epilog_mended_{suite}", strikes.fail_epilog_for_a_while, stops_the_rest=True, suite=suite)
    closed = replace(mended, ends=("closed",), true_reason=reason)
    return [
        replace(closed, name=f"epilog_before_{suite}", strike=strikes.gpu_fault("epilog_fails", "570")),
        replace(
            closed,
            name=f"epilog_new_driver_{suite}",
            strike=strikes.gpu_fault("epilog_fails", "580"),
            spoils_the_driver=True,
        ),
        replace(mended, moments=("reserved", "stage_job")),
    ]


_PLAIN = (
    Fault("sigkill", strikes.kill, ALL),
    Fault("ctrl_c", strikes.press_ctrl_c, ALL),
    Fault("other_controller", strikes.change_controller, ENROLLED),
    Fault("second_run", strikes.second_run("580"), ("preflight", *ENROLLED)),
    Fault("second_target", strikes.second_run("590"), ("preflight", *ENROLLED)),
    Fault("ssh_drop", strikes.drop_ssh(VICTIM), ("preflight", *TAKEN, "mitigate", "rollback_install", "tidy")),
    Fault("slurm_host_drop", strikes.drop_ssh(CONTROLLER), ("preflight", *ENROLLED)),
    Fault("crash", strikes.crash, (*TAKEN, *ROLLBACK), ("new", "closed"), "unexpectedly rebooted", True),
    Fault(
        "late_boot", strikes.come_back_late, ("install", "reboot", "run_job", "rollback_reboot"), stops_the_rest=True
    ),
    Fault(
        "no_boot",
        strikes.never_come_back,
        ("install", "reboot", "check_after", "rollback_reboot"),
        ("held",),
        _AWAY,
        True,
    ),
    Fault("slurmctld_down", strikes.stop_slurmctld, ("preflight", *ENROLLED)),
    Fault("slurmctld_restart", strikes.restart_slurmctld, ("preflight", *ENROLLED)),
    Fault("slurmctld_killed", strikes.kill_slurmctld, (*ENROLLED, "tidy")),
    Fault("slurmd_dead", strikes.kill_slurmd, TAKEN, ("new", "closed"), "Not responding", True),
    # Slurm's releases differ in what they make of it.
    Fault("few_gpus", strikes.gpu_fault("few_gpus", "580"), spoils_the_driver=True, suite="bookworm"),
    Fault("few_gpus_trixie", strikes.gpu_fault("few_gpus", "580"), spoils_the_driver=True, suite="trixie"),
    Fault("admin_drain", strikes.drain, ("preflight", *ENROLLED), ("closed",), "it's loud$", True),
    Fault("health_drain", strikes.drain_for_a_while, (*ENROLLED, "rollback_install"), stops_the_rest=True),
    Fault("admin_resume", strikes.resume, TAKEN),
    Fault("admin_unreserve", strikes.unreserve, ENROLLED),
    Fault("admin_reopen", strikes.put_in_service, (*TAKEN, "rollback_install")),
    Fault("job_suspended", strikes.suspend_job),
    Fault("job_overtime", strikes.outlive_limit),
    Fault("job_completing", strikes.stick_in_epilog, ("reserved", "stage_job")),
    Fault(
        "disk_full", strikes.fill_disk, ("preflight", *TAKEN[:6]), ("new", "old", "closed"), "[Ss]pool|batch job", True
    ),
    Fault("state_disk_full", strikes.fill_state_disk, ("preflight", *ENROLLED)),
    Fault("package_lock", strikes.hold_package_lock(20), ("preflight", "check_before")),
    Fault("package_lock_kept", strikes.hold_package_lock(900), ("preflight", "reserved"), ("new", "old"), "", True),
    Fault("journal_truncated", strikes.truncate_journal, ENROLLED),
    Fault("journal_newer", strikes.write_newer_journal, ("reserved", "install", "run_job", "resume")),
    *_probe_faults("smi_hang", "new", "nvidia-smi did not answer", in_jobs=False),
    *_probe_faults("rank_hang", "new", "The probe hung"),
    # A kill says nothing about the driver, so nothing is rolled back.
    Fault("oom_before", strikes.gpu_fault("oom", "570"), ends=("old",), stops_the_rest=True),
    *(
        Fault(
            name, strikes.gpu_fault(name, "580"), ends=("held",), true_reason="killed from outside", stops_the_rest=True
        )
        for name in ("oom", "oom_in_jobs")
    ),
    *_probe_faults("garbage", "old", "without starting the probe"),
)
# A seed is a place in this list, so new faults go at its end.
FAULTS = (
    *_PLAIN,
    *_epilog_faults("bookworm"),
    *_epilog_faults("trixie"),
    _with_power_saving("power_saving", strikes.nothing, "reserved"),
    _with_power_saving("power_saving_sigkill", strikes.kill_for_long, "check_before", "install", "reboot", "job"),
    _with_power_saving("power_saving_reconfigure", strikes.reconfigure, "check_before", "reboot"),
    replace(
        _with_power_saving("power_saving_refused", strikes.nothing, "preflight"),
        suite="bookworm",
        ends=("old",),
        stops_the_rest=True,
        untouched=True,
    ),
    _on_site("sigkill", "reserved", "install", "run_job", "resume"),
    _on_site("crash", "check_after", "run_job"),
    _on_site("slurmctld_restart", "reserved", "reboot", "run_job"),
    _on_site("admin_drain", "install", "run_job"),
    _on_site("few_gpus", "reserved"),
    _on_site("few_gpus_trixie", "reserved"),
    Fault("site_slurmdbd_down", strikes.stop_slurmdbd, ("preflight", "reserved", "stage_job"), on_site=True),
    Fault("site_partitions_down", strikes.close_partitions, ("reserved", "check_after"), on_site=True),
    Fault("site_qos_limit", strikes.limit_the_probes_user, ("reserved", "check_after"), on_site=True),
    Fault("site_typed", strikes.nothing, on_site=True, rules=("typed",)),
    Fault(
        "site_kill_strays",
        strikes.nothing,
        ("preflight",),
        ("new", "old"),
        "",
        True,
        on_site=True,
        rules=("kill_strays",),
    ),
)
PAIRS = [(fault, moment) for fault in FAULTS for moment in fault.moments]


@dataclass(frozen=True)
class Case:
    seed: int
    fault: Fault
    moment: str
    delay: float  # from the moment to the fault
    nodes: int  # the budget is one
    suite: str
    return_to_service: int

    @classmethod
    def of(cls, seed: int) -> Case:
        """Each round of seeds has every fault at each of its moments. The rest is drawn."""
        chance, (fault, moment) = random.Random(seed), PAIRS[seed % len(PAIRS)]
        return cls(
            seed,
            fault,
            moment,
            delay=round(chance.uniform(0, 1) ** 2, 2),
            nodes=chance.choice((1, 1, 1, 1, 2)),
            suite=fault.suite or chance.choice(("bookworm",) * 7 + ("trixie",)),
            return_to_service=chance.randrange(3),
        )

    @classmethod
    def named(cls, name: str) -> Case:
        return cls.of([f"{fault.name}@{moment}" for fault, moment in PAIRS].index(name))

    @property
    def name(self) -> str:
        return f"{self.fault.name}@{self.moment}"

    @property
    def has_incident(self) -> bool:
        """DDP fails on the victim's old driver. Of the cases that must end on the new one, every fourth has it too."""
        ends_well = tuple(self.fault.ends) == ("new",) and not (self.bad_driver or self.fault.stops_the_rest)
        return self.moment in MITIGATION or (ends_well and self.seed % 4 == 0)

    @property
    def holds_the_queue(self) -> bool:
        """A slurmctld that forgets a job's start kills that job by itself, and one starts as the node returns."""
        return self.fault.strike is strikes.kill_slurmctld and self.moment in ("resume", "tidy")

    @property
    def bad_driver(self) -> str | None:
        return "580" if self.fault.spoils_the_driver or self.moment in ROLLBACK else None

    def __str__(self) -> str:
        site = " as a site" if self.fault.on_site else ""
        where = f"{self.nodes} on {self.suite}{site}, ReturnToService={self.return_to_service}"
        return f"seed {self.seed:3} {self.name}+{self.delay} s ({where})"
