"""One run of a playbook: its forks, its death, and what it tells the operator in the end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generator

from .clock import Clock

Fork = Generator[int, None, Any]  # it yields the seconds for which it waits


class Killed(BaseException):
    pass


@dataclass(frozen=True)
class Told:
    outcome: str
    cause: str = ""
    action: str = ""


class Run:
    def __init__(self, clock: Clock, controller: str = "here", kill_at_write: int | None = None) -> None:
        self.clock, self.controller = clock, controller
        self.told: dict[str, Told] = {}
        self.expected: dict[str, list[int] | None] = {}  # in check mode: when each node's update should start and end
        self.warned: list[str] = []  # the nodes
        self.stopped: str | None = None  # why the rollout is
        self.error: str | None = None  # what ended the run early
        self.said: list[str] = []  # of trouble with notices
        self.writes = 0  # to Slurm or to the stored state
        self.is_killed = False
        self.forks = 0
        self._kill_at_write = kill_at_write
        self._frozen_until = 0

    @property
    def outcomes(self) -> list[str]:
        """In the order of the nodes' names."""
        return [self.told[name].outcome for name in sorted(self.told)]

    @property
    def is_over(self) -> bool:
        return self.is_killed or not self.forks

    def kill(self) -> None:
        self.is_killed = True

    def freeze(self, seconds: int) -> None:
        """As when the controller is suspended, or cut off."""
        self._frozen_until = self.clock.now + seconds

    def before_write(self) -> None:
        """It raises again and again, since a `finally` must write no more than a dead process would."""
        if self.writes == self._kill_at_write:
            self.kill()
        if self.is_killed:
            raise Killed
        self.writes += 1

    def start_fork(self, fork: Fork) -> None:
        def go_on() -> None:
            try:
                if self.clock.now < self._frozen_until:
                    self.clock.after(self._frozen_until - self.clock.now, go_on)
                elif not self.is_killed:
                    self.clock.after(next(fork), go_on)
            except (StopIteration, Killed):
                self.forks -= 1

        self.forks += 1
        self.clock.after(0, go_on)
