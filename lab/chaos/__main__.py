"""python -m lab.chaos: the fault campaign. Prints each case, then its figures, and fails on any objection."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Callable

from ..host import CHECKOUT, require_support
from . import guards
from .cases import PAIRS, Case
from .trial import Trial, try_case

_LOGS = CHECKOUT / "gpufleet-report/chaos"
_MOST_AT_ONCE = 8 * (os.cpu_count() or 1)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab.chaos", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help=f"default: 0 to {len(PAIRS) - 1}, and the removed guards")
    parser.add_argument("--only", nargs="+", metavar="FAULT@MOMENT", help="the cases that match, as in 'crash@*'")
    parser.add_argument("--guards", action="store_true", help="only remove the guards")
    parser.add_argument("--list", action="store_true", help="print the cases, and run none")
    return parser.parse_args()


def _campaign_case(case: Case) -> Trial:
    trial = try_case(case)
    _report(trial, f"seed-{case.seed}", not trial.objections, str(case))
    return trial


def _guard_case(guard: guards.Guard) -> Trial:
    trial = guards.try_without(guard)
    missed = guards.is_missed(guard, trial)
    _report(trial, f"without {guard.name}".replace(" ", "-"), missed, f"without {guard.name}")
    return Trial(trial.case, objections=[] if missed else ["the observer did not object"])


def _report(trial: Trial, file_name: str, good: bool, title: str) -> None:
    log = _LOGS / f"{file_name}.log"
    log.write_text(trial.log)
    details = "".join(f"\n       {line}" for line in [*trial.objections[:4], *([] if good else [str(log)])])
    print(f"{'ok' if good else 'FAIL':5}{title}: {', '.join(trial.ends)}{details}", flush=True)


def _idle_share() -> float:
    def ticks() -> list[int]:
        return [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]

    before = ticks()
    time.sleep(2)
    spent = [now - then for now, then in zip(ticks(), before)]
    return spent[3] / sum(spent)


def _run_all(jobs: list[Callable[[], Trial]]) -> list[Trial]:
    """Many cases mostly wait, so the next starts whenever the machine has time for it."""
    futures: list[Future[Trial]] = []
    with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        for job in jobs:
            while (running := sum(not future.done() for future in futures)) > 1:
                if _idle_share() > 0.08 and running < _MOST_AT_ONCE:
                    break
            futures.append(pool.submit(job))
    return [future.result() for future in futures]


def main() -> int:
    args = arguments()
    seeds = args.seeds or ([] if args.guards else range(len(PAIRS)))
    cases = [c for c in map(Case.of, seeds) if any(fnmatch.fnmatch(c.name, each) for each in args.only or "*")]
    removed = guards.GUARDS if args.guards or not (args.seeds or args.only) else ()
    if args.list or not (cases or removed):
        print("\n".join(map(str, cases)) or "No case matches.")
        return 0 if cases else 2
    require_support()
    _LOGS.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    trials = _run_all([*(partial(_campaign_case, c) for c in cases), *(partial(_guard_case, g) for g in removed)])
    played, without_guards = trials[: len(cases)], trials[len(cases) :]
    failed = [str(trial.case.seed) for trial in played if trial.objections]
    ends = Counter(trial.ends[0] for trial in played if trial.ends)
    print(
        f"\n{len(played)} cases in {(time.monotonic() - began) / 60:.0f} min, {len(failed)} with objections (target 0)."
    )
    print(f"The struck node ended: {', '.join(f'{end} {count}' for end, count in ends.most_common())}.")
    if removed:
        print(f"The observer noticed {sum(not t.objections for t in without_guards)} of {len(removed)} removed guards.")
    if failed:
        print(f"Replay: make chaos SEEDS='{' '.join(failed)}'")
    return 1 if any(trial.objections for trial in trials) else 0


if __name__ == "__main__":
    sys.exit(main())
