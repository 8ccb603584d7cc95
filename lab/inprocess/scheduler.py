"""The life of a job on one named node: in order of submission, each starts as soon as it fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from .record import Actor
from .state import YEAR, Job, Node

if TYPE_CHECKING:
    from .slurm import Slurm

_CYCLE_SECONDS = 1
_EPILOG_SECONDS = 1
_RETRY_SECONDS = 5
_LAUNCH_TIMEOUT = 10
_UNAVAILABLE = "Requested node configuration is not available"


class Refusal(Exception):
    """Slurm's own words for why it will not do something."""


class Scheduler:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm, self._clock, self._record = slurm, slurm.clock, slurm.record
        self.jobs: dict[str, Job] = {}
        self.unfinished: list[Job] = []
        self.over_time_limit = 0  # seconds
        self.site_limit: Callable[[Job], str | None] = lambda _job: None  # why it must pend
        self._is_due = False

    def check(self, job: Job, test_only: bool) -> None:
        node, partition = self._slurm.nodes[job.node], job.partition
        if partition and partition not in node.partitions:
            known = any(partition in other.partitions for other in self._slurm.nodes.values())
            raise Refusal(_UNAVAILABLE if known else "Invalid partition name specified")
        if job.reservation and job.user not in self._slurm.reservation(job.reservation).users:
            raise Refusal("Access denied to requested reservation")
        if job.gpus > node.gpus or (test_only and node.is_closed):
            raise Refusal(_UNAVAILABLE)

    def submit(self, job: Job) -> None:
        self._record.note(job.by, "submit", job.node, job.name)
        job.id = str(len(self.jobs) + 1)
        self.jobs[job.id] = job
        self.unfinished.append(job)
        self._slurm.changed(job.by)

    def cancel(self, by: Actor, job: Job) -> None:
        if job.state in ("PENDING", "RUNNING", "SUSPENDED"):
            self._record.note(by, "cancel", job.node, job.id)
            (self._finish if job.state == "PENDING" else self._stop)(job, "CANCELLED")

    def suspend(self, job: Job) -> None:
        job.state, job.suspended_at = "SUSPENDED", self._clock.now

    def go_on(self, job: Job) -> None:
        pause = self._clock.now - job.suspended_at
        job.state, job.end, job.stops_at = "RUNNING", job.end and job.end + pause, job.stops_at and job.stops_at + pause
        self._await_end(job)

    def uses(self, reservation: str) -> bool:
        return any(job.reservation == reservation and job.state != "COMPLETING" for job in self.unfinished)

    def lose_jobs(self, node: Node, but_of_boot: int | None = None) -> None:
        for job in [job for job in node.jobs if job.boot != but_of_boot]:
            self._finish(job, job.outcome if job.state == "COMPLETING" else "NODE_FAIL")

    def forget_pending_jobs_after(self, count: int) -> None:
        for job in [job for job in self.unfinished if int(job.id) > count and job.state == "PENDING"]:
            self._finish(job, "FORGOTTEN")

    def run_soon(self) -> None:
        if not self._is_due and any(job.state == "PENDING" for job in self.unfinished):
            self._is_due = True
            self._clock.after(_CYCLE_SECONDS, self.run)

    def run(self) -> None:
        self._is_due = False
        for job in list(self.unfinished):
            if self._slurm.is_up and job.state == "PENDING" and not self.why_pending(job):
                self._start(job)

    def why_pending(self, job: Job) -> str | None:
        slurm, now = self._slurm, self._clock.now
        node = slurm.nodes[job.node]
        if job.held:
            return "JobHeldUser"
        if slurm.down_partitions.issuperset([job.partition] if job.partition else node.partitions):
            return "PartitionDown"
        if self.site_limit(job):
            return self.site_limit(job)
        if node.is_closed or node.power or node.unknown or not node.responding:
            return f"ReqNodeNotAvail, UnavailableNodes:{node.name}"
        own = slurm.reservations.get(job.reservation or "")
        if job.reservation and not (own and own.start <= now < own.end):
            return "Reservation"
        if not (own and own.maint):  # a job in a MAINT reservation ignores all others
            for other in slurm.reservations.values():
                if other is not own and job.node in other.nodes and other.overlaps(now, now + (job.limit or YEAR)):
                    return "ReqNodeNotAvail, May be reserved for other job"
        blocked = any(job.exclusive or other.exclusive or other.state == "COMPLETING" for other in node.jobs)
        return "Resources" if blocked or job.gpus + sum(other.gpus for other in node.jobs) > node.gpus else None

    def _start(self, job: Job) -> None:
        node, now = self._slurm.nodes[job.node], self._clock.now
        machine = node.machine
        self._record.note(job.by, "start", job.node, job.id)
        job.state, job.end, job.boot = "RUNNING", job.limit and now + job.limit, machine.boots
        node.jobs.append(job)
        node.reason = ""
        if not machine.slurmd_runs:
            self._clock.after(_LAUNCH_TIMEOUT, lambda: self._fail_to_launch(job, node))
        elif machine.has("prolog"):
            self._slurm.drain_itself(node, "Prolog error")
            self._finish(job, "CANCELLED")
        else:
            seconds = machine.launch(job.id, job.script)
            allowed = job.limit + self.over_time_limit if job.limit else YEAR
            job.outcome = "COMPLETED" if seconds is not None and seconds <= allowed else "TIMEOUT"
            job.stops_at = now + (allowed if seconds is None else min(seconds, allowed))
            self._await_end(job)

    def _fail_to_launch(self, job: Job, node: Node) -> None:
        if job.state == "RUNNING":
            node.responding = node.machine.slurmd_runs
            self._stop(job, "PENDING")

    def _await_end(self, job: Job) -> None:
        machine, stops_at = self._slurm.nodes[job.node].machine, job.stops_at

        def end() -> None:
            if job.state == "RUNNING" and job.stops_at == stops_at and job.id in machine.job_steps:
                self._stop(job, job.outcome)

        self._clock.after((stops_at or 0) - self._clock.now, end)

    def _stop(self, job: Job, outcome: str) -> None:
        job.state, job.outcome, job.end = "COMPLETING", outcome, self._clock.now
        self._slurm.nodes[job.node].machine.job_steps.discard(job.id)
        self._clock.after(_EPILOG_SECONDS, lambda: self._run_epilog(job))

    def _run_epilog(self, job: Job) -> None:
        node = self._slurm.nodes[job.node]
        if job.state != "COMPLETING":
            return
        if not (self._slurm.is_up and node.machine.slurmd_runs) or node.machine.has("epilog_hangs"):
            self._clock.after(_RETRY_SECONDS, lambda: self._run_epilog(job))
            return
        if node.machine.has("epilog"):
            self._slurm.drain_itself(node, "Epilog error")
        self._finish(job, job.outcome)

    def _finish(self, job: Job, state: str) -> None:
        node = self._slurm.nodes[job.node]
        self._record.note("slurm", "end", job.node, f"{job.id} {state}")
        job.state = state
        node.machine.job_steps.discard(job.id)
        if job in node.jobs:
            node.jobs.remove(job)
        if state != "PENDING":
            self.unfinished.remove(job)
        self._slurm.changed("slurm")
