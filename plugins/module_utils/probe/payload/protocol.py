"""What the module asks of the probe, and how the probe answers."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ERROR_LIMIT = 600  # characters; an event must fit one atomic write to a pipe
DONE = "done"
NIC_STAGE = "nic_all_reduce"
NIC_RATE = "nic_all_reduce_gb_s"
STARTED_EARLY = "this Python has started CUDA before the probe could fork its ranks"


@dataclass
class Plan:
    token: str  # marks this run's events
    ranks: int  # 0: only import torch
    timeout: float
    stall: float  # give up when no rank has moved on for this long
    environment: dict[str, str]
    devices: list[str] = field(default_factory=list)  # values for CUDA_VISIBLE_DEVICES
    cards: dict[str, str] = field(default_factory=dict)  # the GPU that each MIG slice is part of
    in_job: bool = False  # the job's CUDA_VISIBLE_DEVICES replaces `devices`
    alone: bool = False  # each rank is a group of its own, and sees only its own device
    stress: bool = True
    nic: bool = False  # only an all-reduce through the network adapters, with the site's network settings
    simulate: bool = False
    simulate_bug: bool = False
    bytecode: str | None = None
    write_bytecode: bool = False


def boot_id() -> str | None:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


def marker(token: str) -> str:
    return f"@gpufleet:{token} "


def send(descriptor: int, token: str, **event: Any) -> None:
    os.write(descriptor, f"{marker(token)}{json.dumps(event)}\n".encode())


def describe(error: BaseException) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split()).encode("ascii", "replace").decode()
    half = ERROR_LIMIT // 2
    return text if len(text) <= ERROR_LIMIT else f"{text[:half]} ... {text[-half:]}"  # NCCL gives its reason last
