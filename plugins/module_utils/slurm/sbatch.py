"""The probe's job as sbatch options, with the site's own over ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

# sbatch refuses two options of one group, so the site's takes the place of ours.
_ALTERNATIVES = {
    "exclusive": ("oversubscribe",),
    "gres": ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"),
    "mem": ("mem-per-cpu", "mem-per-gpu"),
    "ntasks": ("ntasks-per-node", "ntasks-per-gpu"),
    "cpus-per-task": ("cpus-per-gpu", "tres-per-task"),
}


@dataclass(frozen=True)
class JobRequest:
    node: str
    gres: Sequence[tuple[str, int]]  # each type of GPU, which may be "", with its count
    minutes: int
    memory: int = 0  # MiB, or 0 for all
    cpus: int = 1  # if the job may not have the whole node
    user: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    site_options: Sequence[str] = ()  # each is --name or --name=value

    def options(self) -> dict[str, str | None]:
        site = site_options(self.site_options)
        chosen = {name: getattr(self, name) for name in ("partition", "account", "qos", "reservation")}
        ours: dict[str, str | None] = {
            "job-name": job_name(self.node),
            "nodelist": self.node,
            **{name: value for name, value in chosen.items() if value},
            "nodes": "1",
            "ntasks": "1",
            "gres": ",".join(":".join(filter(None, ("gpu", kind, str(count)))) for kind, count in self.gres),
            **({"cpus-per-task": str(self.cpus)} if "oversubscribe" in site else {"exclusive": None}),
            "mem": str(self.memory),
            "time": str(self.minutes),
            "no-requeue": None,
            "export": "NIL",  # with NONE, slurmd would log the user in through su. Before Slurm 23.02 it does anyway
            "chdir": "/",
            "output": "/dev/null",
        }
        kept = {name: value for name, value in ours.items() if site.keys().isdisjoint(_ALTERNATIVES.get(name, ()))}
        if "gres" in site and "gres" in kept and "gpu:" not in f"{site['gres']}:":  # such as a scratch disk
            site["gres"] = f"{kept['gres']},{site['gres']}"
        # For a job, --oversubscribe only says that it is not exclusive: it need not share its CPUs.
        return {name: value for name, value in {**kept, **site}.items() if name != "oversubscribe"}

    def arguments(self) -> list[str]:
        return [f"--{name}" if value is None else f"--{name}={value}" for name, value in self.options().items()]


def site_options(words: Sequence[str]) -> dict[str, str | None]:
    return {name: value if sign else None for name, sign, value in (word[2:].partition("=") for word in words)}


def job_name(node: str) -> str:
    return f"gpufleet-probe-{node}"
