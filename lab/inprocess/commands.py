"""scontrol, squeue, sbatch, scancel and strigger: arguments in, text out.

Whatever is not modelled raises UnknownCommand, which the product cannot mistake for an answer from Slurm.
"""

from __future__ import annotations

import re
from datetime import datetime, timezone
from pathlib import Path
from typing import Collection, Sequence

from ansible_collections.gpufleet.driver.plugins.module_utils.process import Result
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.features import PROGRAM

from . import printing
from .record import Actor
from .scheduler import Refusal
from .slurm import Slurm
from .state import YEAR, Job, Node, Reservation

_AWAY = "Unable to contact slurm controller (connect failure)"
_SBATCH_OPTIONS = ("job-name", "nodelist", "gres", "time", "partition", "reservation", "wrap")
_SBATCH_SWITCHES = ("exclusive", "hold", "test-only", "parsable", "no-requeue")
# They make no difference to a job on one node, with no accounting.
_SBATCH_IGNORED = ("account", "qos", "nodes", "ntasks", "mem", "export", "chdir", "output", "comment", "cpus-per-task")


class UnknownCommand(NotImplementedError):
    pass


def run(slurm: Slurm, argv: Sequence[str], by: Actor, user: str = "root") -> Result:
    program, *words = argv
    program = Path(program).name
    if program not in ("scontrol", "squeue", "sbatch", "scancel", "strigger", PROGRAM):
        raise UnknownCommand(program)
    try:
        if not slurm.is_up:
            raise Refusal(_AWAY)
        if program == "scontrol":
            return Result(0, _scontrol(slurm, by, words), "")
        if program == "squeue":
            return Result(0, _squeue(slurm, words), "")
        if program == "sbatch":
            return Result(0, _sbatch(slurm, by, user, words), "")
        if program == "strigger":
            return Result(0, _strigger(slurm, words), "")
        if program == PROGRAM:
            slurm.run_program(argv[0])
            return Result(0, "", "")
        return Result(0, _scancel(slurm, by, words), "")
    except Refusal as refusal:
        return Result(1, "", f"{program}: error: {refusal}\n")


def only_reads(argv: Sequence[str]) -> bool:
    return argv[0] == "squeue" or "show" in argv or "--test-only" in argv or "--get" in argv


def _scontrol(slurm: Slurm, by: Actor, words: list[str]) -> str:
    if words[:4] == ["-a", "-d", "show", "node"] and len(words) <= 5:
        nodes = [_node(slurm, words[4], f"Node {words[4]} not found")] if words[4:] else slurm.nodes.values()
        return "".join(printing.node(slurm, node) for node in nodes)
    if words == ["show", "reservation"]:
        return "".join(map(printing.reservation, slurm.reservations.values())) or "No reservations in the system\n"
    if words == ["show", "config"]:
        return printing.config(slurm)
    if words == ["-a", "show", "partition"]:
        return printing.partitions(slurm)
    if words[:2] == ["create", "reservation"]:
        _reserve(slurm, by, words[2:])
    elif words == ["reconfigure"]:
        slurm.reconfigure()
    elif words[0] == "update":
        _update(slurm, by, words[1:])
    elif words[0] == "delete":
        slurm.unreserve(by, _pairs(words[1:], ["reservationname"])["reservationname"])
    elif words[0] in ("suspend", "resume") and len(words) == 2:
        (slurm.scheduler.suspend if words[0] == "suspend" else slurm.scheduler.go_on)(slurm.scheduler.jobs[words[1]])
    else:
        raise UnknownCommand(f"scontrol {' '.join(words)}")
    return ""


def _update(slurm: Slurm, by: Actor, words: list[str]) -> None:
    if words[0].startswith("reservationname="):
        given = _pairs(words, ["reservationname", "starttime", "endtime", "duration"])
        return slurm.move_reservation(by, given["reservationname"], *_period(slurm, given))
    if words[0].startswith("partitionname=") and words[1:] in (["state=up"], ["state=down"]):
        change = slurm.down_partitions.discard if words[1] == "state=up" else slurm.down_partitions.add
        change(words[0].partition("=")[2])
        return slurm.changed(by)
    if words[0].startswith(("SuspendExcNodes+=", "SuspendExcNodes-=")):
        key, _sign, names = words[0].partition("=")
        return slurm.power.change_exclusions(key[-1], names.split(","))
    if words[-1].startswith("ActiveFeatures="):
        return _set_features(slurm, _pairs(words, ["nodename", "AvailableFeatures", "ActiveFeatures"]))
    given = _pairs(words, ["nodename", "state", "reason"])
    if given["state"] == "power_up":
        for name in given["nodename"].split(","):
            slurm.power.power_up(_node(slurm, name, "Invalid node name specified"))
        return None
    node = _node(slurm, given["nodename"], "Invalid node name specified")
    if given["state"] == "resume":
        return slurm.resume(by, node, given.get("reason"))
    if given["state"] not in ("drain", "down"):
        raise UnknownCommand(f"state={given['state']}")
    return (slurm.drain if given["state"] == "drain" else slurm.set_down)(by, node, given["reason"])


def _set_features(slurm: Slurm, given: dict[str, str]) -> None:
    available, active = (tuple(filter(None, given[f"{which}Features"].split(","))) for which in ("Available", "Active"))
    for name in given["nodename"].split(","):
        node = _node(slurm, name, "Invalid node name specified")
        if not set(active) <= set(available):
            raise Refusal("Active feature not subset of available features")
        node.features, node.active_features = available, active


def _strigger(slurm: Slurm, words: list[str]) -> str:
    if words == ["--get", "--noheader"]:
        return printing.triggers(slurm)
    if words[0] == "--clear":
        del slurm.triggers[_pairs(words[1:], ["--id"])["--id"]]
    elif words[0] == "--set" and words[2] == "--flags=PERM":
        program = _pairs(words[3:], ["--program"])["--program"]
        if not Path(program).is_file():
            raise Refusal("Invalid --program value, file not found")
        slurm.triggers[str(max(map(int, slurm.triggers), default=0) + 1)] = (words[1][2:], program)
    else:
        raise UnknownCommand(f"strigger {' '.join(words)}")
    return ""


def _reserve(slurm: Slurm, by: Actor, words: list[str]) -> None:
    given = _pairs(words, ["reservationname", "nodes", "users", "flags", "starttime", "endtime", "duration"])
    if given.get("flags") not in ("maint,ignore_jobs", "ignore_jobs"):
        raise UnknownCommand(f"flags={given.get('flags')}")
    nodes = tuple(_node(slurm, name, "Invalid node name specified").name for name in given["nodes"].split(","))
    users, flags = tuple(given["users"].split(",")), tuple(given["flags"].upper().split(","))
    slurm.reserve(Reservation(given["reservationname"], by, nodes, users, flags, *_period(slurm, given)))


def _period(slurm: Slurm, given: dict[str, str]) -> tuple[int, int]:
    def moment(text: str) -> int:
        if text.startswith("now"):
            return slurm.clock.now + int(text[3:] or 0)
        return int(datetime.fromisoformat(text).replace(tzinfo=timezone.utc).timestamp())

    start = moment(given["starttime"])
    if "endtime" in given:
        return start, moment(given["endtime"])
    return start, start + (YEAR if given["duration"] == "infinite" else 60 * int(given["duration"]))


def _squeue(slurm: Slurm, words: list[str]) -> str:
    words = [word for word in words if word != "--local"]
    given = dict(zip(words[2::2], words[3::2]))
    known = given.keys() <= {"-o", "-w", "-n", "-u", "-t", "-R", "-j"} and given.get("-t") in (None, "pending", "all")
    if words[:2] != ["-a", "-h"] or len(words) % 2 or not known or re.search("%[^ATNejlr]", given.get("-o", "%?")):
        raise UnknownCommand(f"squeue {' '.join(words)}")
    jobs = list(slurm.scheduler.jobs.values()) if given.get("-t") == "all" else slurm.scheduler.unfinished
    if "-w" in given:
        holders = _node(slurm, given["-w"], f"Invalid node name {given['-w']}").jobs
        jobs = [job for job in jobs if job in holders]
    if given.get("-t") == "pending":
        jobs = [job for job in jobs if job.state == "PENDING"]
    for option, field in (("-n", "name"), ("-u", "user"), ("-R", "reservation"), ("-j", "id")):
        if option in given:
            jobs = [job for job in jobs if getattr(job, field) == given[option]]
    line = re.sub("%(.)", r"{\1}", given["-o"]) + "\n" if jobs else ""
    return "".join(line.format_map(printing.job_fields(slurm, job)) for job in jobs)


def _sbatch(slurm: Slurm, by: Actor, user: str, words: list[str]) -> str:
    file = None if words[-1].startswith("--") else words.pop()
    given = _pairs([word[2:] for word in words], (*_SBATCH_OPTIONS, *_SBATCH_SWITCHES, *_SBATCH_IGNORED))
    if given.get("nodes", "1") != "1" or not ("no-requeue" in given and "nodelist" in given):
        raise UnknownCommand("a job must name its one node, and forbid requeueing")
    job = Job(
        id="",
        by=by,
        name=given.get("job-name", "wrap"),
        user=user,
        node=_node(slurm, given["nodelist"], "Invalid node name specified").name,
        gpus=int(given.get("gres", "gpu:0").partition("gpu:")[2]),
        exclusive="exclusive" in given,
        limit=60 * int(given.get("time", 0)) or None,
        reservation=given.get("reservation"),
        script=Path(file).read_text() if file else given["wrap"],
        held="hold" in given,
        partition=given.get("partition"),
    )
    slurm.scheduler.check(job, "test-only" in given)
    if "test-only" in given:
        return ""
    slurm.scheduler.submit(job)
    return f"{job.id}\n" if "parsable" in given else f"Submitted batch job {job.id}\n"


def _scancel(slurm: Slurm, by: Actor, words: list[str]) -> str:
    if len(words) != 1 or not words[0].isdecimal():
        raise UnknownCommand(f"scancel {' '.join(words)}")
    if words[0] in slurm.scheduler.jobs:
        slurm.scheduler.cancel(by, slurm.scheduler.jobs[words[0]])
    return ""


def _pairs(words: Sequence[str], known: Collection[str]) -> dict[str, str]:
    given = {key: value for key, _sign, value in (word.partition("=") for word in words)}
    for key in given:
        if key not in known:
            raise UnknownCommand(key)
    return given


def _node(slurm: Slurm, name: str, refusal: str) -> Node:
    if name not in slurm.nodes:
        raise Refusal(refusal)
    return slurm.nodes[name]
