"""Show how often the fleet's verdicts stop a slower driver and a good one, beside two simpler rules."""

from __future__ import annotations

import argparse
import statistics
import sys
from dataclasses import dataclass, replace
from typing import Literal

from .fleet import Conditions
from .simulation import Tally, simulate

SEED = 71_449  # no rule or constant was chosen on this one
QUIET = Conditions()
ROUGH = Conditions(heavy_tails=True, sick_share=0.02)
_TARGETS = {
    "stop": "at least 95% stopped",
    "go on": "under 1% stopped, under 1 in 1,000 healthy nodes held",
    "none": "no target",
}


@dataclass(frozen=True)
class Case:
    title: str
    conditions: Conditions
    nodes: int
    rollouts: int
    target: Literal["stop", "go on", "none"]

    def is_met(self, tally: Tally) -> bool:
        stopped = len(tally.stopped_at) / tally.rollouts
        if self.target == "go on":
            return stopped < 0.01 and tally.healthy_held < tally.healthy / 1000
        return self.target == "none" or stopped >= 0.95


CASES = (
    Case("5% slower", replace(QUIET, slowdown=0.05), 12, 2000, "stop"),
    Case("No slower", QUIET, 1000, 120, "go on"),
    Case("No slower, rough", ROUGH, 1000, 60, "go on"),
    Case("No slower, 10% of noise", replace(QUIET, run_noise=0.1), 1000, 120, "go on"),
    Case("No slower, 10% of noise, rough", replace(ROUGH, run_noise=0.1), 1000, 30, "go on"),
    # Chance does most while there are few nodes, and short rollouts are cheap.
    Case("No slower, 10% of noise", replace(QUIET, run_noise=0.1), 20, 2000, "go on"),
    Case("No slower, rough", ROUGH, 20, 1000, "go on"),
    Case("5% slower, rough", replace(ROUGH, slowdown=0.05), 12, 1000, "none"),
    Case("20% slower", replace(QUIET, slowdown=0.2), 12, 200, "none"),
    Case("20% slower on a third of the nodes", replace(QUIET, slowdown=0.2, slowed_share=1 / 3), 100, 40, "none"),
    Case("5% slower, 10% of noise", replace(QUIET, slowdown=0.05, run_noise=0.1), 1000, 10, "none"),
    Case("1% slower, which is within the margin", replace(QUIET, slowdown=0.01), 1000, 10, "none"),
    Case("No slower, rough, heavy tails between nodes too", replace(ROUGH, heavy_node_tails=True), 1000, 10, "none"),
)


def show(rule: str, tally: Tally) -> None:
    stopped = f"{len(tally.stopped_at)} ({len(tally.stopped_at) / tally.rollouts:.1%})"
    after = f"{statistics.median(tally.stopped_at):.0f}" if tally.stopped_at else "-"
    sick = f"{tally.sick_held / tally.sick:.0%}" if tally.sick else "-"
    held, falls = 1000 * tally.healthy_held / tally.healthy, tally.stopped_by_a_fall
    print(f"  {rule:14}{stopped:>16}{after:>14}{held:24.2f}{sick:>12}{falls:>22}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.verdicts", description=__doc__)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--times", type=float, default=1, help="run this many times as many rollouts")
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(CASES)), default=range(len(CASES)))
    arguments = parser.parse_args()
    print("The noise is assumed, until `make test-gpu` has measured it: 1.5% between runs and 3% between nodes.")
    print("Rough: heavy tails between runs, and 2% of the nodes sick. Each node has 4 GPUs and 5 rates.")
    print(f"  {'rule':14}{'stopped':>16}{'at node':>14}{'healthy held, in 1,000':>24}{'sick held':>12}", end="")
    print(f"{'stops at a real fall':>22}")
    misses = 0
    for case in (CASES[number] for number in arguments.cases):
        rollouts = max(1, round(case.rollouts * arguments.times))
        tallies = simulate(case.conditions, case.nodes, rollouts, arguments.seed)
        is_met = case.is_met(tallies["ours"])
        misses += not is_met
        outcome = "" if case.target == "none" else ": met" if is_met else ": MISSED"
        print(f"{case.title}; {rollouts} rollouts of {case.nodes} nodes; {_TARGETS[case.target]}{outcome}")
        for rule, tally in tallies.items():
            show(rule, tally)
        sys.stdout.flush()
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
