"""Run the whole check many times on this machine's GPUs, and print what a bug report needs."""

from __future__ import annotations

import argparse
import os
import platform
import re
import statistics
import sys
import time
from collections import Counter

from ..torchrun import REPOSITORY, RunFailed, spread, time_torchrun, timed, verdict
from .series import Series

RUNS = 20
SECONDS = 460  # under 8 minutes
TORCHRUN_ROUNDS = 3
TORCHRUN_SECONDS = 90
H100_SECONDS = 4.2
# An ordinary user may not read the kernel log. A container sees all of the host's PCI bus, and none of its daemons.
EXCUSED = {"kernel_log_unreadable", "gpu_missing", "gpus_hidden", "fabric_manager_down"}
_VERSIONS = """import torch
nccl = ".".join(map(str, torch.cuda.nccl.version())) if torch.version.cuda else None
print(f"torch {torch.__version__}, CUDA {torch.version.cuda}, NCCL {nccl}")"""


def start(series: Series, limit: float) -> None:
    series.check(limit)
    failures = {found["code"] for found in series.baseline["findings"] if found["severity"] == "fail"}
    if failures - EXCUSED or not series.baseline["evidence"]["probe_finished"]:
        raise RunFailed(f"The baseline failed, with {series.title}.\n{series.baseline['log']}".strip())


def measure(layouts: list[Series], torchrun: list[float], runs: int, deadline: float) -> None:
    """Fills its two lists as it goes, so that what was measured outlasts a failure."""

    def left() -> float:
        return max(deadline - time.monotonic(), 1)

    (every,) = layouts
    start(every, left())
    evidence = every.baseline["evidence"]
    whole = [gpu["bus_id"] for gpu in evidence["gpus"] if gpu["uuid"] in evidence["rates"]]
    if whole:
        layouts.append(Series("two ranks on one GPU", {**every.arguments, "ranks": 2, "devices": whole[:1]}))
        start(layouts[1], left())
    longest = 0.0
    for run in range(runs):
        began = time.monotonic()
        if left() < 2 * longest:  # a check that is short of time would give a false alarm of our own making
            return
        for series in layouts:
            series.check(left())
        longest = max(longest, time.monotonic() - began)
        if whole and run == len(torchrun) <= TORCHRUN_ROUNDS and left() > TORCHRUN_SECONDS:
            try:
                torchrun.append(time_torchrun(sys.executable, len(whole), simulate=False, limit=TORCHRUN_SECONDS))
            except RunFailed as error:  # it is only the yardstick, and is not tried again
                print(error, file=sys.stderr)
        print(f"Round {run + 1} of {runs} is done.", file=sys.stderr)


def show_machine(first: Series) -> None:
    release = re.findall(r"^version: (.*)", (REPOSITORY / "galaxy.yml").read_text(), re.MULTILINE)[0]
    system = f"{platform.platform()}, {os.cpu_count()} cores"
    print(f"gpufleet.driver {release}, Python {platform.python_version()}, {system}")
    if first.baseline:
        models = Counter(gpu["name"] for gpu in first.baseline["evidence"]["gpus"])
        gpus = ", ".join(f"{count} x {name}" for name, count in models.items()) or "No GPU"
        print(f"{gpus}, driver {first.baseline['driver_version']}")


def show_series(series: Series) -> None:
    print(f"\nWith {series.title}:")
    if series.results:
        print(f"  {len(series.results)} checks of {spread(series.seconds)}")
        print(f"  {len(series.alarms)} false alarms; {series.measured_again} measured a low rate again")
    for device, name, reference, values in series.rates():
        shares = (f"{value / reference:4.0%}" for value in (min(values), statistics.median(values), max(values)))
        print(f"  {device:<17} {name:<20} baseline {reference:<9g} least, median, most: {' '.join(shares)}")
    for how, count in series.loopbacks().items():
        print(f"  {count} x the all-reduce through the network adapters {how}")
    for found, count in series.findings():
        print(f"  {count} x {found['severity']} {found['code']} {found['gpu'] or ''}: {found['message']}")
        if found["severity"] == "fail":
            print(f"      {found['action']}")
    for line in [f"{count} x {line}" for line, count in series.nccl_warnings().items()] or ["No NCCL WARN"]:
        print(f"  {line}")
    for alarm in series.alarms[:1]:
        print(f"  The log of the first false alarm:\n{alarm['log']}")


def meets_targets(layouts: list[Series], torchrun: list[float], runs: int) -> bool:
    met = []
    for series in layouts:
        alarms, done = len(series.alarms), len(series.results)
        figure = f"{alarms} false alarms in {done} checks with {series.title}"
        met.append(verdict(figure, f"0 in {runs}", not alarms and done == runs))
    if layouts[0].seconds:
        ours, gpus = statistics.median(layouts[0].seconds), layouts[0].baseline["evidence"]["gpus"]
        if torchrun[1:]:  # the first only warms the caches
            ratio = statistics.median(torchrun[1:]) / ours
            print(f"The DDP step alone under torchrun takes {spread(torchrun[1:])}, {ratio:.2f}x the whole check")
        else:
            print("torchrun was not timed")
        if layouts[0].baseline["evidence"]["nic"]:
            print("The check's time includes a second start of the probe, for the network adapters")
        elif len(gpus) == 1 and "H100" in gpus[0]["name"]:
            met.append(verdict(f"{ours:.2f} s on one H100", f"{H100_SECONDS} s", ours <= H100_SECONDS))
    return all(met)


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--runs", type=int, choices=range(1, 1001), default=RUNS, metavar="1..1000")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="stop early rather than take longer")
    parser.add_argument("--user", help="who runs the probe, if you are root")
    options = parser.parse_args()
    layouts = [Series("one rank for each GPU", {"user": options.user})]
    torchrun: list[float] = []
    versions = failure = ""
    try:
        versions = timed([sys.executable, "-c", _VERSIONS], limit=options.seconds)[1]
        measure(layouts, torchrun, options.runs, began + options.seconds)
    except RunFailed as error:
        failure = str(error)
    print(f"```\n{versions.strip() or 'No torch. Name a Python that has it: make test-gpu PYTHON=/path/to/python'}")
    show_machine(layouts[0])
    for series in layouts:
        if series.baseline:
            show_series(series)
    print(f"\n{failure}".rstrip())
    met = meets_targets(layouts, torchrun, options.runs)
    print(f"This took {time.monotonic() - began:.0f} s.\n```")
    return 0 if met and not failure else 1


if __name__ == "__main__":
    sys.exit(main())
