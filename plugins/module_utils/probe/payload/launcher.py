"""Import torch once, fork the ranks, and watch them. Imports are nearly all of the probe's time."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib.util
import json
import math
import os
import select
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Callable, NoReturn

from . import scratch
from .protocol import DONE, Plan, boot_id, describe, marker, send

GRACE_SECONDS = 2.0  # after one rank fails, for the others to say what they saw
REAP_SECONDS = 30.0
POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1
# Close every way between two GPUs but the adapters. NCCL reads these once in a process, so the stage has its own ranks.
_THROUGH_THE_ADAPTERS = {
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_PXN_DISABLE": "1",  # each GPU uses an adapter itself, and not through a neighbour
    "NCCL_COLLNET_ENABLE": "0",  # summing in the switches takes what other nodes' jobs need
    "FI_EFA_ENABLE_SHM_TRANSFER": "0",  # libfabric's own short cut within a node
    "NCCL_DEBUG": "INFO",  # only the log tells the transport
    "NCCL_DEBUG_SUBSYS": "INIT",
}


def main(plan_text: str) -> NoReturn:
    plan = Plan(**json.loads(plan_text))
    deadline = time.monotonic() + plan.timeout
    gc.disable()  # it would spend a fifth of the import's time, and free nothing
    tell = functools.partial(send, 1, plan.token)
    tell(stage="import", facts={"boot_id": boot_id()})
    status = 1
    try:
        with scratch.folder() as folder:
            _launch(plan, folder, deadline, tell)
        tell(stage=DONE)
        status = 0
    except Exception as error:
        traceback.print_exc()
        tell(error=describe(error))
    os._exit(status)  # torch's teardown is slow, and can hang


def _launch(plan: Plan, folder: Path, deadline: float, tell: Callable[..., None]) -> None:
    signal.signal(signal.SIGALRM, _import_too_slow)
    signal.alarm(math.ceil(plan.timeout))
    _choose_devices(plan)
    _set_environment(plan, folder)
    _choose_bytecode(plan)
    importlib.import_module("torch.distributed")
    from . import worker

    tell(facts=worker.describe_torch(plan))
    if plan.simulate or not 0 < plan.ranks <= len(os.sched_getaffinity(0)):
        worker.import_what_ddp_will(plan)  # with a core each, ranks do this while their GPUs start
    signal.alarm(0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if not plan.ranks and not plan.simulate:
        tell(facts=worker.describe_cuda())

    tell(stage="ranks", facts={"devices": plan.devices})
    reader, writer = os.pipe()
    children: dict[int, int] = {}
    launcher = os.getpid()
    try:
        for number in range(plan.ranks):
            pid = os.fork()
            if pid == 0:
                try:
                    _end_with(launcher, plan)
                    worker.run(plan, number, folder, functools.partial(send, writer, plan.token, rank=number))
                    # Leaving now would break the others' collectives, and bury the first error under theirs.
                    time.sleep(plan.timeout)
                finally:
                    os._exit(1)
            children[pid] = number
        tell(ended=_watch(plan, reader, children, deadline, tell))
    finally:
        _end(children, tell)


def _end_with(launcher: int, plan: Plan) -> None:
    """A rank must not stay on its GPU when the launcher is killed. Not every Slurm can find such orphans."""
    signal.alarm(math.ceil(plan.timeout) + 1)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != launcher:
        os._exit(1)


def _import_too_slow(_signal: int, _frame: object) -> NoReturn:
    raise RuntimeError("importing torch did not finish in time")


def _choose_devices(plan: Plan) -> None:
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if plan.in_job and granted is not None:
        plan.devices = [device for device in granted.split(",") if device not in ("", "NoDevFiles")]
        if len(plan.devices) < plan.ranks:
            raise RuntimeError(f"the job was given {len(plan.devices)} of {plan.ranks} GPUs")
    if not plan.simulate and plan.devices:
        # Some releases of torch remember the device count, so it must already be the one that the ranks will see.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(plan.devices[:1] if plan.alone else plan.devices)


def _set_environment(plan: Plan, folder: Path) -> None:
    os.environ.update(
        plan.environment,  # again, since a container or a module file may have changed it
        NCCL_DEBUG_FILE="",  # or nccl.conf could send the warnings elsewhere
        OMP_NUM_THREADS="1",  # thread pools do not survive a fork
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        PYTORCH_NVML_BASED_CUDA_CHECK="1",  # lets an import ask for GPUs without starting CUDA
        TORCHINDUCTOR_CACHE_DIR=str(folder),  # its default is a guessable name in /tmp
        NCCL_RAS_ENABLE="0",  # it listens on a fixed port, and warns if it cannot
    )
    if plan.nic:
        os.environ.update(_THROUGH_THE_ADAPTERS)
        return
    # Within one node the verdict must not hang on the fabric, on a plugin or on a memlock limit. These beat nccl.conf.
    os.environ.update(
        NCCL_NET="Socket",
        NCCL_NET_PLUGIN="none",
        NCCL_IB_DISABLE="1",
        NCCL_OOB_NET_ENABLE="0",
        NCCL_SOCKET_IFNAME="lo",
        # Without shared memory, the network is the only way between GPUs that have no peer-to-peer access.
        NCCL_NET_DISABLE_INTRA="0" if os.environ.get("NCCL_SHM_DISABLE") == "1" else "1",
    )


def _choose_bytecode(plan: Plan) -> None:
    """Use the private cache where torch was installed without bytecode. Never write into the installation."""
    spec = importlib.util.find_spec("torch")
    package = Path(spec.origin).parent if spec and spec.origin else None
    sources = [package / "__init__.py", package / "_dynamo/__init__.py"] if package else []
    compiled = all(os.path.exists(importlib.util.cache_from_source(str(path))) for path in sources if path.exists())
    private = plan.bytecode is not None and not compiled
    if private:
        sys.pycache_prefix = plan.bytecode
    sys.dont_write_bytecode = not (private and plan.write_bytecode)


def _watch(plan: Plan, reader: int, children: dict[int, int], deadline: float, tell: Callable[..., None]) -> str:
    """Pass the ranks' events on until all have reported. Returns why the watch ended."""
    working = set(children.values())
    unfinished = b""
    moved = time.monotonic()
    grace = math.inf
    while working:
        now = time.monotonic()
        if now > min(deadline, moved + plan.stall, grace):
            return "hung" if grace == math.inf else "failed"
        failed = False
        if select.select([reader], [], [], POLL_SECONDS)[0]:
            moved = time.monotonic()
            *lines, unfinished = (unfinished + os.read(reader, 1 << 16)).split(b"\n")
            for line in lines:
                event = json.loads(line[len(marker(plan.token)) :])
                tell(**event)
                failed |= "error" in event
                if "error" in event or event.get("stage") == DONE:
                    working.discard(event["rank"])
        else:
            for number, status in _reap(children):
                tell(rank=number, died=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
                working.discard(number)
                failed = True
        if failed and not plan.alone:
            grace = min(grace, now + GRACE_SECONDS)
    return "reported"


def _reap(children: dict[int, int]) -> list[tuple[int, int]]:
    ended = [os.waitpid(pid, os.WNOHANG) for pid in children]
    return [(children.pop(pid), status) for pid, status in ended if pid]


def _end(children: dict[int, int], tell: Callable[..., None]) -> None:
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + REAP_SECONDS
    while children and time.monotonic() < deadline:
        time.sleep(0.002)
        _reap(children)
    for number in children.values():
        tell(rank=number, unkillable=True)
