"""What goes wrong in a random sequence, and when."""

from __future__ import annotations

import contextlib
from random import Random
from typing import Any, Callable

from .clock import Action
from .fleet import Fleet
from .machine import FAULTS
from .record import Kind

_IN_SLURM: tuple[Kind, ...] = ("drain", "resume", "reserve", "unreserve", "submit", "start", "end")
_ON_A_NODE: tuple[Kind, ...] = (
    *("prepare", "baseline", "install", "log_in_to_reboot", "reboot"),
    *("boot", "check", "stage", "collect", "clean"),
)
# By weight.
_TROUBLES = {
    "fault": 5,
    "crash": 3,
    "drop_ssh": 2,
    "lose_ssh": 2,
    "slow_boot": 2,
    "stop_slurmd": 1,
    "job": 4,
    "drain": 2,
    "adoptable_drain": 1,
    "resume": 2,
    "unreserve": 2,
    "reopen": 3,
    "book": 1,
    "stop_slurmctld": 2,
    "kill_slurmctld": 3,
    "kill_runs": 3,
    "freeze": 1,
    "other_run": 2,
}
# These say nothing about a node or its driver, so they must not cost a reset.
_HARMLESS = ("job", "stop_slurmctld", "kill_slurmctld", "kill_runs", "freeze", "other_run")
_ADMINISTRATORS = ("drain", "adoptable_drain", "resume", "unreserve", "reopen", "book")


class Troubles:
    def __init__(self, fleet: Fleet, random: Random, settings: dict[str, Any]) -> None:
        self._fleet, self._random, self._settings = fleet, random, settings
        self.story: list[str] = []
        self.faulty: set[str] = set()  # the nodes that have ever had a fault
        self.is_over = False
        self.were_harmless = True
        self.on_start: Callable[[dict[str, Any]], None] = lambda _options: None
        self._latest: Any = None

    def plan_one(self) -> None:
        fleet, random = self._fleet, self._random
        [name] = random.choices(list(_TROUBLES), list(_TROUBLES.values()))
        node = random.choice(list(fleet.machines))

        def act() -> None:
            if not self.is_over:
                self.tell(f"{name} {node}")
                self.were_harmless &= name in _HARMLESS
                with contextlib.suppress(RuntimeError):  # Slurm refuses it, or is away
                    getattr(self, f"_{name}")(node)

        way = random.random()
        if way < 0.15:
            act()
        elif way < 0.25:
            fleet.clock.after(random.randrange(400), act)
        elif way < 0.45:
            # Slurm has no conditional update, so nothing can guard the instant between our read and our write.
            later: Action = lambda: fleet.clock.after(0, act)  # noqa: E731
            write = fleet.host.writes + random.randrange(1, 70 * len(fleet.machines))
            fleet.host.at_write[write] = later if name in _ADMINISTRATORS else act
        else:
            kind = random.choice(_IN_SLURM + _ON_A_NODE)
            fleet.when(kind, node, act, random.choice((1, 1, 1, 2)), random.choice((0, 0, 1, 2, 4, 10, 30)))

    def start_a_run(self, **more: Any) -> None:
        random, options = self._random, dict(self._settings)
        chances = {
            "kill_at_write": (0.45, random.randrange(60 * len(self._fleet.machines))),
            "wait": (0.25, False),
            "version": (0.12, "590"),
            "reset": (0.12, True),
            "loses_answers": (0.1, True),
            "controller": (0.15, "other"),
            "limit": (0.1, [random.choice(list(self._fleet.machines))]),
            "playbook": (0.05, "abort"),
        }
        options.update({name: value for name, (chance, value) in chances.items() if random.random() < chance}, **more)
        self.tell(f"run { ({name: value for name, value in options.items() if name not in self._settings}) }")
        self.on_start(options)
        self.were_harmless &= "playbook" not in options and "version" not in options
        self._latest = self._fleet.start(**options)

    def tell(self, text: str) -> None:
        self.story.append(f"{self._fleet.clock.now} {text}")

    def _for_a_while(self, undo: Action) -> None:
        self._fleet.clock.after(self._random.choice((3, 20, 70, 150, 400)), undo)

    def _fault(self, node: str) -> None:
        machine, random = self._fleet[node], self._random
        fault, driver = random.choice(list(FAULTS)), random.choice(("", "570", "580", "580"))
        if fault not in machine.lasting:
            self.story[-1] += f" {fault} {driver}"
            self.faulty.add(node)
            machine.set_fault(fault, driver)
            if fault == "epilog_hangs" or random.random() < 0.3:  # a run would wait for that job for ever
                self._for_a_while(lambda: machine.repair(fault))

    def _crash(self, node: str) -> None:
        if self._fleet[node].is_on:
            self._fleet[node].crash()

    def _drop_ssh(self, node: str) -> None:
        self._fleet[node].drop_connections()

    def _lose_ssh(self, node: str) -> None:
        machine = self._fleet[node]
        machine.drop_connections()
        machine.set_fault("no_way_in")
        self._for_a_while(lambda: machine.repair("no_way_in"))

    def _slow_boot(self, node: str) -> None:
        self._fleet[node].boot_seconds = self._random.choice((70, 170, 185, 400))

    def _stop_slurmd(self, node: str) -> None:
        machine = self._fleet[node]
        machine.stop_slurmd()
        self._for_a_while(lambda: machine.start_slurmd() if machine.is_on and not machine.slurmd_runs else None)

    def _job(self, node: str) -> None:
        self._fleet.submit(node, self._random.choice((5, 60, 200)), self._random.choice((0, 4, 4, 60)))

    def _drain(self, node: str) -> None:
        self._fleet.drain(node, "fan")
        if self._random.random() < 0.5:
            self._for_a_while(lambda: self._end_their_drain(node))

    def _end_their_drain(self, node: str) -> None:
        with contextlib.suppress(RuntimeError):
            if self._fleet.reason(node) == "fan":
                self._fleet.resume(node)

    def _adoptable_drain(self, node: str) -> None:
        self._fleet.drain(node, "Kill task failed")

    def _resume(self, node: str) -> None:
        self._fleet.resume(node)

    def _unreserve(self, node: str) -> None:
        self._fleet.unreserve(node)

    def _reopen(self, node: str) -> None:
        self._fleet.unreserve(node)
        self._fleet.resume(node)
        self._job(node)

    def _book(self, node: str) -> None:
        self._fleet.reserve(f"course{len(self.story)}", node, self._random.choice((0, 300)), minutes=5)

    def _stop_slurmctld(self, _node: str) -> None:
        if self._fleet.slurm.is_up:
            self._fleet.slurm.stop()
            self._for_a_while(self._fleet.slurm.start)

    def _kill_slurmctld(self, _node: str) -> None:
        fleet, slurm = self._fleet, self._fleet.slurm
        if not slurm.is_up:
            return
        resumed_by = {event.node: event.by for event in fleet.record.events if event.kind == "resume"}
        theirs = [name for name, by in resumed_by.items() if by == "admin" and not slurm.nodes[name].is_closed]
        epilog_failed = [name for name in slurm.nodes if fleet.reason(name) == "Epilog error"]
        slurm.kill()
        for name in epilog_failed:
            if fleet.reason(name) != "Epilog error":  # Slurm was the only witness, so nobody can be held to know
                fleet[name].lasting.discard("epilog")
        # A hold that they had ended by hand comes back, and we may neither resume that node nor claim it again.
        forgotten = [name for name in theirs if fleet.reason(name).startswith("gpufleet: held")]

        def start() -> None:
            slurm.start()
            for name in forgotten:
                with contextlib.suppress(RuntimeError):
                    fleet.resume(name)

        self._for_a_while(start)

    def _kill_runs(self, _node: str) -> None:
        self._fleet.kill_runs()

    def _freeze(self, _node: str) -> None:
        if self._latest:
            self._latest.freeze(self._random.choice((30, 100, 400)))

    def _other_run(self, _node: str) -> None:
        self.start_a_run(controller="other")
