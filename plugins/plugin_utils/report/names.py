"""Nodes' names, in order and in short."""

from __future__ import annotations

import re
from typing import Iterable

_NUMBERED = re.compile(r"(.*?)([0-9]{0,12})", re.DOTALL)


def natural(name: str) -> str:
    """Sorts gpu2 before gpu10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


def ranges(names: Iterable[str]) -> str:
    """All of them, as Slurm and driver_update_nodes read them: gpu[001-040,043],login."""
    families: dict[tuple[str, bool], list[str]] = {}
    for name in sorted(set(names), key=lambda name: (natural(name), name)):
        parts = _NUMBERED.fullmatch(name)
        prefix, number = parts.groups() if parts else (name, "")
        families.setdefault((prefix, bool(number)), []).append(number)
    return ",".join(
        prefix + (numbers[0] if len(numbers) == 1 else f"[{_runs(numbers)}]")
        for (prefix, _numbered), numbers in families.items()
    )


def _runs(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        # A range has the width of its first number.
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
