"""Which packages make up a driver, and which of them are installed. Nothing here runs a command."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Mapping

from ..versions import branch_of, satisfies
from .model import RELEASE, Package, version_order
from .names import FLAVOURS, MODULE_KINDS, Names, is_one_of, pattern
from .origins import source_of

_VERSION_WORD = re.compile(rf"{RELEASE}|[3-9]\d\d")
_VARIANT_WORDS = ("open", "server", "tesla")


@dataclass(frozen=True)
class Driver:
    version: str
    source: str
    flavour: str
    modules: str

    @property
    def kind(self) -> str:
        return f"{self.flavour}-{self.modules}"


def fill(templates: Iterable[str], version: str, kernel: str) -> list[str]:
    values = {"branch": branch_of(version), "version": version, "kernel": kernel}
    return [template.format(**values, kernel_short=re.sub(r"\.el\d.*", "", kernel)) for template in templates]


def candidate_names(names: Names) -> re.Pattern[str]:
    """Finds, among all the names of a distribution, those that a driver might need."""
    groups = [*names.modules.values(), *names.tools.values(), *names.companions.values(), names.nvlink5]
    return re.compile("|".join([names.family, *(f"^{pattern(name)}$" for group in groups for name in group)]))


def version_words(name: str) -> list[str]:
    """The branch and version in a name. A kernel's release, which may follow them, has look-alikes."""
    before_kernel = re.split(r"-\d{1,2}\.\d+\.\d", name)[0]
    return [word for word in before_kernel.split("-") if _VERSION_WORD.fullmatch(word)]


def stem(name: str) -> str:
    """What stays of a name from one branch, flavour or naming scheme to the next."""
    varying = {*version_words(name), *_VARIANT_WORDS}
    return "-".join(word for word in name.split("-") if word not in varying)


def belongs_to(package: Package, version: str) -> bool:
    """A transitional package has one branch in its name and another in its version, and belongs to neither."""
    words = version_words(package.name)
    if not all(satisfies(version, word) for word in words):
        return False
    return package.release == version if package.release else bool(words)


def installed_module(
    installed: Iterable[Package], sources: Mapping[str, Names], assumed: str | None = None
) -> tuple[Package, Driver] | None:
    """The package that carries the kernel module. If its origin names no source, one with such a name is assumed."""
    found = [
        (package, Driver(package.release, source, flavour, modules))
        for package in installed
        if package.release and belongs_to(package, package.release)
        for source, names in sources.items()
        for flavour in FLAVOURS
        for modules in MODULE_KINDS
        if is_one_of(package, names.modules.get(f"{flavour}-{modules}", ()))
    ]

    def merit(reading: tuple[Package, Driver]) -> tuple[object, ...]:
        """Beside an open package, a proprietary one has no module. depmod prefers DKMS's to a precompiled one."""
        package, driver = reading
        kind = (driver.flavour == "open", driver.modules == "dkms")
        whose = (driver.source == source_of(package, sources), driver.source == assumed)
        return version_order(driver.version), kind, whose

    return max(found, key=merit, default=None)


def installed_driver(installed: Iterable[Package], sources: Mapping[str, Names]) -> Driver | None:
    found = installed_module(installed, sources)
    return found[1] if found else None


def companion_role(package: Package, names: Names) -> str | None:
    return next((role for role, templates in names.companions.items() if is_one_of(package, templates)), None)


def in_family(package: Package, names: Names) -> bool:
    """Whether it is part of some driver. The container toolkit, CUDA and DCGM are not."""
    if companion_role(package, names) or re.search(names.versioned_by_name, package.name):
        return True
    return bool(package.release and re.search(names.family, package.name))


def members(installed: Iterable[Package], names: Names, version: str | None) -> list[Package]:
    """The packages that move, and are held, together with the installed driver `version`."""
    return sorted(
        package
        for package in installed
        if in_family(package, names) and (package.release == version or not re.search(names.loose, package.name))
    )
