"""What scontrol and squeue print, as dataclasses. Times are read as SLURM_TIME_FORMAT=%s prints them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Collection, Mapping

from .hostlist import expand

JOB_FORMAT = "%A|%T|%N|%e|%l"
# Before 21.08, some flags were a mark behind the base state.
_STATE_MARKS = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "%": "POWERING_DOWN",
    "!": "POWER_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
}
_NEVER = 2**32  # later than any time that Slurm can hold
_REASON = re.compile(r"^   Reason=(.*)((?:\n {10}.*)*)", re.M)


@dataclass(frozen=True)
class NodeState:
    name: str
    hostname: str
    address: str
    states: frozenset[str]
    reason: str
    reason_by: str
    reason_at: int | None
    gres: tuple[tuple[str, int], ...]  # each type of GPU, which may be "", with its count
    gpus: int
    gpus_in_use: int
    gpu_types: tuple[str, ...]
    cpus: int
    memory: int  # MiB that jobs can have
    partitions: tuple[str, ...]
    features: tuple[str, ...]
    active_features: tuple[str, ...]
    boot_time: int | None
    suspend_time: str | None  # only Slurm 26.05 and later show it


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    nodes: tuple[str, ...]
    end: int | None  # None if it has no limit, or is suspended, which makes its end stale


@dataclass(frozen=True)
class Reservation:
    name: str
    nodes: frozenset[str]
    start: int
    end: int
    flags: frozenset[str] = frozenset()
    cores: int = 0
    users: tuple[str, ...] = ()


@dataclass(frozen=True)
class AccessList:
    allowed: tuple[str, ...] = ("ALL",)
    denied: tuple[str, ...] = ()

    def admits(self, any_of: Collection[str]) -> bool:
        def has(listed: tuple[str, ...]) -> bool:
            return any(name.lower() in any_of for name in listed)

        return (self.allowed == ("ALL",) or has(self.allowed)) and not has(self.denied)


@dataclass(frozen=True)
class Partition:
    name: str
    state: str = "UP"
    default: bool = False
    needs_reservation: bool = False
    max_minutes: int | None = None
    min_nodes: int = 0
    accounts: AccessList = AccessList()
    qos_allowed: AccessList = AccessList()
    qos: str = ""  # whose limits bind its jobs
    memory_limits: Mapping[str, str] = field(default_factory=dict)
    suspend_time: str | None = None  # None if it has none of its own


def parse_nodes(text: str) -> list[NodeState]:
    return [_node(record) for record in re.split(r"^(?=NodeName=)", text, flags=re.M) if record.startswith("NodeName=")]


def _node(record: str) -> NodeState:
    # Free text, which may look like any field, comes after all the fields that we read.
    fields = _fields(re.split(r"^   (?:Reason|Comment|Extra)=", record, maxsplit=1, flags=re.M)[0])
    if "State" not in fields:
        raise ValueError(f"scontrol shows no state for {fields['NodeName']}")
    state = fields["State"]
    reason = _REASON.search(record)
    stamp = re.search(r" \[([^\[\]]*)@([^\[\]]*)\]$", reason[1]) if reason else None
    gpus = _gpus(fields.get("Gres", ""))
    by_type = {kind: sum(count for each, count in gpus if each == kind) for kind, _count in gpus}
    return NodeState(
        name=fields["NodeName"],
        hostname=fields.get("NodeHostName", ""),
        address=fields.get("NodeAddr", ""),
        states=frozenset([*re.findall(r"[A-Z_]+", state), *(flag for m, flag in _STATE_MARKS.items() if m in state)]),
        reason=" ".join((reason[1][: stamp.start() if stamp else None] + reason[2]).split()) if reason else "",
        reason_by=stamp[1] if stamp else "",
        reason_at=_time(stamp[2]) if stamp else None,
        gres=tuple(by_type.items()),
        gpus=sum(count for _type, count in gpus),
        gpus_in_use=sum(count for _type, count in _gpus(fields.get("GresUsed", ""))),
        gpu_types=tuple(sorted({gpu_type for gpu_type, _count in gpus if gpu_type})),
        cpus=int(fields.get("CPUEfctv") or fields.get("CPUTot") or 0),
        memory=int(fields.get("RealMemory", 0)) - int(fields.get("MemSpecLimit", 0)),
        partitions=names(fields.get("Partitions", "")),
        features=names(fields.get("AvailableFeatures", "")),
        active_features=names(fields.get("ActiveFeatures", "")),
        boot_time=_time(fields.get("BootTime", "")),
        suspend_time=fields.get("SuspendTime"),
    )


def parse_jobs(text: str) -> list[Job]:
    jobs = []
    for line in filter(str.strip, text.splitlines()):
        job_id, state, nodes, end, limit = line.strip().split("|")
        unknown = limit == "UNLIMITED" or state in ("SUSPENDED", "STOPPED")
        jobs.append(Job(job_id, state, tuple(expand(nodes)), None if unknown else _time(end)))
    return jobs


def parse_reservations(text: str) -> list[Reservation]:
    reservations = []
    for record in re.split(r"^ReservationName=", text, flags=re.M)[1:]:
        name, _key, rest = record.partition(" StartTime=")
        fields = _fields("StartTime=" + rest)
        nodes = frozenset(expand(fields.get("Nodes", "").replace("(null)", "")))
        end = _NEVER if fields.get("EndTime") in ("Unknown", "None") else int(fields.get("EndTime", ""))
        flags, cores = frozenset(names(fields.get("Flags", ""))), int(fields.get("CoreCnt", 0))
        users = names(fields.get("Users", ""))
        reservations.append(Reservation(name, nodes, int(fields["StartTime"]), end, flags, cores, users))
    return reservations


def parse_partitions(text: str) -> dict[str, Partition]:
    records = re.split(r"^(?=PartitionName=)", text, flags=re.M)
    partitions = [_partition(_fields(record)) for record in records if record.startswith("PartitionName=")]
    return {partition.name: partition for partition in partitions}


def _partition(fields: Mapping[str, str]) -> Partition:
    def access(what: str) -> AccessList:
        return AccessList(names(fields.get(f"Allow{what}", "ALL")), names(fields.get(f"Deny{what}", "")))

    return Partition(
        name=fields["PartitionName"],
        state=fields.get("State", "UNKNOWN"),
        default=fields.get("Default") == "YES",
        needs_reservation=fields.get("ReqResv") == "YES",
        max_minutes=minutes(fields.get("MaxTime", "")),
        min_nodes=int(fields.get("MinNodes", 0)),
        accounts=access("Accounts"),
        qos_allowed=access("Qos"),
        qos=fields.get("QoS", ""),
        memory_limits={name: value for name, value in fields.items() if name.startswith("MaxMemPer")},
        suspend_time=None if fields.get("SuspendTime") == "GLOBAL" else fields.get("SuspendTime"),
    )


def minutes(text: str) -> int | None:
    """A time limit in any of Slurm's forms, rounded up. None if it is no number, as UNLIMITED."""
    match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+)(?::([0-9]+))?(?::([0-9]+))?", text)
    if not match:
        return None
    days, first, second, third = (int(part or 0) for part in match.groups())
    hours, whole, seconds = (first, second, third) if match[1] or match[4] else (0, first, second)
    return (days * 24 + hours) * 60 + whole + -(-seconds // 60)


def mebibytes(text: str) -> int:
    """0 if it is no size."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)B?", text.upper())
    return int(float(match[1]) * 1024 ** ("KMGTP".index(match[2] or "M") - 1)) if match else 0


def parse_config(text: str) -> dict[str, str]:
    pairs = re.findall(r"^(\w+) *= (.*)$", text, flags=re.M)
    return {key: value.strip() for key, value in pairs if value.strip() != "(null)"}


def _fields(text: str) -> dict[str, str]:
    return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))  # the first of a name wins


def _gpus(gres: str) -> list[tuple[str, int]]:
    found = []
    for item in re.sub(r"\([^()]*\)", "", gres).split(","):
        name, *parts = item.split(":")
        if name == "gpu":
            count = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
            found.append((next((part for part in parts if part != "no_consume"), ""), count))
    return found


def names(text: str) -> tuple[str, ...]:
    return tuple(name for name in text.split(",") if name and name != "(null)")


def _time(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
