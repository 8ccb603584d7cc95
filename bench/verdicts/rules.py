"""The rules that are compared. Each may check a node three times before it holds it."""

from __future__ import annotations

from typing import Protocol

from ansible_collections.gpufleet.driver.plugins.module_utils.peers.driver_verdict import judge_driver
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.node_verdict import MEASUREMENTS, enter_node
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.record import Record
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.sample import sample_of
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.layout import Seat
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import Rates, Table

from .fleet import GPUS, RATES, Node

_SEATS = {str(gpu["uuid"]): Seat(str(gpu["uuid"]), str(gpu["bus_id"]), "H100") for gpu in GPUS}


class Rule(Protocol):
    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        """Whether the node is held, and whether the rollout stops."""


class Verdicts:
    def __init__(self) -> None:
        self._record = Record()

    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        before, afters = sample_of(node.before), [sample_of(node.after(0))]
        while (verdict := enter_node(self._record, name, before, afters)).measure_again:
            afters.append(sample_of(node.after(len(afters))))
        if verdict.passed:
            self._record.add_accepted(name, afters[-1])
        return not verdict.passed, any(each.stops for each in judge_driver(self._record))


class _Threshold:
    """It knows only nodes, so the first one that fails is its verdict on the driver."""

    def fails(self, best: Table, baseline: Table) -> bool:
        raise NotImplementedError

    def judge(self, name: str, node: Node) -> tuple[bool, bool]:
        best: Table = node.after(0)["evidence"]["rates"]
        for number in range(MEASUREMENTS):
            if number:
                again = node.after(number)["evidence"]["rates"]
                best = {key: {rate: max(row[rate], again[key][rate]) for rate in row} for key, row in best.items()}
            if not self.fails(best, node.before["evidence"]["rates"]):
                return False, False
        return True, True


class OwnBaseline(_Threshold):
    """The gate's own code: wide margins against the node's baseline and between its GPUs."""

    def fails(self, best: Table, baseline: Table) -> bool:
        return any(Rates(best, _SEATS).judge(baseline, simulate=False))


class FixedFile(_Threshold):
    """5% below a file, which here has the fleet's true rates on the old driver."""

    def fails(self, best: Table, baseline: Table) -> bool:
        return any(value < 0.95 * RATES[rate] for row in best.values() for rate, value in row.items())


RULES: dict[str, type[Rule]] = {"verdicts": Verdicts, "own baseline": OwnBaseline, "fixed 5%": FixedFile}
