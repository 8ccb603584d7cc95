"""Run torch's real CUDA build with no GPU, on stand-ins for libcuda, the runtime, cuBLAS and NCCL."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ..host import LabError

SOURCE = Path(__file__).resolve().parent
# The runtime's wheels lack the headers under crt/, which come with nvcc's and with triton's.
_HEADERS = ("nvidia/cu13", "nvidia/cuda_runtime", "nvidia/cuda_nvcc", "triton/backends/nvidia")


def site_packages(python: str = sys.executable) -> Path:
    ask = [python, "-c", "import sysconfig; print(sysconfig.get_path('platlib'))"]
    return Path(subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip())


def build(folder: Path, python: str = sys.executable) -> Path:
    """Fill `folder` for the torch that `python` has. Returns a command that stands in for that Python."""
    if not shutil.which("g++"):
        raise LabError("The stand-in for CUDA needs `g++`. Install the package of that name.")
    folder.mkdir(parents=True, exist_ok=True)
    packages = site_packages(python)
    headers = [f"-I{packages / path}/include" for path in _HEADERS]
    for library, sources in {"runtime.so": ["runtime.cc", "nccl.cc"], "libcuda.so.1": ["-xc", "driver.c"]}.items():
        argv = [
            "g++",
            "-O2",
            "-shared",
            "-fPIC",
            *headers,
            *sources,
            f"-Wl,-soname,{library}",
            "-o",
            str(folder / library),
        ]
        subprocess.run(argv, cwd=SOURCE, check=True)
    for name in ("sitecustomize.py", "cpu_kernels.py"):
        shutil.copy(SOURCE / name, folder)
    here, command = shlex.quote(str(folder)), folder / "python"
    environment = f"LD_LIBRARY_PATH={here} LD_PRELOAD=runtime.so PYTHONPATH={here}"
    command.write_text(f'#!/bin/sh\n{environment} exec {shlex.quote(python)} "$@"\n')
    command.chmod(0o755)
    return command


def lend(folder: Path) -> list[str]:
    """What a lab node needs of this machine to run its Python and torch, whatever the node's own releases."""
    build(folder)
    libc = re.search(r"/\S+/libc[.-][\w.]+$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if not libc:
        raise LabError("The stand-in for CUDA needs a Python that is linked with glibc.")
    (folder / "interpreter").symlink_to(f"../python/bin/python{sys.version_info[0]}.{sys.version_info[1]}")
    folders = {"cuda": folder, "lib": Path(libc[0]).parent, "python": sys.base_prefix, "packages": site_packages()}
    return [f"{name}={path}" for name, path in folders.items()]
