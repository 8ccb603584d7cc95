"""Run the all-reduce through the network adapters, after the probe and within its deadline."""

from __future__ import annotations

import contextlib
import resource
from collections import Counter
from dataclasses import asdict
from typing import Iterator

from ..catalog.gate import finding
from ..findings import Finding, passed
from ..gpu.reading import Reading, read_log
from ..probe import nic
from ..probe.layout import Group, nic_group
from ..probe.payload.protocol import DONE, NIC_RATE
from ..probe.rates import NODE, Rates
from ..probe.session import MEASUREMENTS, Outcome, Session
from .baseline import Evidence

_TITLE = "through the network adapters"
_LOG_SECONDS = 10


def run_nic_stage(session: Session, groups: list[Group], reading: Reading, baseline: Evidence | None) -> None:
    """Adds to the session's outcome."""
    outcome = session.outcome
    before = nic.load_loopback(baseline.nic) if baseline else None
    # Where it worked, adapters that have gone are no excuse.
    if session.options.simulate or not (reading.host.has_rdma or (before and before.worked)):
        return
    group, mode = nic_group(groups, reading.gpus), _working_mode(outcome, groups[0], session.options.eager)
    if group is None:
        outcome.findings.append(nic.not_measured("It needs two whole GPUs, or one that two processes may share."))
    elif mode is None:
        outcome.findings.append(nic.not_measured("The probe failed before it."))
    elif not session.has_time_for_a_hang():
        outcome.findings.append(nic.not_measured("Too little of the timeout was left."))
    else:
        why = nic.why_incomparable(before, group, baseline is not None and baseline.torch == outcome.torch)
        with _most_locked_memory(), _own_xids_excused(outcome) if why else contextlib.nullcontext():
            outcome.findings += _measure(session, group, mode, None if why else baseline)
        if baseline and why and nic.Loopback(**outcome.nic).worked:
            outcome.findings.append(nic.not_compared(why))


def _working_mode(outcome: Outcome, whole_gpus: Group, is_eager: bool) -> str | None:
    """A node that trains only with EAGER runs its jobs that way, so that is what its update must not make worse."""
    codes = {found.code for found in outcome.findings}
    if not outcome.ran or "rank_unkillable" in codes:
        return None
    if all(rank["stage"] == DONE for rank in outcome.ranks[: len(whole_gpus.seats)]) or "cause_peer_to_peer" in codes:
        return "EAGER" if is_eager else "LAZY"
    return "EAGER" if "cause_lazy_loading" in codes else None


def _measure(session: Session, group: Group, mode: str, baseline: Evidence | None) -> list[Finding]:
    """Only a low rate is measured again: the fabric is shared with other nodes' jobs."""
    outcome, rates = session.outcome, Rates()
    before = nic.load_loopback(baseline.nic) if baseline else None
    shared = len(group.devices) == 1
    slow: list[Finding] = []
    for again in range(MEASUREMENTS):
        if again and not (slow and session.has_time_for_a_hang()):
            break
        title = f"{_TITLE}: the rate was low, measuring again" if again else _TITLE
        report, found = session.start(group, title, nic=True, CUDA_MODULE_LOADING=mode)
        now = nic.loopback_of(report, found, group, mode)
        outcome.nic = asdict(now)
        if report.interrupted or (before and (report.was_killed or not report.forked)):
            return [one for one in found if one.code != "nccl_warning"]  # the adapters are not the cause
        verdict = list(nic.judge_loopback(now, before, found, group))
        if now.worked and not shared:
            rates.add(report, group)
            outcome.rates.table.setdefault(NODE, {})[NIC_RATE] = rates.table[NODE][NIC_RATE]
        if not (now.worked and passed(verdict)):
            return verdict + [one for one in found if one.code == "rank_unkillable"]
        slow = list(rates.judge({NODE: baseline.rates.get(NODE, {})} if baseline else {}, simulate=False))
    if shared:
        why = "The rate through the network adapters was not measured: two ranks take turns on one GPU."
        return [finding("not_measured", why, subject="nic")]
    return slow


@contextlib.contextmanager
def _most_locked_memory() -> Iterator[None]:
    """RDMA locks its buffers, and NCCL does not raise the limit. A login's is too low for all but root."""
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    try:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    except (OSError, ValueError):  # only root may
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (limits[1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


@contextlib.contextmanager
def _own_xids_excused(outcome: Outcome) -> Iterator[None]:
    """A stage that never worked here may crash, which the driver logs as the application's fault."""
    earlier = read_log(_LOG_SECONDS)
    yield
    later = None if nic.Loopback(**outcome.nic).worked else read_log(_LOG_SECONDS)
    if earlier and later:
        outcome.excused_events = list((Counter(later.events) - Counter(earlier.events)).elements())
