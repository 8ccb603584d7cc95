"""The settings that the Slurm host needs, already checked by the controller."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Mapping, Sequence, TypeVar

from .model import Purpose

T = TypeVar("T", "FleetSettings", "NodeSettings")


@dataclass(frozen=True)
class FleetSettings:
    slurm_bin: str | None
    slurm_env: Mapping[str, str]
    state_dir: str
    max_unavailable: str
    max_reserved: str
    max_failures: str
    slowdown_margin: float
    window_start: int | None
    window_end: int | None
    reservation: str | None
    use_reservations: bool
    ignore_reservations: Sequence[str]
    power_up: bool
    adoptable_reasons: Sequence[str]
    slot: int
    soak: int | None
    poll_interval: int
    wait: bool
    reset: bool
    purpose: Purpose
    notify_tasks: str | None
    feature: str | None


@dataclass(frozen=True)
class NodeSettings:
    host: str
    slurm_names: Sequence[str]  # what Slurm may call it, the likeliest first
    slurm_name: str | None  # what the site says that Slurm calls it
    target: str
    version: str | None  # the driver that an update asks for
    digest: str
    simulate: bool
    user: str | None
    devices: Sequence[str]
    job_partition: str | None
    job_account: str | None
    job_qos: str | None
    job_options: Sequence[str]
    site_install: bool
    site_rollback: bool
    site_change: str | None  # its name
    site_undo: bool
    site_before_take: bool
    site_after_reboot: bool
    allow_no_rollback: bool
    accept_eager: bool
    hardware_changed: bool
    unlike_peers: bool
    probe_timeout: int
    check_seconds: int  # the longest that a check may take
    install_timeout: int
    reboot_timeout: int
    slurm_timeout: int


def pick(kind: type[T], settings: Mapping[str, Any]) -> T:
    return kind(**{field.name: settings[field.name] for field in fields(kind)})
