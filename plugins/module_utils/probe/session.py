"""Run the probe on a node: start it, measure a slow rate again, and find out why DDP failed."""

from __future__ import annotations

import pwd
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, Iterator

from ..catalog.probe import CATALOG, ENVIRONMENT_FAULTS, finding
from ..findings import Finding, passed
from ..gpu.kernel_log import Event
from . import command
from .judge import judge_probe
from .layout import Group
from .payload.protocol import DONE, Plan
from .rates import Rates, Table
from .report import Report

MEASUREMENTS = 3
STARTS_IF_KILLED = 3
STALL_SHARE = 0.25  # of the timeout, so that a hang leaves time for its diagnosis
LEAST_STALL_SECONDS = 60.0  # eight GPUs without persistence mode are slow to start
LEAST_SIMULATED_STALL_SECONDS = 5.0
LEAST_START_SECONDS = 2.0
DIAGNOSED = CATALOG.codes("diagnosed")
_RETRIES = (
    ("cause_lazy_loading", "CUDA_MODULE_LOADING", "EAGER"),
    ("cause_peer_to_peer", "NCCL_P2P_DISABLE", "1"),
)


@dataclass(frozen=True)
class Options:
    python: str = "python3"
    user: str | None = None
    simulate: bool = False
    simulate_bug: bool = False
    timeout: float = 300
    ranks: int | None = None
    devices: tuple[str, ...] = ()  # bus ids
    check_mode: bool = False
    eager: bool = False  # for a node that is to serve under EAGER


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    ranks: list[dict[str, Any]] = field(default_factory=list)
    rates: Rates = field(default_factory=Rates)
    torch: str | None = None
    log: str = ""
    nic: dict[str, Any] = field(default_factory=dict)  # a Loopback, if that stage ran
    excused_events: list[Event] = field(default_factory=list)  # in the kernel log, and not to count as the probe's

    @property
    def ran(self) -> bool:
        """Ranks started, and nothing around them kept them from the GPUs."""
        started = any(rank["stage"] != "start" for rank in self.ranks)
        return started and not any(found.code in ENVIRONMENT_FAULTS for found in self.findings)

    @property
    def finished(self) -> bool:
        return self.ran and all(rank["stage"] == DONE for rank in self.ranks)

    @property
    def loading_mode(self) -> str | None:
        modes = {rank.get("loading_mode") for rank in self.ranks}
        return modes.pop() if len(modes) == 1 else None

    def record(self, report: Report, group: Group) -> None:
        self.torch = report.launcher.facts.get("torch")
        self.rates.add(report, group)
        for rank, seat in zip(report.ranks, group.seats):
            summary = {"rank": len(self.ranks), "gpu": seat.gpu, "stage": rank.stage, "error": rank.error}
            self.ranks.append({**summary, **rank.facts})


def _stall_seconds(options: Options) -> float:
    return max(
        options.timeout * STALL_SHARE, LEAST_SIMULATED_STALL_SECONDS if options.simulate else LEAST_STALL_SECONDS
    )


def make_plan(options: Options, user: pwd.struct_passwd | None, group: Group, timeout: float) -> Plan:
    return Plan(
        token=secrets.token_hex(16),
        ranks=len(group.seats),
        timeout=timeout,
        stall=_stall_seconds(options),
        environment={**command.ENVIRONMENT, **({"CUDA_MODULE_LOADING": "EAGER"} if options.eager else {})},
        devices=group.devices,
        cards={seat.device: seat.gpu for seat in group.seats if seat.device and seat.gpu},
        alone=group.alone,
        simulate=options.simulate,
        simulate_bug=options.simulate_bug,
        bytecode=command.bytecode_folder(user, create=not options.check_mode),
        write_bytecode=not options.check_mode,
    )


class Session:
    """All starts of the probe share one deadline."""

    def __init__(self, options: Options, user: pwd.struct_passwd | None) -> None:
        self.options = options
        self.user = user
        self.deadline = time.monotonic() + options.timeout
        self.outcome = Outcome()

    def run(self, groups: list[Group], baseline: Table, baseline_torch: str | None) -> Outcome:
        outcome = self.outcome
        for group in groups:
            report, found = self.start(group)
            outcome.record(report, group)
            outcome.findings += found
            codes = {one.code for one in found}
            if codes & DIAGNOSED and not codes & ENVIRONMENT_FAULTS and not self.options.simulate_bug:
                outcome.findings += self._diagnose(group)
        if passed(outcome.findings):
            if baseline and baseline_torch != outcome.torch:
                message = f"Rates were not compared with the baseline, which ran on torch {baseline_torch}."
                outcome.findings.append(finding("not_measured", message))
                baseline = {}
            outcome.findings += self._judge_rates(groups, baseline)
        elif not self.options.simulate and any(one.code == "cause_lazy_loading" for one in outcome.findings):
            outcome.findings += self._measure_under_eager(groups)
        return outcome

    def _time_left(self) -> float:
        return self.deadline - time.monotonic()

    def has_time_for_a_hang(self) -> bool:
        """With less, a start that is only short of time could not be told from one that hangs."""
        return self._time_left() >= min(_stall_seconds(self.options), self.options.timeout / 2)

    def start(
        self, group: Group, why: str = "", stress: bool = True, *, nic: bool = False, **environment: str
    ) -> tuple[Report, list[Finding]]:
        """A start that was killed, and had found nothing wrong until then, is repeated."""
        for _start in range(STARTS_IF_KILLED):
            plan = make_plan(self.options, self.user, group, max(self._time_left(), LEAST_START_SECONDS))
            plan.stress, plan.nic = stress and not nic, nic
            plan.environment.update(environment)
            report = command.launch(self.options.python, self.user, plan)
            self.outcome.log += f"\n--- {why} ---\n{report.log}" if why else f"\n{report.log}"
            found = judge_probe(report, plan, group)
            # A repeat that is short of time would look like a hang.
            if {one.code for one in found} != {"probe_killed"} or self._time_left() < self.options.timeout / 2:
                break
            why = "it was killed: starting again"
        return report, found

    def _judge_rates(self, groups: list[Group], baseline: Table) -> list[Finding]:
        rates = self.outcome.rates
        for _again in range(MEASUREMENTS - 1):
            if passed(rates.judge(baseline, self.options.simulate)) or self._time_left() < LEAST_START_SECONDS:
                break
            for group in groups:
                report, found = self.start(group, "a rate was low: measuring again")
                if not passed(found) and (report.forked or report.interrupted):
                    return found
                rates.add(report, group)
        return list(rates.judge(baseline, self.options.simulate))

    def _measure_under_eager(self, groups: list[Group]) -> list[Finding]:
        """The node's jobs run that way, so these are the rates that its update must keep. They are not judged."""
        rates = Rates()
        for group in groups:
            if not self.has_time_for_a_hang():
                return []
            report, found = self.start(group, "measuring the rates with EAGER", CUDA_MODULE_LOADING="EAGER")
            if not passed(found):  # only what makes it unsafe to go on is told
                return [one for one in found if one.code in ("node_busy", "rank_unkillable")]
            rates.add(report, group)
        self.outcome.rates = rates
        return []

    def _diagnose(self, group: Group) -> Iterator[Finding]:
        """Retries only explain: the failure that led here stands, whatever they show."""
        together = len(group.seats) > 1 and not group.alone
        # Without the stress checks a retry is quicker, but it could not repeat a failure among them.
        stress = any(rank.get("params") for rank in self.outcome.ranks)
        trials: list[tuple[str, Group, dict[str, str]]] = [
            (code, group, {name: value}) for code, name, value in (_RETRIES if together else _RETRIES[:1])
        ]
        if together:
            trials.append(("cause_collective", group.each_alone(), {}))
        for code, trial, environment in trials:
            how = " ".join(f"with {name}={value}" for name, value in environment.items()) or "on each GPU alone"
            if self._time_left() < LEAST_START_SECONDS:
                yield finding("cause_unknown", f"No time was left to retry {how}.")
                return
            report, found = self.start(trial, f"diagnosis: retrying {how}", stress, nic=False, **environment)
            if report.interrupted:
                yield from found
                return
            if not report.forked or report.was_killed:
                yield finding("cause_unknown", f"The retry {how} did not run. {found[-1].message}")
                return
            if passed(found):
                yield finding(code, f"The probe passes when it is retried {how}.")
                return
        failing = [(number, seat) for number, seat in enumerate(trial.seats) if not report.ranks[number].done]
        if trial.alone and 0 < len(failing) < len(trial.seats):
            for number, seat in failing:
                message = f"Rank {number} fails even alone, at stage {report.ranks[number].stage}, while others pass."
                yield finding("cause_one_gpu", message, seat.gpu)
        else:
            yield finding("cause_unknown", "The probe fails in every retry.")
