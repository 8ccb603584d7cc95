"""What torch does not tell: the driver API's own error codes, the loading mode in force, and which GPU this is."""

from __future__ import annotations

import contextlib
import ctypes
import os
import uuid
from pathlib import Path
from typing import Any

LOADING_MODES = {1: "EAGER", 2: "LAZY"}


class CudaError(Exception):
    pass


def load() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def loaded_path() -> str | None:
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text(errors="replace").splitlines())
    return next((path for path in mapped if "/libcuda.so" in path), None)


def has_started(cuda: ctypes.CDLL) -> bool:
    """Until somebody calls cuInit, the driver answers that it is not initialised."""
    return not cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def _call(cuda: ctypes.CDLL, function: str, *arguments: object) -> None:
    code = getattr(cuda, function)(*arguments)
    if code:
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(code, ctypes.byref(name))
        raise CudaError(f"{function} gave CUDA error {code} ({(name.value or b'unnamed').decode()})")


def open_context(cuda: ctypes.CDLL, index: int) -> dict[str, Any]:
    """Create the primary context of a device, which torch then shares."""
    device, context, mode = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_int()
    identity, bus_id = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
    _call(cuda, "cuInit", 0)
    _call(cuda, "cuDeviceGet", ctypes.byref(device), index)
    _call(cuda, "cuDeviceGetUuid", identity, device)
    _call(cuda, "cuDeviceGetPCIBusId", bus_id, len(bus_id), device)
    _call(cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    knows_lazy = hasattr(cuda, "cuModuleGetLoadingMode")  # from CUDA 11.7, as is lazy loading itself
    if knows_lazy:
        _call(cuda, "cuModuleGetLoadingMode", ctypes.byref(mode))
    return {
        "uuid": f"GPU-{uuid.UUID(bytes=identity.raw)}",
        "pci": bus_id.value.decode().lower(),
        "loading_mode": LOADING_MODES.get(mode.value, f"mode {mode.value}") if knows_lazy else "unsupported",
    }


def move_near(pci: str) -> None:
    """Run on the GPU's own NUMA node where allowed, or the host-to-device rate would vary from run to run."""
    with contextlib.suppress(OSError, ValueError):
        mask = int(Path("/sys/bus/pci/devices", pci, "local_cpus").read_text().replace(",", ""), 16)
        os.sched_setaffinity(0, {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1})
