"""Loaded modules that are no part of the kernel, such as Lustre's and OFED's. A new kernel must have them too."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from ..findings import Finding
from ..gpu import host
from . import dependents, kernels, signing, verify
from .commands import Commands
from .dependents import Dependent
from .manager import Manager
from .model import Package, Refusal, labels, listing

_OF_THE_DRIVER = re.compile(r"nvidia(_uvm|_modeset|_drm|_peermem)?")
# Within one minor release of EL, weak-modules links a kmod package's modules into each new kernel that they fit.
_EL_MINOR = re.compile(r"([\d.]+-\d+)[\d.]*\.el\d.*")


def loaded(kernel: str) -> list[str]:
    """Of the running `kernel`. What is built into it has no initstate."""
    names = {file.parent.name for file in host.ROOT.glob("sys/module/*/initstate")}
    return sorted(name for name in names.intersection(_on_disk(kernel)) if not _OF_THE_DRIVER.fullmatch(name))


def findings(
    manager: Manager, names: Iterable[str], old: str, new: str, afterwards: Sequence[Package]
) -> Iterator[Finding]:
    """`afterwards` are the packages that the node will have."""
    files, lacking = _on_disk(old), set(names).difference(_on_disk(new))
    built = _by_dkms(lacking, old)
    yield from dependents.source_findings(built)
    lost: dict[str, set[str]] = {}
    for name in lacking.difference(*built.values()).intersection(files):
        owners = manager.owners(files[name]) | manager.owners(files[name].resolve())
        owners = owners or manager.owners(Path("/", *files[name].resolve().parts[2:]))  # dpkg knows it without /usr
        successors = (kernels.counterpart(Package(owner, "", ""), old, new) for owner in owners)
        if labels(filter(None, successors)).isdisjoint(labels(afterwards)):
            lost.setdefault(listing(owners) or "no package", set()).add(name)
    minors = [match and match[1] for match in map(_EL_MINOR.fullmatch, (old, new))]
    for owner, modules in sorted(lost.items()):
        said = f"The node has loaded {listing(modules)}, from {owner}, built for kernel {old}."
        if minors[0] and minors[0] == minors[1] and owner != "no package":
            message = f"{said} The install fails unless weak-modules links that into {new}."
            yield Finding("kernel_module_unconfirmed", "warn", message, "Watch the canary.")
        else:
            action = f"Install its DKMS package, or a build for {new}. If the node does not need it, unload it."
            yield Finding("kernel_module_unavailable", "fail", f"{said} Nothing would bring it to {new}.", action)


def needs_building(names: Iterable[str], old: str, new: str) -> bool:
    return bool(_by_dkms(set(names).difference(_on_disk(new)), old))


def ensure(commands: Commands, names: Sequence[str], old: str, new: str) -> bool:
    """Build what the kernel's own hooks have not, and say whether there was any."""
    tried = pending = list(_by_dkms(set(names).difference(_on_disk(new)), old))
    failures: dict[Dependent, str] = {}
    while pending:  # Lustre builds only after OFED
        failures = {
            each: why for each in pending if (why := verify.build_afresh(commands, each.name, each.version, new))
        }
        pending = list(failures) if len(failures) < len(pending) else []
    if lacking := set(names).difference(_on_disk(new)):
        for module in failures:
            verify.note_build_log(commands, module.name, module.version)
        why = "".join(f" {module}: {failure}" for module, failure in failures.items())
        raise Refusal(
            "kernel_module_missing",
            f"Kernel {new} lacks {listing(lacking)}, which the node had loaded.{why}",
            "Read the log for the build's error. Install a version that supports this kernel, or choose another.",
        )
    if signing.signatures_enforced():
        verify.require_signed(verify.modules_on_disk(commands, list(names), new))
    return bool(tried)


def _on_disk(kernel: str) -> dict[str, Path]:
    """OFED's modules have namesakes under kernel/, which are no replacement for them."""
    folder = host.ROOT / "lib/modules" / kernel
    listed = (line.partition(":")[0] for line in host.read_text(folder / "modules.dep").splitlines())
    files = (folder / path for path in listed if not path.startswith("kernel/"))
    return {_name(file): file for file in files if file.exists()}


def _by_dkms(names: set[str], kernel: str) -> dict[Dependent, set[str]]:
    modules = {module: names.intersection(map(_name, module.files(kernel))) for module in dependents.installed(kernel)}
    return {module: provided for module, provided in modules.items() if provided}


def _name(file: Path) -> str:
    return file.name.partition(".ko")[0].replace("-", "_")
