"""Faults put into the real torch from outside the probe. Each is named as `fault` or `fault@rank`."""

import ctypes
import os
import signal
import time

import torch
import torch.distributed as dist

forks = []


def rank():
    return len(forks)


def after(owner, name, ranks, spoil):
    """Let `spoil(result, *arguments)` at each call in those ranks."""
    original = getattr(owner, name)

    def spoiled(*arguments, **options):
        result = original(*arguments, **options)
        if ranks is None or rank() == ranks:
            spoil(result, *arguments)
        return result

    setattr(owner, name, spoiled)


def flip_a_bit(tensor):
    tensor.view(-1)[-7] ^= 1 << 40


def stuck_bit(_result, target, source):
    if source.dim() == 2 and source.shape[1] == 1:
        target.view(-1)[-7] |= 1 << 40


def shared_cell(_result, target, source):
    if source.dim() == 2 and source.shape[0] == 1:
        target[0, 1] = target[0, 0]


def full_memory(_result, *shape):
    if len(shape) == 2:
        full_memory.calls = getattr(full_memory, "calls", 0) + 1
        if full_memory.calls == 16:
            raise RuntimeError("CUDA out of memory. Tried to allocate 1.00 GiB")


def on_weights(change):
    def spoil(_result, optimizer):
        change(optimizer.param_groups[0]["params"][0].data)

    return spoil


def zero_gradients(_result, optimizer, parameters):
    optimizer.param_groups[0]["lr"] = 0


def warn_from_c(*_arguments):
    ctypes.CDLL(None).printf(b"\nnode:1:1 [0] transport/p2p.cc:9 NCCL WARN Cuda failure 1 'invalid argument'\n")


FAULTS = {
    "context": (torch.Tensor, "sum", lambda result, *_: result.add_(1)),
    "all_gather": (dist, "all_gather", lambda _result, parts, _tensor: parts[0].zero_()),
    "all_reduce": (dist, "all_reduce", lambda _result, values: values[0, 0].add_(1)),
    "large_all_reduce": (dist, "all_reduce", lambda _result, values: values[9:10].add_(1)),
    "drifting_weights": (torch.optim.SGD, "step", on_weights(lambda weight: weight.add_(1e-3))),
    "nan_weights": (torch.optim.SGD, "step", on_weights(lambda weight: weight.fill_(float("nan")))),
    "frozen_weights": (torch.optim.SGD, "__init__", zero_gradients),
    "matmul": (torch, "mm", lambda result, *_: result[5, 5].add_(1)),
    "slow_matmul": (torch, "mm", lambda *_: time.sleep(0.03)),
    "stuck_bit": (torch.Tensor, "copy_", stuck_bit),
    "shared_cell": (torch.Tensor, "copy_", shared_cell),
    "full_memory": (torch, "empty", full_memory),
    "upload": (torch.Tensor, "copy_", lambda _r, target, source: source.shape == (32, 4096) and flip_a_bit(target)),
    "crash": (dist, "all_reduce", lambda *_: os.kill(os.getpid(), signal.SIGSEGV)),
    "launcher_killed": (dist, "all_gather", lambda *_: os.kill(os.getppid(), signal.SIGKILL) or time.sleep(600)),
    "freeze": (dist, "all_gather", lambda *_: os.kill(os.getpid(), signal.SIGSTOP)),
    "nccl_warning": (dist, "init_process_group", warn_from_c),
}


def install(names):
    os.register_at_fork(after_in_parent=lambda: forks.append(None))
    for name, _at, number in (name.partition("@") for name in names):
        owner, function, spoil = FAULTS[name]
        after(owner, function, int(number) if number else None, spoil)
