"""What slurmd gives to jobs on this node: some of its GPUs, and a limit on locked memory."""

from __future__ import annotations

import contextlib
import re
import resource

from .. import process
from ..eager.slurm_conf import running_slurmd
from ..gpu.host import TOOL_SECONDS, tool_environment
from ..slurm.hostlist import expand

_GPU_FILES = re.compile(r"\bGres Name=gpu .* File=(\S+)")
_DEVICE = re.compile(r"/dev/(nvidia(?:[0-9]{1,3}|\[[0-9,-]+\]))")


def offered_gpus() -> list[int]:
    """Their minor numbers, or none where slurmd cannot say."""
    result = process.run(["slurmd", "-G"], TOOL_SECONDS, env=tool_environment())
    return parse_gres(result.stdout + result.stderr) if result.ok else []


def parse_gres(text: str) -> list[int]:
    devices = [device for files in _GPU_FILES.findall(text) for device in _DEVICE.findall(files)]
    try:
        return sorted({int(name[len("nvidia") :]) for device in devices for name in expand(device)})
    except ValueError:
        return []


def adopt_memlock_limit() -> None:
    """A login's limit is too low for RDMA, which the site's checks may use."""
    pid = running_slurmd()
    if pid:
        with contextlib.suppress(OSError, ValueError):  # only root may
            resource.setrlimit(resource.RLIMIT_MEMLOCK, resource.prlimit(pid, resource.RLIMIT_MEMLOCK))
