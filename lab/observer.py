"""Judge a rollout from Slurm's log and job records and the nodes' boots. It uses none of the collection's code.

Slurm does not log who resumed a node, so whoever plays the administrator notes each act with `Lab.acting`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from math import inf

from .cluster import CONTROLLER, Lab

_DAY = 86400
_LAST_LOOK = 3  # seconds from a node's last look for jobs to its shutdown, and from its boot to slurmd's registration
_RECORDS = r"cd /var/log/slurm; cat slurmctld.log; printf '\0'; cat jobs.log; printf '\0'; squeue -h -t all -o '%A %u'"


@dataclass
class Period:
    node: str
    start: float
    end: float

    def covers(self, node: str, moment: float) -> bool:
        return node == self.node and self.start <= moment < self.end


@dataclass
class Job:
    id: str
    node: str
    start: float
    end: float = inf
    state: str = "RUNNING"
    is_probe: bool = False


@dataclass
class Change:
    node: str
    moment: float
    kind: str  # drain, resume or unreserve
    ours: bool


def _moment(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp()


def _rows(lab: Lab, name: str) -> list[list[str]]:
    file = lab.shared / name
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


class Observer:
    def __init__(self, lab: Lab) -> None:
        self.drains: list[Period] = []
        self.started_reservations: list[Period] = []  # also those that will start if nobody steps in
        self.announced_reservations: list[Period] = []  # the time before they start
        self.taken: list[Period] = []
        self.changes: list[Change] = []
        self.jobs: dict[str, Job] = {}
        self._drains: dict[str, Period] = {}
        self._reservations: dict[str, list[Period]] = {}
        self._acts: dict[str, list[Period]] = defaultdict(list)
        for kind, node, start, end in _rows(lab, "acts"):
            self._acts[kind].append(Period(node, float(start), float(end)))
        log, records, owners = lab.run(CONTROLLER, _RECORDS).stdout.split("\0")
        for stamp, line in re.findall(r"^\[([-0-9T:.]+)\] (.*)", log, re.M):
            self._read_log_line(_moment(stamp), line)
        for line in records.splitlines():
            record = dict(re.findall(r"(\w+)=(\S*)", line))
            job = self.jobs.get(record["JobId"])
            if job and job.state != "COMPLETED":  # a killed slurmctld may bring it back, and end it again
                job.end, job.state = _moment(record["EndTime"]), record["JobState"]
        for job_id, user in map(str.split, owners.splitlines()):
            if job_id in self.jobs:
                self.jobs[job_id].is_probe = user != "jobuser"
        self.user_jobs = [job for job in self.jobs.values() if not job.is_probe]
        self.boots = [(node, float(moment), version) for node, moment, version in _rows(lab, "boots")]
        self.reboots = [
            boot for index, boot in enumerate(self.boots) if any(b[0] == boot[0] for b in self.boots[:index])
        ]
        self._shutdowns = [(node, float(moment)) for node, moment in _rows(lab, "shutdowns")]  # a crash has none
        self.power_cuts = [(node, float(moment)) for node, moment in _rows(lab, "power_cuts")]
        # Nor is the boot that follows power saving one of ours.
        crashes = (
            next((boot for boot in self.reboots if boot[0] == node and boot[1] > moment), None)
            for node, moment in [*((crash.node, crash.start) for crash in self._acts["crash"]), *self.power_cuts]
        )
        self._crashes = set(filter(None, crashes))

    def _read_log_line(self, now: float, line: str) -> None:
        if found := re.search(r"(?:Allocate JobId=(\d+) NodeList=|Started JobId=(\d+) in \S+ on )(\w+)", line):
            job_id = found[1] or found[2]
            self.jobs[job_id] = Job(job_id, found[3], now)
        elif found := re.search(r"node (\w+) reason set to: (?!gpufleet resumed)(.*)", line):
            self.changes.append(Change(found[1], now, "drain", ours=found[2].startswith("gpufleet")))
            if not self.changes[-1].ours:
                self._end_drain(found[1], now)
            elif found[1] not in self._drains:
                self._drains[found[1]] = Period(found[1], now, inf)
                self.drains.append(self._drains[found[1]])
        elif found := re.search(r"epilog error on (\w+), draining the node", line):
            # Under a drain of ours, this line is all that shows of Slurm's.
            self.changes.append(Change(found[1], now, "drain", ours=False))
        elif found := re.search(r"node (\w+) state set to (IDLE|ALLOCATED|MIXED)", line):
            self._note_change(found[1], now, "resume")
            self._end_drain(found[1], now)
        elif found := re.search(r"(?:Created|Updated) reservation=gpufleet_(\w+) .*start=(\S+) end=(\S+)", line):
            node, start, end = found[1], max(now, _moment(found[2])), _moment(found[3])
            self._end_reservation(node, now)
            self._reservations[node] = periods = [Period(node, start, end), Period(node, now, start)]
            self.started_reservations.append(periods[0])
            self.announced_reservations.append(periods[1])
            if end - start > _DAY:
                self.taken.append(periods[0])
        elif found := re.search(r"(?:delete_reservation|resv_delete) complete for gpufleet_(\w+)", line):
            self._note_change(found[1], now, "unreserve")
            self._end_reservation(found[1], now)

    def _note_change(self, node: str, now: float, kind: str) -> None:
        """Each of the administrator's acts explains one change, and the rest are ours."""
        act = next((act for act in self._acts[kind] if act.covers(node, now)), None)
        if act:
            self._acts[kind].remove(act)
        self.changes.append(Change(node, now, kind, ours=not act))

    def _end_drain(self, node: str, now: float) -> None:
        if node in self._drains:
            self._drains.pop(node).end = now

    def _end_reservation(self, node: str, now: float) -> None:
        for period in self._reservations.pop(node, ()):
            period.end = min(period.end, now)

    def most_out_at_once(self) -> int:
        """Now, in the past, and in a future with no controller."""
        periods = [*self.drains, *self.started_reservations]
        counts = (len({p.node for p in periods if p.covers(p.node, moment.start)}) for moment in periods)
        return max(counts, default=0)

    def harmed_jobs(self) -> list[Job]:
        """Those under one of our reboots, and those that ended badly with no crash or outage to explain it."""

        def excused(job: Job) -> bool:
            faults = (*self._acts["crash"], *self._acts["outage"])
            return any(p.node == job.node and job.start < p.end and p.start < job.end + 1 for p in faults)

        def sent_into_a_reboot(job: Job) -> bool:
            """By an administrator who undid both locks. Nothing can call a shutdown back."""
            down = [moment for node, moment in self._shutdowns if node == job.node and moment < job.start + _LAST_LOOK]
            up = [boot[1] for boot in self.boots if boot[0] == job.node and down and boot[1] > down[-1]]
            return bool(down) and job.start < min(up, default=inf) + _LAST_LOOK and not self._opened_by_us(job)

        ours = [*self._shutdowns, *(boot[:2] for boot in self.reboots if boot not in self._crashes)]
        return [
            job
            for job in self.user_jobs
            if not sent_into_a_reboot(job)
            if (job.state not in ("COMPLETED", "RUNNING") and not excused(job))
            or any(node == job.node and job.start < moment < job.end for node, moment in ours)
        ]

    def jobs_on_unaccepted_nodes(self, bad_driver: str | None = None) -> list[Job]:
        """Those that we let start on a taken node, on a bad driver, or in a boot in which no probe job had run."""

        def unaccepted(job: Job) -> bool:
            *earlier, last = (boot for boot in self.boots if boot[0] == job.node and boot[1] < job.start)
            if self._is_taken(job.node, job.start) or (bad_driver and last[2].startswith(bad_driver)):
                return True
            changed = [b for b in (*earlier, last)[1:] if b not in self._crashes or b[2] != earlier[0][2]]
            # A crash after we have let go of a node is none of our business.
            needs_proof = [b for b in (*earlier, last)[1:] if b not in self._crashes or self._is_taken(*b[:2])]
            return bool(changed and needs_proof) and not self._probed(job.node, needs_proof[-1][1], job.start)

        return [job for job in self.user_jobs if unaccepted(job) and self._opened_by_us(job)]

    def _is_taken(self, node: str, moment: float) -> bool:
        return any(period.covers(node, moment) for period in self.taken)

    def _probed(self, node: str, start: float, end: float) -> bool:
        probes = (job for job in self.jobs.values() if job.is_probe and job.state == "COMPLETED")
        return any(probe.node == node and start < probe.start < end for probe in probes)

    def _opened_by_us(self, job: Job) -> bool:
        openings = [c for c in self.changes if c.node == job.node and c.kind != "drain" and c.moment <= job.start]
        return not openings or openings[-1].ours

    def lost_drains(self) -> list[Change]:
        """Our drains and resumes that came on top of somebody else's drain."""
        lost, last = [], dict[str, Change]()
        for change in (change for change in self.changes if change.kind != "unreserve"):
            before, last[change.node] = last.get(change.node), change
            if change.ours and before and before.kind == "drain" and not before.ours:
                lost.append(change)
        return lost

    def power_cuts_while_taken(self) -> list[tuple[str, float]]:
        return [cut for cut in self.power_cuts if self._is_taken(*cut)]

    def backfilled_jobs(self) -> list[Job]:
        return [
            job for job in self.user_jobs if any(p.covers(job.node, job.start) for p in self.announced_reservations)
        ]

    def idle_gpu_seconds(self, gpus_per_node: int) -> int:
        """On nodes under our drain or reservation, from when it was made. Each of the users' jobs has one GPU."""
        periods = [*self.drains, *self.announced_reservations, *self.started_reservations]
        seconds = {(p.node, second) for p in periods for second in range(round(p.start), round(p.end))}
        busy = sum(
            job.node == node and job.start <= second < job.end for node, second in seconds for job in self.user_jobs
        )
        return gpus_per_node * len(seconds) - busy

    def nodes_that_ran(self, branch: str) -> set[str]:
        return {node for node, _moment, version in self.boots if version.startswith(branch)}
