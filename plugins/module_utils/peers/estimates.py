"""The statistics behind both verdicts. Noise is estimated from the data, and is taken to be a share of the rate."""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

LEAST_PEERS = 5
LEAST_SHORTFALL = 0.1  # however alike its peers are, a node may be this much slower
_DEVIATIONS = 4.0
_DEVIATIONS_FOR_FEW = 25.0  # divided by the number of values: a few may lie close together by chance
_DEVIATIONS_OF_NOISE = 3.0
_MAD_TO_DEVIATION = 1.4826
_MOST_SET_ASIDE = 0.2  # more odd nodes than this share are no accident
_LEAST_KEPT = 8  # to pick fewer for their likeness would make up a certainty
_PRIOR_WEIGHT = 0.2  # makes the interval narrowest for a change of about twice the noise
_LEAST_NOISE = 0.005  # a few nodes that agree more closely may do so by luck, or by rounding


class Norm(NamedTuple):
    median: float
    floor: float  # a rate below it is an outlier


class Mean(NamedTuple):
    value: float
    standard_error: float
    radius: float | None  # of the interval; None while there are too few values


def norm_of(rates: Sequence[float]) -> Norm | None:
    if len(rates) < LEAST_PEERS:
        return None
    logs = sorted(map(math.log, rates))
    middle = _median(logs)
    return Norm(math.exp(middle), math.exp(middle - _reach(logs, middle)))


def without_outliers(changes: Sequence[float]) -> list[float]:
    """A node that fell sick at its reboot, or got well, would otherwise hide what the driver does to the rest."""
    ordered = sorted(changes)
    middle = _median(ordered)
    reach = _reach(ordered, middle)
    kept = [change for change in ordered if middle - reach <= change <= middle + reach]
    return kept if len(kept) >= max(_LEAST_KEPT, (1 - _MOST_SET_ASIDE) * len(ordered)) else ordered


def noise_of(changes: Sequence[float]) -> float:
    """How far chance alone moves a rate."""
    return _DEVIATIONS_OF_NOISE * _deviation(changes, _median(sorted(changes)))


def mean_of(values: Sequence[float], chance: float) -> Mean:
    """With an interval that may be looked at after every value: the chance that it ever misses is at most `chance`.

    It holds each mean that a sequential t-test has not refuted. The test's Bayes factor, for a normal prior on the
    mean in units of the noise, is a martingale, so it ever reaches 1 / chance with at most that probability.
    """
    count = len(values)
    mean = sum(values) / count
    if count < 2:
        return Mean(mean, math.inf, None)
    noise = math.sqrt(sum([(value - mean) * (value - mean) for value in values]) / (count - 1))
    standard_error = max(noise, _LEAST_NOISE) / math.sqrt(count)
    prior = _PRIOR_WEIGHT / (count + _PRIOR_WEIGHT)
    bound = (chance * math.sqrt(prior)) ** (-2 / count)
    if prior * bound >= 1:
        return Mean(mean, standard_error, None)
    return Mean(mean, standard_error, standard_error * math.sqrt((count - 1) * (bound - 1) / (1 - prior * bound)))


def _median(ordered: Sequence[float]) -> float:
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _deviation(values: Sequence[float], middle: float) -> float:
    return _MAD_TO_DEVIATION * _median(sorted([abs(value - middle) for value in values]))


def _reach(logs: Sequence[float], middle: float) -> float:
    """How far from the median a healthy value may lie."""
    deviation = _deviation(logs, middle)
    return max(-math.log(1 - LEAST_SHORTFALL), (_DEVIATIONS + _DEVIATIONS_FOR_FEW / len(logs)) * deviation)
