"""Ways to roll an update over the simulated fleet."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from itertools import islice

from ansible_collections.gpufleet.driver.plugins.module_utils.planner.model import Node, Policy, Span
from ansible_collections.gpufleet.driver.plugins.module_utils.planner.plan import plan

from .cluster import Cluster, Host
from .workload import GPUS_PER_NODE, HOUR

UNTIL_THE_REBOOT, REBOOT, AFTER_THE_REBOOT = 360, 300, 240
UPDATE = UNTIL_THE_REBOOT + REBOOT + AFTER_THE_REBOOT


class Rollout(ABC):
    label: str
    interval = 120

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.budget = max(1, len(cluster.hosts) // 10)
        self.calls = 0
        self.remaining = {host.name: host for host in cluster.hosts}
        self.updating: dict[Host, int] = {}

    def run(self) -> None:
        next_pass = self.cluster.now
        while self.remaining:
            self.cluster.run_until(min([next_pass, *self.updating.values()]))
            for host in [host for host, end in self.updating.items() if end <= self.cluster.now]:
                del self.updating[host], self.remaining[host.name]
                self.cluster.restrict(host)
            if self.cluster.now >= next_pass:
                self.act()
                next_pass = self.next_pass()

    @abstractmethod
    def act(self) -> None:
        """Look at the fleet, and do what can be done now."""

    def next_pass(self) -> int:
        return self.cluster.now + self.interval

    def update(self, host: Host) -> None:
        if host.running:
            raise RuntimeError(f"{host.name} was taken while it ran jobs")
        self.cluster.restrict(host, drained=True)
        self.updating[host] = self.cluster.now + UPDATE

    def drain_next(self) -> list[Host]:
        batch = list(islice(self.remaining.values(), self.budget))
        for host in batch:
            self.cluster.restrict(host, drained=True)
        return batch


class NoRollout(Rollout):
    """Four days of the fleet left alone, to compare with."""

    label = "no rollout"

    def act(self) -> None:
        self.cluster.run_until(self.cluster.now + 96 * HOUR)
        self.remaining.clear()


class SlidingWindow(Rollout):
    """Keep the budget's worth of nodes drained, and update each as it empties."""

    label = "sliding window"

    def act(self) -> None:
        for host in self.drain_next():
            if not host.running and host not in self.updating:
                self.update(host)


class SerialBatches(Rollout):
    """Ansible's `serial`: drain a batch, wait until all of it is empty, update it."""

    label = "serial batches"

    def act(self) -> None:
        batch = self.drain_next()
        if not self.updating and not any(host.running for host in batch):
            for host in batch:
                self.update(host)


class Planned(Rollout):
    """The real planner with its default settings, in passes of Ansible's default 5 forks.

    Nothing is planned during a pass. A node leaves its first pass to reboot, and ends its update in a later one.
    """

    label = "planner"
    forks = 5

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.back_at: dict[Host, int] = {}
        self.pass_seconds = 0

    def act(self) -> None:
        now, size = self.cluster.now, len(self.cluster.hosts)
        returning = [host for host, moment in self.back_at.items() if moment <= now][: self.forks]
        policy = Policy(
            max_unavailable=self.budget,
            max_reserved=size // 2,
            proven_kinds=frozenset([""] if len(self.remaining) < size else []),
            most_takes=self.forks - len(returning),
            pass_interval=self.interval,
        )
        taken = []
        for action in plan([self._describe(host) for host in self.remaining.values()], policy, now).actions:
            self.calls += 1
            host = self.remaining[action.node]
            if action.verb == "take":
                self.update(host)
                taken.append(host)
            else:
                self.cluster.restrict(host, drained=action.verb == "drain", reservation=action.span)
        self.pass_seconds = UNTIL_THE_REBOOT * bool(taken) + AFTER_THE_REBOOT * bool(returning)
        for host in taken:
            self.back_at[host], self.updating[host] = now + UNTIL_THE_REBOOT + REBOOT, sys.maxsize
        for host in returning:
            del self.back_at[host]
            self.updating[host] = now + self.pass_seconds

    def next_pass(self) -> int:
        if self.pass_seconds:
            return self.cluster.now + self.pass_seconds
        return min([self.cluster.now + self.interval, *self.back_at.values()])

    def attends(self, host: Host) -> bool:
        return True

    def _describe(self, host: Host) -> Node:
        return Node(
            host.name,
            gpus=GPUS_PER_NODE,
            idle_gpus=host.free,
            standing="taken" if host in self.updating else "draining" if host.drained else "in_service",
            wanted=True,
            attended=self.attends(host),
            empty=not host.running,
            free_at=max(host.running.values())[0] if host.running else None,
            reservation=Span(*host.reservation) if host.reservation else None,
        )


class PlannedByTimer(Planned):
    """A run updates the nodes that were empty when it began, and exits. The next comes a quarter of an hour later."""

    label = "planner, by timer"
    interval = 900

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.attended: set[Host] | None = None  # None between runs

    def act(self) -> None:
        if self.attended is None:
            self.attended = {host for host in self.remaining.values() if not host.running}
        super().act()
        if not self.updating:
            self.attended = None

    def attends(self, host: Host) -> bool:
        return host in (self.attended or ())
