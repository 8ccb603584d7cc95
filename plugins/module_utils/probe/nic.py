"""Judge the all-reduce through the network adapters. It fails a node only for what worked in the node's baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator

from ..catalog.probe import finding
from ..findings import Finding
from .layout import Group
from .nccl_network import is_rdma
from .report import Report

LEAST_GPUDIRECT_SHARE = 0.9  # of the baseline's: where only some connections have it, their number may move it a little
UNLIMITED = -1
_STAGE = "The all-reduce through the network adapters"
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("transport", "problem"), (str, type(None))),
    "gpudirect": dict,
    "loading_mode": str,
    "memlock": (int, type(None)),
}


@dataclass(frozen=True)
class Loopback:
    """What the stage saw. Its rate is kept with the other rates."""

    transport: str | None
    gpudirect: dict[str, float]  # by UUID, the share of the GPU's connections that used GPUDirect RDMA
    loading_mode: str
    memlock: int | None  # the ranks' limit on locked memory, in bytes
    problem: str | None  # why it did not run to its end with the right sums

    @property
    def worked(self) -> bool:
        return self.problem is None and is_rdma(self.transport)


def load_loopback(stored: dict[str, Any]) -> Loopback | None:
    """Raises TypeError if it is damaged."""
    if not stored:
        return None
    loopback = Loopback(**stored)
    whole = all(isinstance(stored[name], kind) for name, kind in _KINDS.items())
    if not whole or not all(isinstance(share, (int, float)) for share in loopback.gpudirect.values()):
        raise TypeError("nic")
    return loopback


def loopback_of(report: Report, found: list[Finding], group: Group, loading_mode: str) -> Loopback:
    """`found` is what the probe's own rules say. Its warnings only explain here, since a shared fabric has many."""
    network = report.network
    problems = [one.message for one in found if one.severity == "fail" and one.code != "nccl_warning"]
    silent = [number for number in range(len(group.seats)) if not network.is_connected(number)]
    if silent:
        problems.append(f"NCCL's log shows no network connection for ranks {silent}.")
    gpudirect = {
        device: network.gpudirect_share([number for number, seat in enumerate(group.seats) if seat.device == device])
        for device in group.devices
    }
    memlock = next((rank.facts["memlock"] for rank in report.ranks if "memlock" in rank.facts), None)
    warnings = [one.message for one in found if one.code == "nccl_warning"]
    problem = " ".join(problems[:1] + warnings) if problems else None
    return Loopback(network.transport, gpudirect, loading_mode, memlock, problem)


def not_measured(why: str) -> Finding:
    return finding("not_measured", f"{_STAGE} was not measured. {why}", subject="nic")


def not_compared(why: str) -> Finding:
    return finding("not_measured", f"{_STAGE} was not compared with the baseline, {why}.", subject="nic")


def why_incomparable(before: Loopback | None, group: Group, same_torch: bool) -> str | None:
    if before is None:
        return "which lacks it"
    if not before.worked:
        return "where it did not work"
    if not same_torch:
        return "which ran on another torch, and so on another NCCL"
    return None if set(before.gpudirect) == set(group.devices) else "which ran on other GPUs"


def judge_loopback(now: Loopback, before: Loopback | None, found: list[Finding], group: Group) -> Iterator[Finding]:
    """`before` is a baseline that worked and is comparable, or None."""
    if before is None:
        if not now.worked:
            yield not_measured(now.problem or f"NCCL took {now.transport}, and no RDMA adapter.")
        return
    earlier = f"before the update{', with EAGER' if before.loading_mode != now.loading_mode == 'LAZY' else ''}"
    if any(one.code == "collective_wrong" for one in found):
        yield finding("nic_wrong", f"{_STAGE} was right {earlier}. {now.problem}")
    elif now.problem and _may_lock_less(now.memlock, before.memlock):
        limit = f"The probe may lock only {(now.memlock or 0) >> 10} KiB of memory, which is less than in the baseline."
        yield not_measured(f"{limit} {now.problem}")
    elif now.problem:
        yield finding("nic_failed", f"{_STAGE} worked {earlier}. {now.problem}")
    elif not now.worked:
        yield finding("rdma_lost", f"NCCL falls back to {now.transport}, and used {before.transport} {earlier}.")
    else:
        for device, gpu in {seat.device or "": seat.gpu for seat in group.seats}.items():
            new, old = now.gpudirect[device], before.gpudirect[device]
            if new < LEAST_GPUDIRECT_SHARE * old:
                message = f"{new:.0%} of its network connections use GPUDirect RDMA, and {old:.0%} did {earlier}."
                yield finding("gpudirect_lost", message, gpu)


def _may_lock_less(now: int | None, before: int | None) -> bool:
    if now is None or before is None or now == UNLIMITED:
        return False
    return before == UNLIMITED or now < before
