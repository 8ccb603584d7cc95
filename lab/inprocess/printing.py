"""What scontrol and squeue print, with SLURM_TIME_FORMAT=%s. Most fields that nobody reads are left out."""

from __future__ import annotations

from .slurm import Slurm
from .state import Job, Node, Reservation


def node(slurm: Slurm, node: Node) -> str:
    reason = node.reason.split("\n")
    lines = [f"   Reason={reason[0]} [root@{node.reason_at}]", *(" " * 10 + line for line in reason[1:])]
    in_use = sum(job.gpus for job in node.jobs if job.state != "COMPLETING")
    return (
        f"NodeName={node.name} Arch=x86_64\n"
        "   CPUEfctv=2 RealMemory=500\n"
        f"   AvailableFeatures={','.join(node.features) or '(null)'}\n"
        f"   ActiveFeatures={','.join(node.active_features) or '(null)'}\n"
        f"   Gres={f'gpu:{node.gpus}' if node.gpus else '(null)'}\n"
        f"   GresUsed=gpu:{in_use}\n"
        f"   NodeAddr={node.name} NodeHostName={node.name} Version={slurm.release.name}\n"
        f"   State={state(slurm, node)}\n"
        f"   Partitions={','.join(node.partitions)}\n"
        f"   BootTime={node.boot_time}\n"
    ) + ("\n".join(lines) + "\n\n" if node.reason else "\n")


def state(slurm: Slurm, node: Node) -> str:
    running = [job for job in node.jobs if job.state == "RUNNING"]
    full = any(job.exclusive for job in running) or len(running) >= node.gpus  # the lab has a core for each GPU
    base = "DOWN" if node.down else "UNKNOWN" if node.unknown else "IDLE"
    if running and not node.down:
        base = "ALLOCATED" if full else "MIXED"
    reservations = slurm.reserved_now(node.name)
    flags = {
        "CLOUD": node.cloud,
        node.power: bool(node.power),
        "COMPLETING": any(job.state == "COMPLETING" for job in node.jobs),
        "DRAIN": node.drained,
        "INVALID_REG": node.invalid,
        "MAINTENANCE": any(reservation.maint for reservation in reservations),
        "RESERVED": bool(reservations),
        "NOT_RESPONDING": not node.responding,
    }
    return "+".join([base, *(flag for flag, is_set in flags.items() if is_set)])


def reservation(reservation: Reservation) -> str:
    return (
        f"ReservationName={reservation.name} StartTime={reservation.start} EndTime={reservation.end}\n"
        f"   Nodes={','.join(reservation.nodes)} Flags={','.join(reservation.flags)},SPEC_NODES\n"
        f"   Users={','.join(reservation.users)}\n\n"
    )


def partitions(slurm: Slurm) -> str:
    names = dict.fromkeys(name for node in slurm.nodes.values() for name in node.partitions)
    return "".join(
        f"PartitionName={name}\n   MaxTime=UNLIMITED State={'DOWN' if name in slurm.down_partitions else 'UP'}\n\n"
        for name in names
    )


def config(slurm: Slurm) -> str:
    power = slurm.power
    settings = {
        "HealthCheckProgram": "/usr/local/sbin/site-health-check",
        "SLURM_VERSION": slurm.release.name,
        "SlurmUser": "root(0)",
        "SuspendExcNodes": ",".join(sorted(power.excluded)) or "(null)",
        "SuspendProgram": "/usr/local/sbin/site-suspend" if power.suspend_time else "(null)",
        "SuspendTime": f"{power.suspend_time} sec" if power.suspend_time else "INFINITE",
        **slurm.config,
    }
    return "".join(f"{name:23} = {value}\n" for name, value in settings.items())


def triggers(slurm: Slurm) -> str:
    return "".join(
        f"{number:>7} {'node' if event == 'reconfig' else 'slurmctld':9} {'*':>7} {event:35} 0 root PERM {program}\n"
        for number, (event, program) in slurm.triggers.items()
    )


def job_fields(slurm: Slurm, job: Job) -> dict[str, str]:
    """By squeue's letter."""
    pending = job.state == "PENDING"
    return {
        "A": job.id,
        "T": job.state,
        "N": "" if pending else job.node,
        "e": "N/A" if pending else str(job.end or "NONE"),
        "j": job.name,
        "l": _duration(job.limit) if job.limit else "UNLIMITED",
        "r": (slurm.scheduler.why_pending(job) if pending else None) or "None",
    }


def _duration(seconds: int) -> str:
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    if days:
        return f"{days}-{hours:02}:{minutes:02}:00"
    return f"{hours}:{minutes:02}:00" if hours else f"{minutes}:00"
