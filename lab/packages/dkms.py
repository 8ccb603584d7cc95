#!/usr/bin/python3
"""The lab's dkms. Its "build" is a tiny ELF file that the real modinfo and depmod can read.

This file is installed as /usr/sbin/dkms, so it imports nothing from the lab.
"""

from __future__ import annotations

import argparse
import os
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

SWITCHES = Path("/var/lib/lab-packages/switches")
_TREE = Path("/var/lib/dkms")
_LICENSES = {"open": "Dual MIT/GPL", "proprietary": "NVIDIA"}
_PROGBITS, _SYMTAB, _STRTAB = 1, 2, 3
_ELF_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")


def kernel_module(release: str, flavour: str, kernel: str) -> bytes:
    return _elf(f"version={release}\0license={_LICENSES[flavour]}\0name=nvidia\0vermagic={kernel} SMP\0".encode())


def _elf(info: bytes) -> bytes:
    names = b"\0.modinfo\0.symtab\0.strtab\0"
    sections = [(b".modinfo", _PROGBITS, info), (b".symtab", _SYMTAB, bytes(24)), (b".strtab", _STRTAB, names)]
    body, headers = b"", bytes(_SECTION_HEADER.size)
    for name, kind, content in sections:
        offset = _ELF_HEADER.size + len(body)
        headers += _SECTION_HEADER.pack(names.index(name), kind, 0, 0, offset, len(content), 0, 0, 1, 0)
        body += content + bytes(8 - len(content) % 8)
    layout = (_ELF_HEADER.size + len(body), 0, _ELF_HEADER.size, 0, 0, _SECTION_HEADER.size, 4, 3)
    return _ELF_HEADER.pack(b"\x7fELF\x02\x01\x01", 1, 62, 1, 0, 0, *layout) + body + headers


def _module_path(kernel: str) -> Path:
    return Path(f"/lib/modules/{kernel}/updates/dkms/nvidia.ko")


def _install(release: str, kernel: str) -> None:
    while (SWITCHES / f"stall-build-{release}").exists():
        time.sleep(0.1)
    if not Path(f"/lib/modules/{kernel}/build/Makefile").exists():
        sys.exit(f"Error! Your kernel headers for kernel {kernel} cannot be found.")
    if (SWITCHES / f"fail-build-{release}").exists() or (SWITCHES / f"fail-build-{release}-{kernel}").exists():
        sys.exit(f"Error! Bad return status for module build on kernel: {kernel} ({os.uname().machine})")
    flavour = next(name for name in _LICENSES if Path(f"/usr/src/nvidia-{release}/{name}").exists())
    _module_path(kernel).parent.mkdir(parents=True, exist_ok=True)
    _module_path(kernel).write_bytes(kernel_module(release, flavour, kernel))
    subprocess.run(["depmod", kernel], check=True)


def _remove(release: str, kernels: list[str]) -> None:
    for kernel in kernels:
        module = _module_path(kernel)
        if module.exists() and f"version={release}\0".encode() in module.read_bytes():
            module.unlink()
            subprocess.run(["depmod", kernel], check=True)


def _install_other(name: str, version: str, kernel: str) -> None:
    """Its dkms.conf holds what modinfo is to show. As in the real DKMS, an earlier build is used again."""
    build = _TREE / name / version / kernel / os.uname().machine
    built = build / f"module/{name}.ko"
    if not built.exists():
        driver = subprocess.run(
            ["modinfo", "-k", kernel, "-F", "version", "nvidia"], capture_output=True, text=True
        ).stdout.strip()
        if any((SWITCHES / f"fail-{name}-{what}").exists() for what in (driver, kernel)):
            sys.exit(f"Error! Bad return status for module build on kernel: {kernel} ({os.uname().machine})")
        fields = [*Path(f"/usr/src/{name}-{version}/dkms.conf").read_text().split(), f"built_against={driver}", ""]
        built.parent.mkdir(parents=True)
        built.write_bytes(_elf("\0".join(fields).encode()))
    link = _TREE / name / f"kernel-{kernel}-{build.name}"
    link.unlink(missing_ok=True)
    link.symlink_to(build.relative_to(link.parent))
    _module_path(kernel).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(built, _module_path(kernel).with_name(built.name))
    subprocess.run(["depmod", kernel], check=True)


def _remove_other(name: str, kernel: str) -> None:
    for link in _TREE.glob(f"{name}/kernel-{kernel}-*"):
        shutil.rmtree(link.resolve().parent, ignore_errors=True)
        link.unlink()
    _module_path(kernel).with_name(f"{name}.ko").unlink(missing_ok=True)
    subprocess.run(["depmod", kernel], check=True)


def _autoinstall(kernel: str) -> None:
    """The modules whose dkms.conf asks for it, if the kernel has its headers."""
    for recipe in sorted(Path("/usr/src").glob("*/dkms.conf")):
        name, _, version = recipe.parent.name.rpartition("-")
        if "AUTOINSTALL=yes" in recipe.read_text() and Path(f"/lib/modules/{kernel}/build/Makefile").exists():
            _install_other(name, version, kernel)


def main() -> None:
    parser = argparse.ArgumentParser(prog="dkms")
    parser.add_argument("action", choices=["install", "remove", "autoinstall"])
    parser.add_argument("-m")
    parser.add_argument("-v")
    parser.add_argument("-k", default=os.uname().release)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--force", action="store_true")
    arguments = parser.parse_args()
    if arguments.action == "autoinstall":
        _autoinstall(arguments.k)
    elif arguments.m != "nvidia" and arguments.action == "install":
        _install_other(arguments.m, arguments.v, arguments.k)
    elif arguments.m != "nvidia":
        _remove_other(arguments.m, arguments.k)
    elif arguments.action == "install":
        _install(arguments.v, arguments.k)
    else:
        _remove(arguments.v, os.listdir("/lib/modules") if arguments.all else [arguments.k])


if __name__ == "__main__":
    main()
