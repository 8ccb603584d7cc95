"""The fleet's verdict on a node: how it compares with its peers, the accepted nodes of the same build and software."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Iterator, Sequence

from ..catalog.reading import finding
from ..findings import Finding, passed
from ..gpu.judge_links import LEAST_SPEED_SHARE
from .estimates import LEAST_PEERS, norm_of
from .record import Record, changes_between
from .sample import NVLINK_SPEED, NVLINKS, PCIE_LANES, PORTS, Sample, printable, title

MEASUREMENTS = 3
LEAST_PEERS_FOR_LINKS = 3  # of two nodes that differ, either may be the odd one
_BY_DESIGN = "If the node is built that way, resume it by hand."
ACTIONS = {
    "slower_than_peers": f"Check its cooling, power limits and slots. {_BY_DESIGN}",
    "fell_behind_peers": "Reboot, and check its cooling and power limits. If more nodes do this, suspect the driver.",
    "fewer_nvlinks_than_peers": f"Reboot. If the links stay down, call hardware service. {_BY_DESIGN}",
    "nvlink_slower_than_peers": f"Reboot. If the link stays slow, call hardware service. {_BY_DESIGN}",
    "pcie_narrower_than_peers": f"Power-cycle the node. If it stays narrow, have the GPU reseated. {_BY_DESIGN}",
    "fewer_ports_than_peers": f"Check the ports with ibstat, and their cables. {_BY_DESIGN}",
}
# The code, what is said, and the least share of the peers' value that passes.
_LINKS = {
    NVLINKS: ("fewer_nvlinks_than_peers", "Its GPUs have {:g} NVLinks up in all", 1),
    NVLINK_SPEED: ("nvlink_slower_than_peers", "Its slowest NVLink has {:g} GB/s", LEAST_SPEED_SHARE),
    PCIE_LANES: ("pcie_narrower_than_peers", "Its GPUs have {:g} PCIe lanes in all", 1),
    PORTS: ("fewer_ports_than_peers", "Its count of active RDMA ports is {:g}", 1),
}


@dataclass(frozen=True)
class NodeVerdict:
    findings: list[Finding]
    measure_again: bool  # the failures are not final: check the node once more, and ask again

    @property
    def passed(self) -> bool:
        return passed(self.findings)


def judge_node(record: Record, node: str, before: Sample, afters: Sequence[Sample]) -> NodeVerdict:
    """`afters` are its checks since the update, oldest first. The best of each value counts."""
    found = [*_judge_links(record, node, afters), *_judge_rates(record, node, before, afters)]
    return NodeVerdict(found, measure_again=not passed(found) and len(afters) < MEASUREMENTS)


def enter_node(record: Record, node: str, before: Sample, afters: Sequence[Sample]) -> NodeVerdict:
    """Judge a node that has passed the gate, and note what the change did to it, unless it is sick by itself."""
    verdict = judge_node(record, node, before, afters)
    failures = {found.code for found in verdict.findings if found.severity == "fail"}
    if verdict.measure_again or failures - {"fell_behind_peers"}:
        record.drop_change(node, before, afters[-1])
    else:
        record.add_change(node, before, afters[-1])
    return verdict


def _judge_links(record: Record, node: str, afters: Sequence[Sample]) -> Iterator[Finding]:
    peers = record.links_like(afters[-1])
    for name, (code, text, least_share) in _LINKS.items():
        seen = [after.links[name] for after in afters if name in after.links]
        values = sorted(peers.values(name, without=node))
        if seen and len(values) >= LEAST_PEERS_FOR_LINKS:
            best = max(seen, key=lambda link: link.value)
            usual = values[len(values) // 3]  # what two peers in three have
            if best.value < least_share * usual:
                message = f"{text.format(best.value)}, where most of {len(values)} accepted nodes have {usual:g}."
                yield _failure(code, message, best.gpu, name)


def _judge_rates(record: Record, node: str, before: Sample, afters: Sequence[Sample]) -> Iterator[Finding]:
    latest = afters[-1]
    if latest.simulated:
        return
    peers, uncompared = record.rates_like(latest), []
    for name in sorted({name for after in afters for name in after.rates}):
        values = peers.values(name, without=node)
        norm = norm_of(values)
        best = max((after.rates[name] for after in afters if name in after.rates), key=lambda rate: rate.slowest)
        if not norm:
            uncompared.append(title(name))
        elif best.slowest < norm.floor:
            share = best.slowest / norm.median
            message = (
                f"{title(name)} of {printable(best.device)} is {best.slowest:g}, {share:.0%} of the "
                f"{norm.median:.4g} of {len(values)} accepted nodes."
            )
            own = _own_change(record, node, before, latest, name)
            if own is None:
                yield _failure("slower_than_peers", f"{message} Its baseline has no such rate.", best.gpu, name)
            elif own < math.log(share) / 2:
                yield _failure("fell_behind_peers", f"{message} It fell behind during the update.", best.gpu, name)
            else:
                yield _failure("slower_than_peers", f"{message} It was behind before the update.", best.gpu, name)
    if uncompared:
        why = f"fewer than {LEAST_PEERS} like it have been accepted"
        yield finding("not_measured", f"Not compared with other nodes, as {why}: {', '.join(uncompared)}.")


def _own_change(record: Record, node: str, before: Sample, after: Sample, rate: str) -> float | None:
    """How the rate of its slowest device moved, beyond what the update did to other nodes."""
    if rate not in changes_between(before, after):
        return None
    others = record.changes_like(before, after).values(rate, without=node)
    return math.log(after.rates[rate].slowest) - math.log(before.rates[rate].slowest) - statistics.median(others or [0])


def _failure(code: str, message: str, gpu: str | None, subject: str) -> Finding:
    return Finding(code, "fail", message, ACTIONS[code], gpu, subject)
