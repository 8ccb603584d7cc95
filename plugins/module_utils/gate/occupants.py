"""Who is using the node. The probe starts only where nobody is."""

from __future__ import annotations

import os
from typing import Iterator

from ..catalog.gate import finding
from ..findings import Finding
from ..gpu import host
from ..gpu.reading import Reading
from ..gpu.smi import Process
from .capability import capability_of

_MPS_SERVER = "nvidia-cuda-mps-server"
_VOLTA = 70


def find_occupants(reading: Reading) -> Iterator[Finding]:
    steps = host.job_steps()
    if steps:
        yield finding("node_busy", f"The probe did not run: the node has Slurm jobs ({', '.join(steps[:5])}).")
    # Before Volta an MPS server does its clients' work, and nvidia-smi does not list them.
    hide_clients = {
        device.bus_id for device in reading.host.pci if (capability_of(device.device_id) or _VOLTA) < _VOLTA
    }
    for gpu in reading.gpus:
        users = [f"{user.name} (pid {user.pid})" for user in gpu.processes if _works(user, gpu.bus_id in hide_clients)]
        if users:
            message = f"The probe did not run: the GPU is used by {', '.join(users[:5])}."
            yield finding("gpu_in_use", message, gpu.bus_id)


def _works(user: Process, hides_clients: bool) -> bool:
    """A display server only draws, and an MPS server only waits for clients. Neither ever leaves."""
    return user.kind != "G" and (hides_clients or os.path.basename(user.name) != _MPS_SERVER)
