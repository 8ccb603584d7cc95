"""The rules that are compared. Each check measures up to three times before it fails."""

from __future__ import annotations

from typing import Callable, Protocol

from ansible_collections.gpufleet.driver.plugins.module_utils.peers.driver_verdict import judge_driver
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.node_verdict import MEASUREMENTS, enter_node
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.record import Record
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.sample import Sample, sample_of
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.layout import Seat
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import Rates, Table, lost_shares

from .fleet import GPUS, NEW, RATES, Node, check_of

_SEATS = {str(gpu["uuid"]): Seat(str(gpu["uuid"]), str(gpu["bus_id"]), "H100") for gpu in GPUS}


class Rule(Protocol):
    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        """Whether the node is held, and whether the rollout stops."""


def _measured(node: Node, first: int, fails: Callable[[Table], bool]) -> tuple[Table, int]:
    """The best rates of a check that starts at this measurement, and the number of the next one."""
    best: Table = node.after(first)["evidence"]["rates"]
    following = first + 1
    while following < first + MEASUREMENTS and fails(best):
        again = node.after(following)["evidence"]["rates"]
        best = {key: {rate: max(row[rate], again[key][rate]) for rate in row} for key, row in best.items()}
        following += 1
    return best, following


def _gate(best: Table, baseline: Table) -> set[str]:
    return {found.code for found in Rates(best, _SEATS).judge(baseline, simulate=False)}


class Product:
    """The gate, and then both verdicts. A failure of the gate that stands stops the rollout, as it does by default."""

    def __init__(self) -> None:
        self._record = Record()

    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        before, baseline = sample_of(node.before), node.before["evidence"]["rates"]
        afters: list[Sample] = []
        number, verdict = 0, None
        while verdict is None or verdict.measure_again:
            best, number = _measured(node, number, lambda rates: bool(_gate(rates, baseline)))
            failures = _gate(best, baseline)
            afters.append(sample_of(check_of(best, NEW)))
            if failures - {"rate_dropped"}:
                return True, True
            dropped = lost_shares(best, baseline) if failures else {}
            verdict = enter_node(self._record, name, before, afters, dropped=dropped)
        if verdict.passed:
            self._record.add_accepted(name, afters[-1])
        return not verdict.passed, verdict.blames_the_change or any(each.stops for each in judge_driver(self._record))


class _Threshold:
    """It knows only nodes, so the first one that fails is its verdict on the driver."""

    def fails(self, best: Table, baseline: Table) -> bool:
        raise NotImplementedError

    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        def fails(best: Table) -> bool:
            return self.fails(best, node.before["evidence"]["rates"])

        has_failed = fails(_measured(node, 0, fails)[0])
        return has_failed, has_failed


class OwnBaseline(_Threshold):
    """The gate's own code: wide margins against the node's baseline and between its GPUs."""

    def fails(self, best: Table, baseline: Table) -> bool:
        return bool(_gate(best, baseline))


class FixedFile(_Threshold):
    """5% below a file, which here has the fleet's true rates on the old driver."""

    def fails(self, best: Table, baseline: Table) -> bool:
        return any(value < 0.95 * RATES[rate] for row in best.values() for rate, value in row.items())


RULES: dict[str, type[Rule]] = {"ours": Product, "gate alone": OwnBaseline, "fixed 5%": FixedFile}
