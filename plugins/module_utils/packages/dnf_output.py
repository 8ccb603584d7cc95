"""Parse what rpm and dnf print, and dnf's version locks."""

from __future__ import annotations

import fnmatch
import re
from typing import Iterable

from .model import Package, release_in

INSTALLED_FORMAT = "package %{name} %{arch} %{evr} 0 %{longsize} installed\n"
OFFER_FORMAT = "package %{name} %{arch} %{evr} %{downloadsize} %{installsize} %{repoid}"

_PACKAGE = re.compile(r"^package (\S+) (\w+) (\S+) (\d+) (\d+) (\S+)$", re.MULTILINE)
# The table that dnf prints wraps with the terminal. These lines of --verbose do not.
_STEP = re.compile(r"^---> Package (\S+)\.(\w+) (\S+) will be (.+)$", re.MULTILINE)
_ARRIVES = ("installed", "an upgrade", "a downgrade", "obsoleting", "reinstalled")
_LEAVES = ("erased", "obsoleted")


def parse_packages(text: str) -> list[Package]:
    return [
        Package(name, arch, _plain(version), release_in(version), _origins(origin), int(download), int(installed))
        for name, arch, version, download, installed, origin in _PACKAGE.findall(text)
        if arch != "src"
    ]


def _origins(repository: str) -> tuple[str, ...]:
    return () if repository == "installed" else (repository,)


def parse_priorities(text: str) -> dict[str, int]:
    """From `dnf config-manager --dump`, by repository. The lowest number wins."""
    sections = re.findall(r"^\[(\S+)\]\n(?:(?!\[).*\n)*?priority = (-?\d+)$", text, re.MULTILINE)
    return {repository: int(priority) for repository, priority in sections}


def is_banned(package: Package, lines: Iterable[str]) -> bool:
    """By a line of `dnf versionlock exclude`, in either of its notations or as a bare pattern."""
    epoch, rest = package.version.split(":") if ":" in package.version else ("0", package.version)
    name, arch = package.name, package.arch
    forms = (name, f"{name}-{rest}", f"{name}-{rest}.{arch}", f"{name}-{epoch}:{rest}.{arch}")
    bans = [line[1:].strip() for line in lines if line.startswith("!")]
    return any(fnmatch.fnmatchcase(form, ban) for ban in bans for form in (*forms, f"{epoch}:{forms[2]}"))


def parse_resolution(text: str) -> tuple[list[Package], list[str]]:
    """What would be installed, and the labels of what would be removed."""
    steps = [(Package(name, arch, _plain(version)), fate) for name, arch, version, fate in _STEP.findall(text)]
    return [p for p, fate in steps if fate in _ARRIVES], [p.label for p, fate in steps if fate in _LEAVES]


def parse_streams(text: str, module: str) -> set[str]:
    return set(re.findall(rf"^{re.escape(module)} +([\w.-]+)", text, re.MULTILINE))


def lock_bears_on(line: str, name: str) -> bool:
    """A lock is NAME-[EPOCH:]VERSION-RELEASE, any part of which may be a glob. A line with ! is a ban, not a lock."""
    if line.startswith(("#", "!")):
        return False
    lock = re.sub(r"^\d+:", "", line.strip())
    locked_name = re.split(r"-\d+:", lock)[0] if ":" in lock else re.sub(r"(-[\d*][^-]*){1,2}$", "", lock)
    return fnmatch.fnmatchcase(name, lock) or fnmatch.fnmatchcase(name, locked_name)


def _plain(version: str) -> str:
    return re.sub(r"^0:", "", version)
