"""DKMS modules that are built against the driver's symbols. No package rebuilds them when the driver changes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator

from ..findings import Finding
from ..gpu import host
from . import signing, verify
from .commands import Commands
from .model import RELEASE, Refusal, listing
from .names import Names

_DRIVER_ITSELF = re.compile(rf"nvidia[^/]*/{RELEASE}")
# gdrcopy links against a dummy that has the driver's symbols.
_USES_DRIVER = re.compile(r"nvidia(-current|-open|-tesla|-\d+|-uvm)*|nv-p2p-dummy")


@dataclass(frozen=True)
class Dependent:
    name: str
    version: str

    @property
    def has_source(self) -> bool:
        return (host.ROOT / f"usr/src/{self.name}-{self.version}/dkms.conf").exists()

    def files(self, kernel: str) -> list[Path]:
        return sorted(host.ROOT.glob(f"var/lib/dkms/{self.name}/{self.version}/{kernel}/*/module/*.ko*"))

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"


def installed(kernel: str) -> list[Dependent]:
    """All but the driver. DKMS marks each with a link, NAME/kernel-KERNEL-ARCH, to VERSION/KERNEL/ARCH."""
    links = host.ROOT.glob(f"var/lib/dkms/*/kernel-{kernel}-*")
    modules = {Dependent(link.parent.name, link.resolve().parent.parent.name) for link in links}
    return sorted((module for module in modules if not _DRIVER_ITSELF.fullmatch(str(module))), key=str)


def find(commands: Commands, names: Names, kernels: Iterable[str]) -> list[Dependent]:
    found = set()
    for kernel in set(kernels):
        for module in installed(kernel):
            files = module.files(kernel)
            if files and (module.name in names.dependents or any(_uses_driver(commands, file) for file in files)):
                found.add(module)
    return sorted(found, key=str)


def _uses_driver(commands: Commands, file: Path) -> bool:
    needed = commands.attempt("modinfo", "-F", "depends", file).stdout.strip().replace("_", "-")
    return any(_USES_DRIVER.fullmatch(name) for name in needed.split(","))


def source_findings(modules: Iterable[Dependent]) -> Iterator[Finding]:
    if lost := [module for module in modules if not module.has_source]:
        yield Finding(
            "dependent_source_missing",
            "fail",
            f"{listing(lost)} must be rebuilt, but /usr/src has no source for that.",
            "Install the module's package again, or take it out with `dkms remove`.",
        )


def rebuild(commands: Commands, module: Dependent, kernel: str) -> None:
    failure = verify.build_afresh(commands, module.name, module.version, kernel)
    names = [file.name.partition(".ko")[0] for file in module.files(kernel)]
    loadable = verify.modules_on_disk(commands, names, kernel)
    if failure or not names or len(loadable) < len(names):
        verify.note_build_log(commands, module.name, module.version)
        raise Refusal(
            "dependent_module_failed",
            f"{module} uses the driver, and could not be rebuilt for kernel {kernel}: {failure or 'it is not there'}",
            "Read the log for the build's error. Install a version of that module which supports this driver.",
        )
    if signing.signatures_enforced():
        verify.require_signed(loadable)
