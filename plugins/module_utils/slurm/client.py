"""The one place that builds Slurm commands."""

from __future__ import annotations

import os
import pwd
import tempfile
import time
from pathlib import Path
from typing import Callable, Collection, Mapping, Sequence, TypeVar

from .. import process
from .accounting import ASSOCIATION_COLUMNS, QOS_COLUMNS, Accounting, parse_associations, parse_qos
from .parse import (
    JOB_FORMAT,
    Job,
    NodeState,
    Partition,
    Reservation,
    parse_config,
    parse_jobs,
    parse_nodes,
    parse_partitions,
    parse_reservations,
)
from .sbatch import JobRequest, job_name

_TIMEOUT = 120
_NODES_PER_COMMAND = 1000  # Linux allows an argument 128 KiB
# These would hide jobs from us, or change ours.
_PERSONAL_SETTINGS = ("SQUEUE_", "SBATCH_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
_SQUEUE = ("squeue", "--local", "-a", "-h")  # another cluster of a federation may have nodes of the same names
T = TypeVar("T")


class SlurmError(Exception):
    pass


class Slurm:
    def __init__(
        self, bin_folder: str | None = None, prefix: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        """A `prefix` such as ssh passes on neither our environment nor quoting, so it only suits listing nodes."""
        self._prefix = prefix
        self._bin = bin_folder or ""
        self._env = {key: value for key, value in os.environ.items() if not key.startswith(_PERSONAL_SETTINGS)}
        self._env.update(env or {}, SLURM_TIME_FORMAT="%s", TZ="UTC", LC_ALL="C")

    def nodes(self) -> dict[str, NodeState]:
        return {node.name: node for node in self._read(parse_nodes, "scontrol", "-a", "-d", "show", "node")}

    def node(self, name: str) -> NodeState:
        return self._read(lambda text: parse_nodes(text)[0], "scontrol", "-a", "-d", "show", "node", name)

    def jobs(self, node: str | None = None) -> list[Job]:
        """Jobs that hold nodes, in whatever state."""
        jobs = self._read(parse_jobs, *_SQUEUE, "-o", JOB_FORMAT, *(["-w", node] if node else []))
        return [job for job in jobs if job.nodes]

    def reservations(self) -> list[Reservation]:
        return self._read(parse_reservations, "scontrol", "show", "reservation")

    def config(self) -> dict[str, str]:
        return self._read(parse_config, "scontrol", "show", "config")

    def partitions(self) -> dict[str, Partition]:
        return self._read(parse_partitions, "scontrol", "-a", "show", "partition")

    def accounting(self, cluster: str, user: str) -> Accounting:
        show = ("sacctmgr", "-nP", "show")
        associations = (*show, "assoc", f"cluster={cluster}", f"format={','.join(ASSOCIATION_COLUMNS)}")
        return Accounting(
            default_account=self._run(*show, "user", f"name={user}", "format=DefaultAccount").strip(),
            of_user=self._read(parse_associations, *associations, f"user={user}"),
            accounts={each.account: each for each in self._read(parse_associations, *associations, "user=")},
            qos=self._read(parse_qos, *show, "qos", f"format={','.join(QOS_COLUMNS)}"),
        )

    def drain(self, node: str, reason: str) -> None:
        self._run("scontrol", "update", f"nodename={node}", "state=drain", f"reason={reason}")

    def resume(self, node: str, reason: str) -> None:
        """With no accounting, Slurm 23.11 to 25.11 keep a reason after the resume. Elsewhere it is dropped."""
        self._run("scontrol", "update", f"nodename={node}", "state=resume", f"reason={reason}")

    def power_up(self, nodes: Collection[str]) -> None:
        self._update_each("nodename=", nodes, "state=power_up")

    def keep_awake(self, nodes: Collection[str]) -> None:
        self._update_each("SuspendExcNodes+=", nodes)

    def let_sleep(self, nodes: Collection[str]) -> None:
        self._update_each("SuspendExcNodes-=", nodes)

    def set_features(self, nodes: Collection[str], available: Sequence[str], active: Sequence[str]) -> None:
        """Each list replaces the whole of the old one."""
        lists = (f"AvailableFeatures={','.join(available)}", f"ActiveFeatures={','.join(active)}")
        self._update_each("nodename=", nodes, *lists)

    def triggers(self, program: Path) -> dict[str, str]:
        """The ids of those that run `program`, by their event."""
        rows = (line.split() for line in self._run("strigger", "--get", "--noheader").splitlines())
        return {row[3]: row[0] for row in rows if len(row) > 4 and row[-1] == str(program)}

    def set_trigger(self, event: str, program: Path, slurm_user: str) -> None:
        """Unless Slurm's user is root, not even root may set one."""
        self._run("strigger", "--set", f"--{event}", "--flags=PERM", f"--program={program}", user=_account(slurm_user))

    def clear_trigger(self, number: str, slurm_user: str) -> None:
        self._run("strigger", "--clear", f"--id={number}", user=_account(slurm_user))

    def try_trigger(self, program: Path, slurm_user: str) -> None:
        """slurmctld would only log a failure."""
        self._run(str(program), user=_account(slurm_user))

    def _update_each(self, key: str, nodes: Collection[str], *more: str) -> None:
        ordered = sorted(nodes)
        for first in range(0, len(ordered), _NODES_PER_COMMAND):
            self._run("scontrol", "update", key + ",".join(ordered[first : first + _NODES_PER_COMMAND]), *more)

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
        text = self._run(*_SQUEUE, "-n", job_name(node), "-u", user or "root", "-o", "%A %T %r")
        return dict(line.split(" ", 1) for line in text.splitlines())

    def has_probe_jobs(self, user: str | None) -> bool:
        return bool(self._probes_among(*_SQUEUE, "-u", user or "root"))

    def pending_jobs_in(self, reservation: str, probe_user: str | None) -> list[str]:
        """Those that could start, less our own, which each name their node."""
        pending = (*_SQUEUE, "-t", "pending", "-R", reservation)
        lines = self._run(*pending, "-o", "%A %r").splitlines()
        ours = self._probes_among(*pending, "-u", probe_user or "root") if lines else []
        return [line.split()[0] for line in lines if "JobHeld" not in line and line.split()[0] not in ours]

    def _probes_among(self, *squeue: str) -> list[str]:
        jobs = (line.partition(" ") for line in self._run(*squeue, "-o", "%A %j").splitlines())
        return [job_id for job_id, _space, name in jobs if name.startswith(job_name(""))]

    def cancel(self, job_id: str) -> None:
        self._run("scancel", job_id)

    def _sbatch(self, request: JobRequest, *more: str) -> None:
        self._run("sbatch", *request.arguments(), *more, user=_account(request.user) if request.user else None)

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


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise SlurmError(f"the Slurm host has no user {user}") from None


def _period(start: int | None, end: int | None) -> Sequence[str]:
    def utc(moment: int) -> str:
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))

    return [f"starttime={utc(start) if start else 'now'}", f"endtime={utc(end)}" if end else "duration=infinite"]
