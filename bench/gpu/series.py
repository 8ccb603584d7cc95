"""One layout of ranks, checked again and again against its own baseline."""

from __future__ import annotations

import json
import shlex
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Dict, Iterator

from ..torchrun import timed

Result = Dict[str, Any]
_LAST_WORDS_SECONDS = 10  # for a check that has run out of time to say so


def _describe(loopback: dict[str, Any]) -> str:
    if not loopback:
        return "did not run. It needs an active RDMA adapter"
    shares = ", ".join(f"{share:.0%}" for share in loopback["gpudirect"].values())
    limit = loopback["memlock"]
    memlock = "unknown" if limit is None else "unlimited" if limit < 0 else f"{limit >> 10} KiB"
    ended = "failed" if loopback["problem"] else "ran"
    return f"{ended} over {loopback['transport'] or 'no network'}; GPUDirect RDMA by GPU: {shares}; memlock {memlock}"


@dataclass
class Series:
    title: str
    arguments: dict[str, Any]
    baseline: Result = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def check(self, limit: float) -> None:
        """The first check is the baseline. It also warms the caches, so it is not timed."""
        given = {"python": shlex.quote(sys.executable), "timeout": max(1, int(limit - _LAST_WORDS_SECONDS))}
        given.update(self.arguments, baseline=self.baseline)
        seconds, output = timed([sys.executable, "-m", "bench.gpu.one_check"], json.dumps(given), limit)
        if self.baseline:
            self.results.append(json.loads(output))
            self.seconds.append(seconds)
        else:
            self.baseline = json.loads(output)

    @property
    def alarms(self) -> list[Result]:
        return [result for result in self.results if result["regressed"]]

    @property
    def measured_again(self) -> int:
        return sum("measuring again" in result["log"] for result in self.results)

    def rates(self) -> Iterator[tuple[str, str, float, list[float]]]:
        """Each rate's device, name and baseline, and every later value: a false alarm's too."""
        names = {gpu["uuid"]: gpu["bus_id"] for gpu in self.baseline["evidence"]["gpus"]}
        tables = [result["evidence"]["rates"] for result in self.results]
        for device, row in self.baseline["evidence"]["rates"].items():
            for name, reference in row.items():
                values = [table[device][name] for table in tables if name in table.get(device, {})]
                if values:
                    yield names.get(device, device), name, reference, values

    def loopbacks(self) -> Counter[str]:
        """How the all-reduce through the network adapters went, and in how many checks."""
        return Counter(_describe(result["evidence"]["nic"]) for result in (self.baseline, *self.results))

    def findings(self) -> Iterator[tuple[dict[str, Any], int]]:
        """One of each kind, and the number of checks that had it."""
        checks = [
            {(found["code"], found["gpu"]): found for found in result["findings"]}
            for result in (self.baseline, *self.results)
        ]
        for kind, count in Counter(kind for check in checks for kind in check).items():
            yield next(check[kind] for check in checks if kind in check), count

    def nccl_warnings(self) -> Counter[str]:
        lines = (line for result in (self.baseline, *self.results) for line in result["log"].splitlines())
        return Counter(line[line.index("NCCL WARN") :] for line in lines if "NCCL WARN" in line)
