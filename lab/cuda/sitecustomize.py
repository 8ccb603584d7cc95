"""Python imports this at its start. It waits for torch and for the probe, and leaves importing them to the program."""

from __future__ import annotations

import dataclasses
import importlib.machinery
import itertools
import os
import sys
import types
from pathlib import Path
from typing import Any

# A lab node has this while a driver is loaded that was given the fault. Every rate is then 7% lower.
_SLOWER_DRIVER = Path("/run/lab-gpu/faults/slower")


def make_the_probe_quick() -> None:
    """Small sizes, and a clock that gives every device the same rates, or one device or the adapters half of them."""
    stress: Any = sys.modules.get("gpufleet_probe.stress")
    if stress and not os.environ.get("CUDA_ON_CPU_FULL_SIZE"):
        small = {"matrix": 256, "tile": 64, "copy": 1 << 16, "upload": 1 << 16, "all_reduce": 1 << 14}
        stress.ON_GPU = dataclasses.replace(stress.ON_GPU, **small)
        ticks = itertools.count(step=0.01 / (0.93 if _SLOWER_DRIVER.exists() else 1))

        def clock() -> float:
            is_slow = str(stress.torch.cuda.current_device()) == os.environ.get("CUDA_ON_CPU_SLOW_DEVICE")
            is_slow |= os.environ.get("CUDA_ON_CPU_FAULT") == "nic_slow" and "NCCL_HOSTID" in os.environ
            return next(ticks) * (2 if is_slow else 1)

        stress.time = types.SimpleNamespace(perf_counter=clock)


def import_for_all_ranks() -> None:
    """Our operators need what the stage through the adapters does without. In a rank, that would look like a stall."""
    if "cpu_kernels" in sys.modules and os.environ.get("NCCL_SHM_DISABLE") == "1":
        importlib.import_module("torch._dynamo")


class AfterTorch(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = super().find_spec(fullname, path, target) if fullname == "torch" else None
        if spec:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (run(module), importlib.import_module("cpu_kernels"))
        return spec


sys.meta_path.insert(0, AfterTorch)
os.register_at_fork(before=import_for_all_ranks, after_in_child=make_the_probe_quick)
