"""The one place that builds Slurm commands."""

from __future__ import annotations

import os
import pwd
import tempfile
import time
from dataclasses import dataclass
from typing import Callable, Sequence, TypeVar

from .. import process
from .parse import JOB_FORMAT, Job, NodeState, Reservation, parse_config, parse_jobs, parse_nodes, parse_reservations

_TIMEOUT = 120
# These would hide jobs from us, or change ours.
_PERSONAL_SETTINGS = ("SQUEUE_", "SBATCH_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
T = TypeVar("T")


class SlurmError(Exception):
    pass


@dataclass(frozen=True)
class JobRequest:
    node: str
    gpus: int
    minutes: int
    user: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None


class Slurm:
    def __init__(self, bin_folder: str | None = None, prefix: Sequence[str] = ()) -> None:
        """A `prefix` such as ssh passes on neither our environment nor quoting, so it only suits listing nodes."""
        self._prefix = prefix
        self._bin = bin_folder or ""
        self._env = {key: value for key, value in os.environ.items() if not key.startswith(_PERSONAL_SETTINGS)}
        self._env.update(SLURM_TIME_FORMAT="%s", TZ="UTC", LC_ALL="C")

    def nodes(self) -> dict[str, NodeState]:
        return {node.name: node for node in self._read(parse_nodes, "scontrol", "-a", "-d", "show", "node")}

    def node(self, name: str) -> NodeState:
        return self._read(lambda text: parse_nodes(text)[0], "scontrol", "-a", "-d", "show", "node", name)

    def jobs(self, node: str | None = None) -> list[Job]:
        """Jobs that hold nodes, in whatever state."""
        jobs = self._read(parse_jobs, "squeue", "-a", "-h", "-o", JOB_FORMAT, *(["-w", node] if node else []))
        return [job for job in jobs if job.nodes]

    def reservations(self) -> list[Reservation]:
        return self._read(parse_reservations, "scontrol", "show", "reservation")

    def config(self) -> dict[str, str]:
        return self._read(parse_config, "scontrol", "show", "config")

    def drain(self, node: str, reason: str) -> None:
        self._run("scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")

    def resume(self, node: str) -> None:
        self._run("scontrol", "update", f"nodename={node}", "state=resume")

    def reserve(self, name: str, node: str, start: int | None, end: int | None, user: str | None = None) -> None:
        """No start means now, and no end means a year, Slurm's longest."""
        users = f"users=root,{user}" if user and user != "root" else "users=root"
        what = [f"reservationname={name}", f"nodes={node}", users, "flags=maint,ignore_jobs"]
        self._run("scontrol", "create", "reservation", *what, *_period(start, end))

    def move_reservation(self, name: str, start: int, end: int) -> None:
        self._run("scontrol", "update", f"reservationname={name}", *_period(start, end))

    def unreserve(self, name: str) -> None:
        if any(reservation.name == name for reservation in self.reservations()):
            self._run("scontrol", "delete", f"reservationname={name}")

    def test_job(self, request: JobRequest) -> None:
        self._sbatch(request, "--test-only", "--wrap=true")

    def submit(self, request: JobRequest, script: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir="/tmp", prefix="gpufleet-") as file:
            file.write(script)
            file.flush()
            os.chmod(file.name, 0o644)
            self._sbatch(request, file.name)

    def probe_jobs(self, node: str, user: str | None) -> dict[str, str]:
        """Our own unfinished jobs for a node, by id, each as `STATE reason`."""
        text = self._run("squeue", "-a", "-h", "-n", _job_name(node), "-u", user or "root", "-o", "%A %T %r")
        return dict(line.split(" ", 1) for line in text.splitlines())

    def pending_jobs_in(self, reservation: str) -> list[str]:
        lines = self._run("squeue", "-a", "-h", "-t", "pending", "-R", reservation, "-o", "%A %r").splitlines()
        return [line.split()[0] for line in lines if "JobHeld" not in line]

    def cancel(self, job_id: str) -> None:
        self._run("scancel", job_id)

    def _sbatch(self, request: JobRequest, *more: str) -> None:
        chosen = {name: getattr(request, name) for name in ("partition", "account", "qos", "reservation")}
        options = [f"--{name}={value}" for name, value in chosen.items() if value]
        options += [f"--job-name={_job_name(request.node)}", f"--nodelist={request.node}", "--nodes=1", "--ntasks=1"]
        options += [f"--gres=gpu:{request.gpus}", "--exclusive", "--mem=0", f"--time={request.minutes}"]
        options += ["--no-requeue", "--export=NONE", "--chdir=/", "--output=/dev/null"]
        try:
            user = pwd.getpwnam(request.user) if request.user else None
        except KeyError:
            raise SlurmError(f"the Slurm host has no user {request.user}") from None
        self._run("sbatch", *options, *more, user=user)

    def _read(self, parse: Callable[[str], T], *argv: str) -> T:
        try:
            return parse(self._run(*argv))
        except (ValueError, IndexError) as error:
            raise SlurmError(f"cannot read the output of `{' '.join(argv)}`: {error}") from error

    def _run(self, program: str, *arguments: str, user: pwd.struct_passwd | None = None) -> str:
        argv = [*self._prefix, os.path.join(self._bin, program), *arguments]
        result = process.run(argv, _TIMEOUT, env=self._env, user=user, cwd="/")
        if not result.ok:
            raise SlurmError(f"`{program} {' '.join(arguments[:3])}` {result.explain()}")
        return result.stdout


def _job_name(node: str) -> str:
    return f"gpufleet-probe-{node}"


def _period(start: int | None, end: int | None) -> Sequence[str]:
    def utc(moment: int) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))

    return [f"starttime={utc(start) if start else 'now'}", f"endtime={utc(end)}" if end else "duration=infinite"]
