"""The fleet's verdict on a node: how it compares with its peers, the accepted nodes of the same build and software."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from ..catalog.peers import finding
from ..findings import Finding, passed
from ..gpu.judge_links import LEAST_SPEED_SHARE
from ..probe.payload.protocol import NIC_RATE
from .estimates import LEAST_PEERS, LEAST_SHORTFALL, noise_of, norm_of
from .record import Record, Table, changes_between
from .sample import NVLINK_SPEED, NVLINKS, PCIE_LANES, PORTS, Sample, as_a_name, title

MEASUREMENTS = 3
LEAST_PEERS_FOR_LINKS = 3  # of two nodes that differ, either may be the odd one
_HALVED = 0.52  # with room for rounding, and below every floor of the gate
_LATEST_NODES, _MOST_FALLEN = 20, 1  # more other nodes with such a loss are no accident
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
    blames_the_change: bool = False  # the gate's failure stands, and the fleet has nothing to add

    @property
    def passed(self) -> bool:
        return passed(self.findings) and not (self.measure_again or self.blames_the_change)


_THE_GATES = NodeVerdict([], measure_again=False, blames_the_change=True)


def judge_node(record: Record, node: str, before: Sample, afters: Sequence[Sample]) -> NodeVerdict:
    """`afters` are its checks since the update, oldest first. The best of each value counts."""
    found = [*_judge_links(record, node, afters), *_judge_rates(record, node, before, afters)]
    return NodeVerdict(found, measure_again=not passed(found) and len(afters) < MEASUREMENTS)


def enter_node(
    record: Record,
    node: str,
    before: Sample,
    afters: Sequence[Sample],
    *,
    dropped: Mapping[str, float] | None = None,
    is_unlike: bool = False,
) -> NodeVerdict:
    """Judge a node, and note what the change did to it, unless it is sick by itself.

    It has passed the gate, or has failed only for the rates that have `dropped`, each to that share of its baseline.
    One that `is_unlike` its peers by design is not compared with them.
    """
    verdict = NodeVerdict([], False) if is_unlike else judge_node(record, node, before, afters)
    # Only enough peers can show that a rate was not halved, but measured far too high in the baseline.
    peers = record.rates_like(afters[-1])
    halved = (name for name, share in (dropped or {}).items() if share <= _HALVED)
    if any(is_unlike or len(peers.values(name, without=node)) < LEAST_PEERS for name in halved):
        return _THE_GATES
    if dropped and len(afters) < MEASUREMENTS:
        verdict = NodeVerdict([], measure_again=True)
    elif dropped:
        real = {
            name: share for name, share in dropped.items() if is_unlike or not _keeps_up(record, node, afters, name)
        }
        verdict = _with_drops(verdict, record.changes_like(before, afters[-1]), node, real)
    if verdict.blames_the_change:
        return verdict
    failures = {found.code for found in verdict.findings if found.severity == "fail"}
    if verdict.measure_again or failures - {"fell_behind_peers"}:
        record.drop_change(node, before, afters[-1])
    else:
        record.add_change(node, before, afters[-1])
    return verdict


def _keeps_up(record: Record, node: str, afters: Sequence[Sample], rate: str) -> bool:
    """Then its baseline was high by chance, or the change slows all nodes, which is for the verdict on the driver."""
    peers = record.rates_like(afters[-1]).values(rate, without=node)
    best = max((after.rates[rate].slowest for after in afters if rate in after.rates), default=0)
    return bool(peers) and best >= (1 - LEAST_SHORTFALL) * statistics.median_high(peers)


def _with_drops(verdict: NodeVerdict, changes: Table, node: str, dropped: Mapping[str, float]) -> NodeVerdict:
    """What the same change did to other nodes tells a node's own fault from the change's doing."""
    found = []
    for name, share in sorted(dropped.items()):
        others = changes.values(name, without=node)
        if len(others) < LEAST_PEERS:
            return _THE_GATES
        much = max(-math.log(share) / 2, noise_of(others))
        if sum(-change > much for change in others[-_LATEST_NODES:]) > _MOST_FALLEN:
            return _THE_GATES
        message = f"{title(name)} is {share:.0%} of its baseline, unlike on {len(others)} nodes with this update."
        found.append(_failure("fell_behind_peers", message, None, name))
    return NodeVerdict([*found, *verdict.findings], measure_again=False)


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
    # The rate through the adapters depends on where the node is cabled, and on other nodes' jobs.
    for name in sorted({name for after in afters for name in after.rates} - {NIC_RATE}):
        values = peers.values(name, without=node)
        norm = norm_of(values)
        best = max((after.rates[name] for after in afters if name in after.rates), key=lambda rate: rate.slowest)
        if not norm:
            uncompared.append(title(name))
        elif best.slowest < norm.floor:
            share = best.slowest / norm.median
            message = (
                f"{title(name)} of {as_a_name(best.device)} is {best.slowest:g}, {share:.0%} of the "
                f"{norm.median:.4g} of {len(values)} accepted nodes."
            )
            own = _own_change(record, node, before, latest, name)
            if own is None:
                yield _failure("slower_than_peers", f"{message} Its baseline has no such rate.", best.gpu, name)
            elif own < math.log(share) / 2:
                yield _failure("fell_behind_peers", f"{message} It fell behind during the update.", best.gpu, name)
            else:
                yield _failure("slower_than_peers", f"{message} It was behind in its baseline too.", best.gpu, name)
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
    return finding(code, message, gpu, subject)
