"""The gate: read the node, probe it, run the site's checks, read it again, and give the verdict."""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Iterator

from .. import storage, versions
from ..catalog.gate import MAY_SETTLE, WILL_NOT_SETTLE, finding
from ..catalog.probe import ENVIRONMENT_FAULTS
from ..eager.mitigation import FLAG
from ..findings import Finding, passed, tidy
from ..gpu import host
from ..gpu.judge import judge_reading
from ..gpu.judge_log import judge_own_xids
from ..gpu.reading import Reading, take_reading
from ..probe import command, trust
from ..probe.devices import gpus_for_jobs, gpus_to_probe, is_display_adapter, judge_names
from ..probe.layout import Seat, plan_groups, seats_of
from ..probe.payload.protocol import boot_id
from ..probe.rates import NODE
from ..probe.report import shorten
from ..probe.session import Options, Outcome, Session
from . import slurmd
from .baseline import Evidence, compare, compare_gpus, evidence_of
from .faults import faults_of, preexisting
from .nic_stage import run_nic_stage
from .occupants import find_occupants
from .site import SiteChecks, run_site_checks

READING_SECONDS = 120
_LOCK = "run/gpufleet-check.lock"
_CAPTURE_LENGTH = 250_000
_CLOCK_TABLES = re.compile(r"^[ \t]*</?supported_(?:mem_|graphics_)?clocks?>.*\n|^[ \t]*<value>\d+ MHz</value>\n", re.M)
SETTLE_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Request:
    probe: Options = field(default_factory=Options)
    scope: str = "full"
    expected_gpus: int | None = None
    expected_version: str | None = None
    baseline: Evidence | None = None
    settle_timeout: float = 0
    site: SiteChecks = field(default_factory=SiteChecks)

    @property
    def expects_driver(self) -> bool:
        return bool(self.expected_gpus or self.expected_version)


@dataclass
class Verdict:
    request: Request
    reading: Reading
    findings: list[Finding]
    outcome: Outcome = field(default_factory=Outcome)

    def to_dict(self) -> dict[str, Any]:
        baseline, outcome = self.request.baseline, self.outcome
        findings = tidy(self.findings)
        failures = [found for found in findings if found.severity == "fail"]
        evidence = evidence_of(self.reading)
        evidence.rates, evidence.torch = outcome.rates.table, outcome.torch
        evidence.simulated, evidence.faults = self.request.probe.simulate, faults_of(findings)
        evidence.probe_finished, evidence.nic = outcome.finished, outcome.nic
        old = preexisting(findings, baseline) if baseline else set()
        return {
            "passed": not failures,
            "findings": [
                {**found.to_dict(), **({"preexisting": found in old} if baseline else {})} for found in findings
            ],
            "probe_ran": outcome.ran,
            "could_not_run": not outcome.ran and _blames_environment(failures, self.reading),
            "regressed": baseline is not None and not old.issuperset(failures),
            "driver_version": self.reading.driver_version,
            "kernel": os.uname().release,
            "boot_id": boot_id(),
            "job_steps": host.job_steps(),
            "mitigated": os.path.exists(FLAG),
            "simulated": self.request.probe.simulate,
            "loading_mode": outcome.loading_mode if outcome.ran else None,
            "evidence": asdict(evidence),
            "log": shorten(outcome.log.strip()),
            "nvidia_smi": _CLOCK_TABLES.sub("", self.reading.answer.stdout)[:_CAPTURE_LENGTH],
        }


def _blames_environment(failures: list[Finding], reading: Reading) -> bool:
    codes = {found.code for found in failures}
    libraries = reading.host.libraries
    if codes & {"driver_mismatch", "driver_install_broken"} or (libraries and "libcuda.so.1" not in libraries):
        codes.discard("wrong_libcuda")  # it is the driver's own, which an update replaces
    return bool(codes & ENVIRONMENT_FAULTS)


def read_node(request: Request) -> Reading:
    reading = take_reading(min(request.probe.timeout, READING_SECONDS))
    reading.log_required |= request.expects_driver
    gpus = reading.gpus
    has_spares = len(seats_of(gpus)) > (request.expected_gpus or math.inf)
    in_doubt = has_spares or any(is_display_adapter(gpu, gpus) for gpu in gpus)
    reading.offered = slurmd.offered_gpus() if in_doubt else []
    return reading


def seats_for_jobs(request: Request, reading: Reading) -> list[Seat]:
    return seats_of(gpus_for_jobs(reading.gpus, reading.offered, request.probe.devices))


def judge_node(request: Request, reading: Reading) -> list[Finding]:
    optional = request.probe.simulate and not request.expects_driver
    found = [*judge_reading(reading, gpus_optional=optional), *_expectations(request, reading)]
    return found + list(compare(reading, request.baseline)) if request.baseline else found


def _expectations(request: Request, reading: Reading) -> Iterator[Finding]:
    target, loaded = request.expected_version, reading.driver_version
    if target and loaded and not versions.satisfies(loaded, target):
        yield finding("version_wrong", f"Driver {loaded} is loaded, not {target}.")
    if reading.gpus:
        yield from judge_names(request.probe.devices, [gpu.bus_id for gpu in reading.gpus])
    usable, expected = len(seats_for_jobs(request, reading)), request.expected_gpus
    if reading.capture and expected and usable != expected:
        code = "gpu_count_low" if usable < expected else "gpu_count_high"
        yield finding(code, f"The node has {usable} usable GPUs, and {expected} are expected.", subject=str(usable))


def judge_user(options: Options) -> list[Finding]:
    try:
        user = command.find_user(options.user)
    except command.UserError as error:
        return [finding("user_unusable", str(error))]
    untrusted = None if user else trust.why_untrusted(options.python)
    return [finding("python_untrusted", untrusted)] if untrusted else []


def _settled_reading(request: Request, deadline: float) -> Reading:
    while True:
        reading = read_node(request)
        baseline = request.baseline
        if baseline is None or time.monotonic() + SETTLE_POLL_SECONDS > deadline:
            return reading
        found = judge_node(request, reading) + judge_user(request.probe)
        new = {one.code for one in set(found) - preexisting(found, baseline)}
        if not baseline.gpus:
            new -= {"module_not_loaded", "nvidia_smi_failed"}  # it did not answer before either
        starting = new & MAY_SETTLE or (reading.host.has_switches and "nvlink_down" in new)
        if not starting or {one.code for one in found} & WILL_NOT_SETTLE:
            return reading
        time.sleep(SETTLE_POLL_SECONDS)


def check(request: Request) -> Verdict:
    with contextlib.ExitStack() as stack:
        # The probe of a run that was killed, or lost its connection, may still be on the GPUs.
        if request.scope == "full" and os.geteuid() == 0:
            with contextlib.suppress(storage.StorageError, OSError):  # then it shows as a GPU process
                stack.enter_context(storage.locked(host.ROOT / _LOCK, request.probe.timeout))
        return _check(request)


def _check(request: Request) -> Verdict:
    settled_by = time.monotonic() + request.settle_timeout
    before = _settled_reading(request, settled_by)
    found = judge_node(request, before)
    occupants = list(find_occupants(before))
    if request.scope == "read" or (request.scope == "auto" and occupants):
        why = occupants[0].message if occupants else "The probe did not run: the node was only read."
        return Verdict(request, before, [*found, finding("probe_not_run", why)])
    obstacles = occupants + judge_user(request.probe)
    if obstacles:
        return Verdict(request, before, found + obstacles)

    outcome = _probe(request, before)
    while passed(found) and _fabric_is_starting(request, outcome) and time.monotonic() < settled_by:
        time.sleep(SETTLE_POLL_SECONDS)
        outcome = _probe(request, before)
    if any(one.code == "node_busy" for one in outcome.findings):
        return Verdict(request, before, found + outcome.findings, outcome)
    own = outcome.findings + _site_findings(request, before)
    if passed(found + own) and not outcome.finished:  # whatever else is overlooked, no proof is no pass
        own.append(finding("probe_incomplete", "The probe did not finish on every rank."))
    if not outcome.ranks and not (request.site and before.capture):  # never wait twice for a hung nvidia-smi
        return Verdict(request, before, found + own, outcome)

    after = read_node(request)  # the sweep has touched the memory, so ECC now means something
    latest = [*own, *judge_node(request, after), *_judge_change(before, after, outcome)]
    # A failure stands even if it has gone by now, except that an idle link may only have shed lanes.
    told = {(one.code, one.gpu, one.subject) for one in latest}
    gone = [one for one in found if (one.code, one.gpu, one.subject) not in told and one.code != "pcie_narrowed"]
    return Verdict(request, after, latest + [one for one in gone if one.severity == "fail"], outcome)


def _fabric_is_starting(request: Request, outcome: Outcome) -> bool:
    """Before Hopper, only CUDA's refusal to start shows that Fabric Manager has not finished."""
    failures = {one.code for one in outcome.findings if one.severity == "fail"}
    return failures == {"fabric_not_ready"} and request.baseline is not None and request.baseline.probe_finished


def _judge_change(before: Reading, after: Reading, outcome: Outcome) -> Iterator[Finding]:
    """What the probe's own load did to the node."""
    if before.log and after.log:
        yield from judge_own_xids(replace(before.log, events=before.log.events + outcome.excused_events), after.log)
    if before.capture and not after.smi_found:
        yield finding("nvidia_smi_missing", "nvidia-smi was there before the probe, and is not now.")
    if after.capture:
        yield from compare_gpus(after.gpus, evidence_of(before).gpus)


def _probe(request: Request, reading: Reading) -> Outcome:
    options = request.probe
    gpus = gpus_to_probe(reading.gpus, reading.offered, options.devices)
    groups, notes = plan_groups(gpus, options.ranks, 2 if options.simulate_bug else 1, options.simulate)
    left_out = [gpu for gpu in reading.gpus if gpu not in gpus]
    notes += [finding("gpu_left_out", f"This {gpu.name} was read, and not probed.", gpu.bus_id) for gpu in left_out]
    if not groups or (reading.smi_found and not reading.capture):
        # Without a capture, nothing says that the GPUs are free.
        return Outcome([finding("probe_not_run", "The probe did not run: nvidia-smi shows no usable GPU."), *notes])
    earlier = request.baseline
    if not earlier or earlier.simulated != options.simulate:
        earlier = Evidence()
    session = Session(options, command.find_user(options.user))
    outcome = session.run(groups, earlier.rates, earlier.torch)
    outcome.findings += notes
    if request.baseline and set(earlier.rates) <= {NODE} and passed(outcome.findings):
        message = "The GPUs' rates were not compared with the baseline, which lacks them."
        outcome.findings.append(finding("not_measured", message))
    run_nic_stage(session, groups, reading, request.baseline)
    if options.simulate:
        outcome.findings.append(finding("simulated", "The probe ran on the CPU, and says nothing about any GPU."))
    return outcome


def _site_findings(request: Request, reading: Reading) -> list[Finding]:
    if request.site and request.probe.check_mode:
        return [finding("not_measured", "The site's own checks did not run in check mode.")]
    # Without a capture nothing says that the GPUs are free, so only Slurm's own check runs, as it does beside jobs.
    blind = reading.smi_found and not reading.capture
    site = SiteChecks(request.site.health_check_program) if blind else request.site
    if site:
        slurmd.adopt_memlock_limit()
    return list(run_site_checks(site, request.probe.timeout))
