"""Slurm's power saving: it switches idle nodes off, whether or not they are drained or reserved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .scheduler import Refusal
from .state import Node

if TYPE_CHECKING:
    from .slurm import Slurm

_CYCLE_SECONDS = 10


class PowerSaving:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self.suspend_time: int | None = None
        self.configured: set[str] = set()  # SuspendExcNodes in slurm.conf
        self.excluded: set[str] = set()
        self._busy_at: dict[str, int] = {}

    def switch_on(self, suspend_time: int) -> None:
        self.suspend_time = suspend_time
        self._busy_at = dict.fromkeys(self._slurm.nodes, self._slurm.clock.now)
        self._cycle()

    def reconfigure(self) -> None:
        self.excluded = set(self.configured)

    def change_exclusions(self, sign: str, names: list[str]) -> None:
        if not self._slurm.release.updates_exclusions:
            raise Refusal("No valid entity in update command")
        self.excluded = self.excluded | set(names) if sign == "+" else self.excluded - set(names)

    def switch_off(self, node: Node) -> None:
        node.power = "POWERED_DOWN"
        node.machine.set_fault("no_boot")
        node.machine.crash()

    def power_up(self, node: Node) -> None:
        if node.power == "POWERED_DOWN":
            node.power = "POWERING_UP"
            node.machine.repair("no_boot")

    def registered(self, node: Node) -> None:
        node.power, node.reason, node.last_response = "", "", self._slurm.clock.now
        self._busy_at[node.name] = self._slurm.clock.now

    def _cycle(self) -> None:
        now = self._slurm.clock.now
        for node in self._slurm.nodes.values():
            if node.jobs:
                self._busy_at[node.name] = now
            is_due = now - self._busy_at[node.name] > (self.suspend_time or 0)
            if is_due and not node.power and node.name not in self.excluded:
                self.switch_off(node)
        self._slurm.clock.after(_CYCLE_SECONDS, self._cycle)
