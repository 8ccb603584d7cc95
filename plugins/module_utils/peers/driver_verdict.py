"""The fleet's verdict on a change, such as a new driver: how each rate moved, and whether the rollout must stop."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .estimates import mean_of, without_outliers
from .record import MOST_NODES, SIMULATED, Record, Table
from .sample import as_a_name, title

DEFAULT_MARGIN = 0.02
# That any rate's interval ever misses. Half of it is on the slow side, where a miss could stop a good driver.
_CHANCE = 0.015
# A full table drops a node for each that it gains, and so gives chance a new try each time.
_STRICTER_WHEN_FULL = 100
_STRICTER_WHEN_PICKED = 10  # values that were kept for their likeness understate the noise
_ERRORS_PAST_THE_MARGIN = 2


@dataclass(frozen=True)
class RateChange:
    """Changes are shares of the rate before: -0.07 is 7% slower."""

    rate: str
    nodes: int
    set_aside: int  # further nodes, whose change was far from the others'
    change: float
    low: float | None  # both None while there are too few nodes
    high: float | None
    stops: bool

    @property
    def sentence(self) -> str:
        name, on_nodes = title(self.rate), f"on {_nodes(self.nodes)}"
        if self.low is None or self.high is None:
            return f"{name} has changed by {self.change:+.1%} {on_nodes}: too few to tell"
        if self.low <= 0 <= self.high:
            return f"{name} shows no clear change ({self.low:+.1%} to {self.high:+.1%}) {on_nodes}"
        least, most = sorted((abs(self.low), abs(self.high)))
        way = "slower" if self.change < 0 else "faster"
        return f"{name} is {_percent(abs(self.change))}% {way} ({_percent(least)} to {_percent(most)}) {on_nodes}"


@dataclass(frozen=True)
class DriverVerdict:
    before: str
    after: str
    simulated: bool
    rates: list[RateChange]  # the greatest loss first
    unpaired: int  # nodes whose baseline has no rates to compare with

    @property
    def stops(self) -> bool:
        return any(rate.stops for rate in self.rates)

    @property
    def sentence(self) -> str:
        """If it stops, only the rates that stop it."""
        parts = [rate.sentence for rate in self.rates if rate.stops or not self.stops]
        if self.unpaired and not self.stops:
            parts.append(f"the change was not measured on {_nodes(self.unpaired)}, for lack of comparable rates before")
        if self.simulated:
            parts.append("simulated rates stop nothing")
        return f"from {as_a_name(self.before)} to {as_a_name(self.after)}, {'; '.join(parts)}"


def judge_driver(record: Record, margin: float = DEFAULT_MARGIN) -> list[DriverVerdict]:
    """One verdict for each before and after. `margin` is the share of a rate that the site is ready to lose."""
    if not 0 <= margin <= 1:
        raise ValueError(f"The margin must be a share from 0 to 1, and is {margin!r}.")
    return [_judge(table, margin) for table in record.changes if table.nodes]


def _judge(table: Table, margin: float) -> DriverVerdict:
    simulated = SIMULATED in table.key
    measured = {name: table.values(name) for name in sorted(table.columns)}
    measured = {name: changes for name, changes in measured.items() if changes}
    chance = _CHANCE / max(1, len(measured)) / (_STRICTER_WHEN_FULL if len(table.nodes) >= MOST_NODES else 1)
    rates = [_rate_change(name, changes, chance, 1 if simulated else margin) for name, changes in measured.items()]
    unpaired = len(table.nodes) - max(map(len, measured.values()), default=0)
    return DriverVerdict(table.key[0], table.key[1], simulated, sorted(rates, key=lambda rate: rate.change), unpaired)


def _rate_change(name: str, changes: list[float], chance: float, margin: float) -> RateChange:
    kept = without_outliers(changes)
    mean = mean_of(kept, chance if len(kept) == len(changes) else chance / _STRICTER_WHEN_PICKED)
    low = high = None
    stops = False
    if mean.radius is not None:
        low, high = _share(mean.value - mean.radius), _share(mean.value + mean.radius)
        stops = high < 0 and _share(mean.value + _ERRORS_PAST_THE_MARGIN * mean.standard_error) < -margin
    return RateChange(name, len(kept), len(changes) - len(kept), _share(mean.value), low, high, stops)


def _share(logarithm: float) -> float:
    return math.expm1(min(logarithm, 10))  # the first interval can be too wide for a float


def _percent(share: float) -> str:
    return f"{100 * share:.0f}" if share >= 0.01 else f"{100 * share:.1g}"


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"
