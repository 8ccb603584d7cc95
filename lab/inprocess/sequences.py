"""Seeded random sequences of several troubles at once: python -m lab.inprocess.sequences --count N [--seed S]."""

from __future__ import annotations

import argparse
import contextlib
import gc
import sys
import traceback
from collections import Counter
from random import Random
from typing import Any

from .clock import DAY
from .ending import CAUSES, Ending
from .fleet import Fleet
from .machine import BOOT_SECONDS
from .observer import HANDED_OVER, INVALID
from .run import Told
from .speed import speed_up
from .troubles import Troubles

# Long waits are most of the cost.
_SHORT = {"reboot_timeout": "3m", "slurm_timeout": "2m", "timeout": "1m", "install_timeout": "1m"}
_SITE_TASKS = ("reboot_tasks", "after_reboot_tasks", "before_take_tasks")


class Sequence:
    def __init__(self, seed: int) -> None:
        self._random = random = Random(seed)
        conf = {
            "release": random.choice(("22.05", "24.11")),
            "return_to_service": random.choice((0, 1, 1, 2)),
            "slurmd_timeout": random.choice((30, 300)),
        }
        self.fleet = Fleet(random.choice((1, 1, 1, 1, 2, 2, 2, 3, 4)), **conf)
        self._settings: dict[str, Any] = {
            **_SHORT,
            "forks": random.choice((1, 2, 5)),
            "max_unavailable": random.choice((1, 2, 2, 4)),
            **{name: True for name in _SITE_TASKS if random.random() < 0.1},
        }
        self.troubles = Troubles(self.fleet, random, self._settings)
        self.troubles.tell(f"{conf} {self._settings}")
        self._ending = Ending(self.fleet, self.troubles.faulty)
        self.troubles.on_start = self._ending.note_run

    def play(self) -> list[str]:
        """The nodes' last outcomes. Raises AssertionError if a promise is broken."""
        with self.fleet as fleet:
            speed_up(fleet.host)
            self._give_lasting_faults()
            for _run in range(self._random.choice((1, 1, 2, 3))):
                for _trouble in range(self._random.randint(2, 4)):
                    self.troubles.plan_one()
                self.troubles.start_a_run()
                fleet.finish_all()
                fleet.clock.advance(self._random.choice((0, 10, 60, 900)))
            self.troubles.is_over = True
            fleet.finish_all()
            return self._finish()

    def _give_lasting_faults(self) -> None:
        random, machines = self._random, list(self.fleet.machines.values())
        faults = [("ddp_lazy", "570", machines)] if random.random() < 0.2 else []
        if random.random() < 0.35:
            fault = random.choice([fault for fault in CAUSES if fault != "ddp_lazy"])
            faults.append((fault, random.choice(("580", "580", "")), random.choice((machines, machines[-1:]))))
        for fault, driver, sick in faults:
            for machine in sick:
                self.troubles.tell(f"lasting {machine.name} {fault} {driver}")
                self.troubles.faulty.add(machine.name)
                machine.set_fault(fault, driver)
                machine.lasting.add(fault)

    def _finish(self) -> list[str]:
        """The same command again, and then what its advice says."""
        told: dict[str, Told] = {}
        for reset in (False, True, True, True):
            if any(f"add {reason} to" in each.action for each in told.values() for reason in INVALID):
                self._settings["adoptable_reasons"] = ["Kill task failed", *INVALID]
            skipped = {name: each.cause for name, each in told.items() if each.outcome == "skipped"}
            self._cure([name for name, cause in skipped.items() if any(reason in cause for reason in INVALID)])
            self.troubles.tell(f"last run, reset={reset}")
            self._ending.note_run({"reset": reset})
            run = self.fleet.play(**self._settings, reset=reset)
            self.troubles.tell(f"{run.told} {run.stopped}")
            self._ending.judge(run)
            told = run.told
            if self._ending.is_all_accepted(run):
                self._ending.judge_that_nothing_changes(self._settings)
                return run.outcomes
            assert self.troubles.faulty or not self.troubles.were_harmless, f"it did not carry on: {run.told}"
            if reset and self._ending.is_explained(run):
                return run.outcomes
        raise AssertionError(f"no lasting fault explains {run.told}")

    def _cure(self, drained_by_slurm: list[str]) -> None:
        """Everybody undoes what they did. What is ours is left to us."""
        fleet = self.fleet
        for machine in fleet.machines.values():
            machine.repair_all()
            machine.boot_seconds = BOOT_SECONDS
        fleet.clock.advance(DAY)
        for machine in fleet.machines.values():
            if machine.is_on:
                machine.start_slurmd()
        fleet.clock.advance(60)
        for name, node in fleet.slurm.nodes.items():
            if (
                node.closed_by not in (None, "product")
                or name in drained_by_slurm
                or node.reason.startswith(HANDED_OVER)
            ):
                with contextlib.suppress(RuntimeError):  # it has too few GPUs
                    fleet.resume(name)
        fleet.clock.advance(600)


def failure_of(seed: int, outcomes: Counter[str] | None = None) -> str | None:
    """One line on what went wrong, and then the whole story."""
    sequence = Sequence(seed)
    try:
        ended = sequence.play()
    except Exception as error:
        events = [f"{e.at}   {e.node} {e.by} {e.kind} {e.detail}" for e in sequence.fleet.record.events]
        story = sorted([*sequence.troubles.story, *events], key=lambda line: line.split()[0])
        trace = [] if isinstance(error, AssertionError) else [traceback.format_exc()]
        return "\n".join([f"seed {seed}: {error!r}", *(line[4:].lstrip("0") for line in story), *trace])
    if outcomes is not None:
        outcomes.update(ended)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, required=True, help="with 1, a failure is shown whole")
    parser.add_argument("--seed", type=int, default=0, help="of the first sequence")
    arguments = parser.parse_args()
    outcomes: Counter[str] = Counter()
    failures = 0
    gc.freeze()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        failure = failure_of(seed, outcomes)
        if failure:
            failures += 1
            print(failure if arguments.count == 1 else failure.partition("\n")[0], flush=True)
    print(f"{failures} of {arguments.count} sequences failed. The nodes of the others ended: {dict(outcomes)}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
