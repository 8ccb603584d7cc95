"""slurmctld: nodes, reservations and its own restarts. Each rule is measured by a contract test on the real one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable, Sequence

from ansible_collections.gpufleet.driver.plugins.module_utils.slurm import features

from .clock import Clock
from .machine import Machine
from .power import PowerSaving
from .record import Actor, Record
from .scheduler import Refusal, Scheduler
from .state import RELEASES, Node, Reservation

USERS = ("root", "jobuser", "probeuser")
_PING_SECONDS = 1
_SAVE_SECONDS = 5
_TRIGGER_SECONDS = 16
RESUMED = "primary_slurmctld_resumed_operation"
_LISTED_AFTER_ITS_END = 20
_OLDEST_START = 600
_NOT_RESPONDING = "Not responding"


class Slurm:
    def __init__(
        self,
        clock: Clock,
        record: Record,
        machines: Iterable[Machine],
        release: str = "22.05",
        return_to_service: int = 1,
        slurmd_timeout: int = 300,
    ) -> None:
        self.clock, self.record, self.release = clock, record, RELEASES[release]
        self.return_to_service, self.slurmd_timeout = return_to_service, slurmd_timeout
        self.is_up = True
        self.nodes = {m.name: Node(m, m.name, m.gpus, ("gpu",), m.booted_at, clock.now) for m in machines}
        self.reservations: dict[str, Reservation] = {}
        self.down_partitions: set[str] = set()
        self.config: dict[str, str] = {}  # more of slurm.conf, which is only shown
        self.triggers: dict[str, tuple[str, str]] = {}  # by id: the event and the program
        self.scheduler, self.power = Scheduler(self), PowerSaving(self)
        self.watchers: list[Callable[[Actor, Sequence[str]], None]] = []  # told who has just changed which nodes
        self._unsaved = False
        self.save()
        for node in self.nodes.values():
            self._listen_to(node)

    def drain(self, by: Actor, node: Node, reason: str) -> None:
        self.record.note(by, "drain", node.name, reason)
        node.drained, node.reason, node.closed_by = True, reason, by
        node.reason_at = self.clock.now
        self.changed(by, [node.name])

    def set_down(self, by: Actor, node: Node, reason: str) -> None:
        self.record.note(by, "down", node.name, reason)
        node.down, node.reason, node.reason_at = True, reason, self.clock.now
        if by != "slurm" or not node.closed_by:
            node.closed_by = by
        self.scheduler.lose_jobs(node)
        self.changed(by, [node.name])

    def resume(self, by: Actor, node: Node, reason: str | None) -> None:
        is_refused = node.invalid or not node.is_closed
        if not is_refused:
            self.record.note(by, "resume", node.name)
        node.reason = reason or node.reason
        if is_refused:
            raise Refusal("Invalid node state specified")
        node.drained = node.down = node.responding = False
        node.boot_time, node.last_response = None, self.clock.now  # so an earlier reboot goes unnoticed
        self._reopen(node)
        self.changed(by, [node.name])
        self._ping(node)

    def drain_itself(self, node: Node, reason: str) -> None:
        """As for a failed Prolog or Epilog. A drained node hides it, and so does a reason that was left."""
        if not node.drained:
            self.drain("slurm", node, node.reason or reason)

    def _reopen(self, node: Node) -> None:
        node.closed_by = None
        if not self.release.keeps_reason:
            node.reason = ""

    def _listen_to(self, node: Node) -> None:
        def on_slurmd() -> None:
            if not node.machine.slurmd_runs and node.responding:
                node.last_response = self.clock.now
            self._ping(node)

        node.machine.on_slurmd = on_slurmd

    def _ping(self, node: Node) -> None:
        waits = [_PING_SECONDS] if node.machine.slurmd_runs else [self.slurmd_timeout // 2, self.slurmd_timeout]
        for seconds in waits:
            self.clock.after(seconds, lambda: self._look_at(node))

    def _look_at(self, node: Node) -> None:
        if not self.is_up:
            return
        if node.machine.slurmd_runs:
            self._register(node)
        if node.machine.slurmd_runs or node.power:
            return
        silence = self.clock.now - node.last_response
        node.responding &= silence < self.slurmd_timeout // 2
        if silence >= self.slurmd_timeout and not node.down:
            appended = f" : {_NOT_RESPONDING}" if self.release.appends_not_responding else ""
            node.unknown = False
            self.set_down("slurm", node, node.reason + appended if node.reason else _NOT_RESPONDING)

    def _register(self, node: Node) -> None:
        machine = node.machine
        if node.power:
            self.power.registered(node)
        rebooted = machine.booted_at > node.last_response
        node.responding, node.unknown = True, False
        node.boot_time, node.last_response = machine.booted_at, self.clock.now
        node.invalid = machine.gpus_found < node.gpus or machine.lacks_memory
        was_silent = node.reason == _NOT_RESPONDING
        may_reboot = node.drained and not node.jobs and not self.release.reboot_downs_a_drained_node
        if node.invalid:
            reason = f"gres/gpu count reported lower than configured ({machine.gpus_found} < {node.gpus})"
            reason = "Low RealMemory (reported:400 < 100.00% of configured:500)" if machine.lacks_memory else reason
            if not node.drained:
                self.drain("slurm", node, reason)
            elif self.release.invalid_registration_replaces_reason:
                node.reason = reason
        elif node.down and (self.return_to_service == 2 or (self.return_to_service and was_silent and not rebooted)):
            node.down = False
            if not node.drained:
                self._reopen(node)
        elif rebooted and self.return_to_service != 2 and not may_reboot:
            keeps_its_reason = node.reason and not was_silent
            self.set_down("slurm", node, node.reason if keeps_its_reason else "Node unexpectedly rebooted")
        self.scheduler.lose_jobs(node, but_of_boot=machine.boots)
        self.changed("slurm", [node.name])

    def reserve(self, new: Reservation) -> None:
        if new.name in self.reservations:
            raise Refusal("Duplicate reservation name")
        if not set(new.users) <= set(USERS):
            raise Refusal("Invalid user id")
        self._check_times(new)
        for name in new.nodes:
            self.record.note(new.by, "reserve", name, new.name)
        self._keep(new.by, new)

    def move_reservation(self, by: Actor, name: str, start: int, end: int) -> None:
        old = self.reservation(name)
        if old.start <= self.clock.now:
            raise Refusal("Reservation already started")
        new = replace(old, start=start, end=end)
        self._check_times(new)
        for node in new.nodes:
            self.record.note(by, "move", node, name)
        self._keep(by, new)

    def unreserve(self, by: Actor, name: str) -> None:
        old = self.reservation(name)
        if self.scheduler.uses(name):
            raise Refusal("Requested reservation is in use")
        for node in old.nodes:
            self.record.note(by, "unreserve", node, name)
        self.reservations.pop(name, None)
        self.changed(by, old.nodes)

    def reservation(self, name: str) -> Reservation:
        if name not in self.reservations:
            raise Refusal("Requested reservation is invalid")
        return self.reservations[name]

    def reserved_now(self, node: str) -> list[Reservation]:
        now = self.clock.now
        return [each for each in self.reservations.values() if each.start <= now < each.end and node in each.nodes]

    def _check_times(self, new: Reservation) -> None:
        if new.start < self.clock.now - _OLDEST_START or new.end <= self.clock.now:
            raise Refusal("Invalid time specified")
        for old in self.reservations.values():
            shares_nodes = old.name != new.name and set(old.nodes) & set(new.nodes)
            if shares_nodes and old.overlaps(new.start, new.end) and not (old.maint or new.maint):
                raise Refusal("Requested reservation overlaps with another reservation")

    def _keep(self, by: Actor, reservation: Reservation) -> None:
        self.reservations[reservation.name] = reservation
        for moment in (reservation.start, reservation.end, reservation.end + _LISTED_AFTER_ITS_END):
            if moment > self.clock.now:
                self.clock.after(moment - self.clock.now, lambda: self._time_passes_for(reservation))
        self.changed(by, reservation.nodes)

    def _time_passes_for(self, reservation: Reservation) -> None:
        if self.reservations.get(reservation.name) is not reservation:
            return
        if self.clock.now >= reservation.end + _LISTED_AFTER_ITS_END:
            del self.reservations[reservation.name]
        self.changed(reservation.by, reservation.nodes)

    def changed(self, by: Actor, nodes: Sequence[str] = ()) -> None:
        if not self._unsaved:
            self._unsaved = True
            self.clock.after(_SAVE_SECONDS, self.save)
        self.scheduler.run_soon()
        for watcher in self.watchers:
            watcher(by, nodes)

    def save(self) -> None:
        self._unsaved = False
        self._saved_nodes = {
            node: (node.drained, node.down, node.reason, node.closed_by) for node in self.nodes.values()
        }
        self._saved_reservations = dict(self.reservations)
        self._saved_jobs = len(self.scheduler.jobs)

    def reconfigure(self) -> None:
        self._read_slurm_conf(RESUMED if self.release.restarts_to_reconfigure else "reconfig")

    def _read_slurm_conf(self, event: str) -> None:
        for node in self.nodes.values():
            node.features = node.active_features = node.configured_features
        if self.triggers:
            self.clock.after(_TRIGGER_SECONDS, lambda: self._pull_triggers(event))

    def _pull_triggers(self, event: str) -> None:
        for program in [program for each, program in self.triggers.values() if each == event and self.is_up]:
            self.run_program(program)

    def run_program(self, program: str) -> None:
        """The product's is the only one."""
        features.restore(str(Path(program).parent))

    def stop(self) -> None:
        self.save()
        self.is_up = False

    def kill(self) -> None:
        """SIGKILL: what it was told in its last seconds is lost."""
        self.is_up = False
        for node, saved in self._saved_nodes.items():
            node.drained, node.down, node.reason, node.closed_by = saved
        self.reservations = dict(self._saved_reservations)
        self.scheduler.forget_pending_jobs_after(self._saved_jobs)

    def start(self) -> None:
        self.is_up = True
        self._read_slurm_conf(RESUMED)
        for node in self.nodes.values():
            node.unknown, node.boot_time = True, None
            self._ping(node)
        for reservation in list(self.reservations.values()):
            self._keep("slurm", reservation)
            self._time_passes_for(reservation)
        self.changed("slurm", list(self.nodes))
