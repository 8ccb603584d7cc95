"""Time that passes only when a test asks for it."""

from __future__ import annotations

import heapq
import itertools
from typing import Callable

Action = Callable[[], object]
DAY = 86400


class NeverHappened(AssertionError):
    pass


class Clock:
    def __init__(self, now: int = 1_800_000_000) -> None:
        self.now = now
        self._due: list[tuple[int, int, Action]] = []
        self._order = itertools.count()

    def after(self, seconds: int, action: Action) -> None:
        heapq.heappush(self._due, (self.now + max(seconds, 0), next(self._order), action))

    def advance(self, seconds: int) -> None:
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self._tick()
        self.now = end

    def advance_until(self, condition: Callable[[], object], seconds: int = DAY) -> None:
        end = self.now + seconds
        while not condition():
            if not self._due or self._due[0][0] > end:
                raise NeverHappened(f"it did not happen within {seconds} s")
            self._tick()

    def _tick(self) -> None:
        self.now, _order, action = heapq.heappop(self._due)
        action()
