"""Durations, as people and Slurm write them."""

from __future__ import annotations

import re

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,6}(?:\.[0-9]+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)"
WITH_UNITS = re.compile(rf"\+?\s*(?:{_PART}\s*)+", re.I | re.A)
_AS_IN_SLURM = re.compile(r"(?:([0-9]{1,3})-)?([0-9]{1,3}):([0-5][0-9]):([0-5][0-9])")


def parse_duration(value: object) -> int:
    """Seconds. A bare number is seconds too."""
    text = " ".join(str(value).split())
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    clock = _AS_IN_SLURM.fullmatch(text)
    if clock:
        return sum(int(number or 0) * _UNITS[unit] for number, unit in zip(clock.groups(), "dhms"))
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise ValueError(f"{text} could be hours and minutes, or minutes and seconds. Write it like 1h30m or 01:30:00.")
    if not WITH_UNITS.fullmatch(text):
        raise ValueError(f"{value!r} is not a duration like 90s, 20m, 1h30m or 01:30:00.")
    return round(sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text.lower())))
