"""One forked rank, from its context to its last check."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Iterator

from . import ddp_poc, libcuda
from .protocol import DONE, NIC_RATE, NIC_STAGE, STARTED_EARLY, Plan, describe
from .stress import Stress

with contextlib.suppress(ImportError):  # ansible-test has no torch. The launcher has already imported it
    import torch
    import torch.distributed as dist

OLDEST_TORCH = (1, 12)


def torch_release() -> tuple[int, ...]:
    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def describe_torch(plan: Plan) -> dict[str, Any]:
    """Raises if this torch cannot run the probe. Starts no CUDA, which would not survive a fork."""
    name = f"torch {torch.__version__}"
    if torch_release() < OLDEST_TORCH:
        raise RuntimeError(f"{name} is older than 1.12")
    if not plan.simulate and not torch.version.cuda:
        raise RuntimeError(f"{name} was built without CUDA")
    if not dist.is_available() or not (dist.is_gloo_available() if plan.simulate else dist.is_nccl_available()):
        raise RuntimeError(f"{name} was built without {'gloo' if plan.simulate else 'NCCL'}")
    return {"torch": str(torch.__version__), "cuda": torch.version.cuda}


def describe_cuda() -> dict[str, Any]:
    """Opens no context, but no rank may be forked afterwards: asking torch for its kernels spoils every later fork."""
    child = os.fork()
    if child == 0:
        try:
            os._exit(int(torch._C._cuda_isInBadFork()))
        finally:
            os._exit(0)
    status = os.waitpid(child, 0)[1]
    started = os.WIFEXITED(status) and os.WEXITSTATUS(status)
    with contextlib.suppress(OSError, AttributeError):  # a node with a broken driver must still get its update
        started = libcuda.has_started(libcuda.load()) or started
    if started:
        raise RuntimeError(STARTED_EARLY)
    return {"libcuda": libcuda.loaded_path(), "kernels": torch._C._cuda_getArchFlags() or ""}


def import_what_ddp_will(plan: Plan) -> None:
    if torch_release() >= (2, 1) and not plan.nic:
        importlib.import_module("torch._dynamo")


def run(plan: Plan, number: int, folder: Path, report: Callable[..., None]) -> None:
    index = 0 if plan.alone or not plan.devices else number % len(plan.devices)
    rank = ddp_poc.Rank(
        number=0 if plan.alone else number,
        world=1 if plan.alone else plan.ranks,
        device=torch.device("cpu" if plan.simulate else f"cuda:{index}"),
        simulate_bug=plan.simulate_bug or ddp_poc.switched_on("SIMULATE_BUG"),
        enter=lambda stage: report(stage=stage),
    )
    try:
        rank.enter("context")
        torch.set_num_threads(1)
        report(facts={"device": str(rank.device), "loading_mode": os.environ.get("CUDA_MODULE_LOADING")})
        if not plan.simulate:
            _open_gpu(plan, number, index, report)
        store = dist.FileStore(str(folder / f"store-{number if plan.alone else 'all'}"), rank.world)
        # The launcher's deadline comes first, and names the stage; torch's own would only abort.
        patience = 2 * plan.timeout
        if plan.nic:
            _through_the_adapters(rank, store, patience, report)
        else:
            trained = ddp_poc.prove_ddp(rank, store, patience)
            report(facts=trained)
            if trained["params"]:
                if plan.stress:
                    _stress(rank, folder, _card_of(plan, number), report)
                ddp_poc.say(f"[rank {rank.number}] done.")
        report(stage=DONE)
    except Exception as error:
        ddp_poc.say_failure(rank, error)
        report(error=describe(error), wrong=isinstance(error, ddp_poc.WrongResult))


def _open_gpu(plan: Plan, number: int, index: int, report: Callable[..., None]) -> None:
    if torch._C._cuda_isInBadFork():
        raise RuntimeError(STARTED_EARLY)
    if plan.alone:
        os.environ["CUDA_VISIBLE_DEVICES"] = plan.devices[number]
    elif plan.nic or plan.ranks > len(plan.devices):
        # As separate hosts, two ranks may share a GPU, and NCCL's rules against the network within a host do not apply.
        os.environ["NCCL_HOSTID"] = f"rank-{number}"
        os.environ["NCCL_MNNVL_ENABLE"] = "0"  # between hosts it would take NVLink, and want IMEX
    cuda = libcuda.load()
    report(facts={"libcuda": libcuda.loaded_path()})
    # The driver works without the GIL and the thread touches nothing of torch, so the import is free meanwhile.
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(libcuda.open_context, cuda, index)
        import_what_ddp_will(plan)
        facts = opening.result()
    report(facts=facts)
    libcuda.move_near(facts["pci"])


def _through_the_adapters(rank: ddp_poc.Rank, store: dist.Store, timeout: float, report: Callable[..., None]) -> None:
    report(facts={"memlock": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]})
    ddp_poc.open_device(rank)
    ddp_poc.join_group(rank, store, timeout)
    rank.enter(NIC_STAGE)
    stress = Stress(rank)
    rate = stress.all_reduce_rate()
    ddp_poc.check_all_reduce(rank, rows=stress.sizes.all_reduce // 1024)  # again, now that the buffers hold old data
    report(facts={"rates": {NIC_RATE: rate}})


def _card_of(plan: Plan, number: int) -> str:
    device = plan.devices[number % len(plan.devices)] if plan.devices else str(number)
    return plan.cards.get(device, device).replace("/", "-")


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _stress(rank: ddp_poc.Rank, folder: Path, card: str, report: Callable[..., None]) -> None:
    stress = Stress(rank)
    rates = {}
    if rank.world > 1:
        rank.enter("all_reduce_rate")
        rates["all_reduce_gb_s"] = stress.all_reduce_rate()
    rank.enter("waiting")
    with _turn(folder / f"card-{card}"):  # slices and ranks on one GPU share its memory and its power
        rank.enter("matmul")
        rates["matmul_tflop_s"] = stress.matmul()
        rank.enter("memory")
        rates["memory_gb_s"] = stress.memory_rate()
        report(facts=stress.sweep())
        stress.release()
        rank.enter("waiting")
        with _turn(folder / "bus"):  # GPUs share PCIe switches
            rank.enter("host_to_device")
            rates["host_to_device_gb_s"] = stress.upload_rate()
    report(facts={"rates": rates})
