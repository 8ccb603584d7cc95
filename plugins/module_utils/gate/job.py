"""The probe as a Slurm job, which proves that a job gets working GPUs: stage it, and later judge what it left."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import shutil
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import process, storage
from ..catalog.gate import finding
from ..findings import Finding, passed, tidy
from ..gpu.judge_log import judge_own_xids
from ..gpu.kernel_log import Event, KernelLog
from ..probe import command
from ..probe.judge import judge_probe
from ..probe.layout import SIMULATED_RANKS, Group, Seat
from ..probe.payload import scratch
from ..probe.payload.protocol import Plan, boot_id, marker
from ..probe.report import parse_report
from ..probe.session import Options, make_plan
from .check import Request, judge_node, judge_user, read_node, seats_for_jobs

FOLDER = storage.NODE_FOLDER / "probe-job"
FORMAT = 1
_NOT_EAGER = "gpufleet-found-no-EAGER"


class JobError(Exception):
    pass


def stage(request: Request) -> dict[str, Any]:
    options = request.probe
    for obstacle in judge_user(options):
        raise JobError(obstacle.message)
    user = command.find_user(options.user)
    reading = read_node(request)
    seats = seats_for_jobs(request, reading)
    ranks = request.expected_gpus or len(seats) or (SIMULATED_RANKS if options.simulate else 0)
    if not ranks:
        raise JobError("nvidia-smi shows no usable GPU, and expected_gpus is not given.")
    plan = make_plan(options, user, Group(seats, alone=any(seat.is_slice for seat in seats)), options.timeout)
    plan.ranks, plan.in_job = max(ranks, 2 if options.simulate_bug else 1), True

    for abandoned in storage.trusted_folder(FOLDER).iterdir():
        shutil.rmtree(abandoned)
    folder = storage.trusted_folder(FOLDER / plan.token)
    # The job's user may write this one file, and can neither replace it nor add another.
    storage.write_atomically(folder / "output", b"", owner=(user.pw_uid, user.pw_gid) if user else None)
    storage.write_atomically(folder / "run", _runner(options.python, user, plan).encode(), 0o644)
    record = {
        "plan": asdict(plan),
        "boot_id": boot_id(),
        "expected_gpus": request.expected_gpus,
        "devices": options.devices,
        "xids": [asdict(event) for event in reading.log.events] if reading.log else None,
    }
    storage.save(folder / "record.json", FORMAT, record)
    script = (
        f"#!/bin/sh\nexec /bin/sh {shlex.quote(str(folder / 'run'))} >>{shlex.quote(str(folder / 'output'))} 2>&1\n"
    )
    return {"script": script, "token": plan.token}


def _runner(python: str, user: pwd.struct_passwd | None, plan: Plan) -> str:
    """The job starts with an empty environment, apart from what Slurm gives it."""
    environment = command.environment_of(user or pwd.getpwuid(os.geteuid()))
    lines = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    if plan.environment["CUDA_MODULE_LOADING"] == "EAGER":  # users' jobs have only the TaskProlog to set it
        lines.append(f'[ "${{CUDA_MODULE_LOADING:-}}" = EAGER ] || {{ echo {_NOT_EAGER}; exit 1; }}')
    lines.append(f"set -- {shlex.join(command.build_command(python, plan))}")
    if user:  # root must never run that user's Python
        become = f"setpriv --reuid={user.pw_uid} --regid={user.pw_gid} --init-groups"
        lines.append(f'[ "$(id -u)" != 0 ] || set -- {become} "$@"')
    # Slurm keeps no record of how a job ended unless it has accounting.
    event = shlex.quote(marker(plan.token) + '{"exited": %d}\\n')
    return "\n".join([*lines, '"$@"', "status=$?", f"printf {event} $status", "exit $status", ""])


def collect(token: str) -> dict[str, Any]:
    if not re.fullmatch(r"[0-9a-f]{32}", token):
        raise JobError("token is not one that state=staged returned.")
    folder = storage.trusted_folder(FOLDER) / token
    record = storage.load(folder / "record.json", FORMAT)
    log = ""
    if record is None:
        found = [finding("job_left_nothing", "No probe job with this token is staged on the node.")]
    else:
        found, log = _judge_output(record, folder / "output")
        scratch.sweep((folder / "output").stat().st_uid)
        shutil.rmtree(folder)
    findings = [one.to_dict() for one in tidy(found)]
    return {"passed": passed(found), "findings": findings, "boot_id": boot_id(), "log": log}


def _judge_output(record: dict[str, Any], path: Path) -> tuple[list[Finding], str]:
    plan = Plan(**record["plan"])
    with path.open("rb") as file:
        output = file.read(process.OUTPUT_LIMIT + 1)
    if not output:
        return [finding("job_left_nothing", "The probe job wrote nothing on this node.")], ""
    if output.strip() == _NOT_EAGER.encode():
        return [finding("eager_not_in_jobs", "A Slurm job on this node does not get CUDA_MODULE_LOADING=EAGER.")], ""
    report = parse_report(output.decode(errors="replace"), plan.token, plan.ranks)
    if len(output) > process.OUTPUT_LIMIT:
        return [finding("probe_incomplete", f"The job wrote more than {process.OUTPUT_LIMIT >> 20} MiB.")], report.log
    if {record["boot_id"], report.launcher.facts.get("boot_id", record["boot_id"])} != {boot_id()}:
        return [finding("job_left_nothing", "The probe job's output is from another boot.")], report.log

    if report.exit_code is None:  # the job's script was killed with the probe, as by scancel
        report.exit_code = -signal.SIGKILL

    options = Options(simulate=plan.simulate, timeout=plan.timeout, devices=tuple(record.get("devices", ())))
    request = Request(options, expected_gpus=record["expected_gpus"])
    reading = read_node(request)
    # Slurm chose the order of the GPUs, so only a rank itself knows which one it had.
    buses = {gpu.uuid: gpu.bus_id for gpu in reading.gpus}
    group = Group([Seat(gpu=buses.get(rank.facts.get("uuid", ""))) for rank in report.ranks], plan.alone)
    found = judge_probe(report, plan, group) + judge_node(request, reading)
    if reading.log and record["xids"] is not None:
        found += judge_own_xids(KernelLog([Event(**event) for event in record["xids"]], True), reading.log)
    return found, report.log
