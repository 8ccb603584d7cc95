"""Time the whole ddp_probe module, with all of its checks, beside the DDP step alone under torchrun, on two cores."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys

from .torchrun import REPOSITORY, RunFailed, spread, time_torchrun, timed, verdict

SPEED_UPS = {2: 2.0, 8: 5.0}  # by number of ranks


def time_module(python: str, ranks: int) -> float:
    argv = [sys.executable, "-m", "ansible_collections.gpufleet.driver.plugins.modules.ddp_probe"]
    given = json.dumps({"ANSIBLE_MODULE_ARGS": {"python": python, "ranks": ranks, "simulate": True}})
    seconds, output = timed(argv, given, PYTHONPATH=str(REPOSITORY / "collections"))
    result = json.loads(output)
    if not result["passed"]:
        raise RunFailed(f"The probe failed: {json.dumps(result['findings'], indent=2)}")
    return seconds


def race(python: str, ranks: int, rounds: int) -> bool:
    """They take turns, after a round that warms the caches."""
    times: dict[str, list[float]] = {"probe": [], "plain script": [], "ddp_poc.py": []}
    for _ in range(rounds + 1):
        times["probe"].append(time_module(python, ranks))
        times["plain script"].append(time_torchrun(python, ranks, simulate=True))
        times["ddp_poc.py"].append(time_torchrun(python, ranks, simulate=True, plain=False))
    ratios = {
        name: statistics.median(taken[1:]) / statistics.median(times["probe"][1:]) for name, taken in times.items()
    }
    print(f"{ranks} ranks, load average {os.getloadavg()[0]:.1f}")
    for name, taken in times.items():
        print(f"  {name:<12} {spread(taken[1:])}, {ratios[name]:.2f}x the probe")
    ratio, target = ratios["plain script"], SPEED_UPS[ranks]
    return verdict(f"  {ratio:.2f}x faster than the plain script", f"{target:g}x", ratio >= target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the path of a Python with torch")
    parser.add_argument("--rounds", type=int, choices=range(1, 101), default=5, metavar="1..100")
    options = parser.parse_args()
    if sys.platform == "linux":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    version = timed([options.python, "-c", "import torch; print(torch.__version__)"])[1].strip()
    print(f"torch {version}; medians of {options.rounds} rounds, with their ranges", flush=True)
    met = [race(options.python, ranks, options.rounds) for ranks in SPEED_UPS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunFailed as error:
        sys.exit(str(error))
