"""Packages, transactions, and the reason to stop."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterable, Sequence

from ..findings import Finding

RELEASE = r"[3-9]\d\d\.\d{2,3}(?:\.\d{2,3})?"
_FOREIGN_ARCHITECTURES = ("i386", "i686", "armhf")
_INSTALLED_BESIDE = re.compile(r"kernel(-64k|-rt|-uek|-debug)*(-core|-devel|-modules(-\w+)?|-uki-virt)?")


class Refusal(Exception):
    """The work cannot go on. It is reported as a finding, not as a failure of the module."""

    def __init__(self, code: str, message: str, action: str) -> None:
        super().__init__(message)
        self.finding = Finding(code, "fail", message, action)


@dataclass(frozen=True, order=True)
class Package:
    name: str
    arch: str
    version: str
    release: str | None = field(default=None, compare=False)  # the driver version that it belongs to
    origins: tuple[str, ...] = field(default=(), compare=False)  # apt: each repository's Origin; dnf: its id
    download_bytes: int = field(default=0, compare=False)
    installed_bytes: int = field(default=0, compare=False)
    settled: bool = field(default=True, compare=False)  # False if half installed or half removed
    maintainer: str = field(default="", compare=False)
    priority: int = field(default=500, compare=False)  # on apt's scale
    left_out: str = field(default="", compare=False)  # why the site's settings keep it from being installed

    @property
    def is_installed_beside(self) -> bool:
        """EL's kernels share their packages' names, and dnf keeps several versions of those."""
        return bool(_INSTALLED_BESIDE.fullmatch(self.name))

    @property
    def label(self) -> str:
        """Installing a package replaces the one with the same label."""
        if self.is_installed_beside:
            return f"{self.name}-{self.version}"
        return f"{self.name}:{self.arch}" if self.arch in _FOREIGN_ARCHITECTURES else self.name

    def __str__(self) -> str:
        return f"{self.name if self.is_installed_beside else self.label} {self.version}"


@dataclass(frozen=True)
class Transaction:
    incoming: frozenset[Package] = frozenset()
    outgoing: frozenset[Package] = frozenset()  # replaced or removed

    @classmethod
    def of(cls, installed: Iterable[Package], incoming: Iterable[Package], removed: Iterable[str]) -> Transaction:
        arriving = frozenset(incoming)
        leaving = labels(arriving).union(removed)
        return cls(arriving, frozenset(package for package in installed if package.label in leaving))

    @property
    def packages(self) -> frozenset[Package]:
        return self.incoming | self.outgoing

    @property
    def removed(self) -> list[Package]:
        replaced = labels(self.incoming)
        return sorted(package for package in self.outgoing if package.label not in replaced)

    @property
    def unpacked_bytes(self) -> int:
        return sum(package.installed_bytes for package in self.incoming)

    def reversed(self) -> Transaction:
        return Transaction(self.outgoing, self.incoming)

    def is_done(self, installed: Sequence[Package]) -> bool:
        return self.incoming <= {p for p in installed if p.settled} and self.outgoing.isdisjoint(installed)

    def changes(self) -> list[dict[str, str | None]]:
        old, new = ({p.label: p.version for p in side} for side in (self.outgoing, self.incoming))
        return [{"name": name, "from": old.get(name), "to": new.get(name)} for name in sorted({*old, *new})]


def labels(packages: Iterable[Package]) -> set[str]:
    return {package.label for package in packages}


def listing(items: Iterable[object], limit: int = 8) -> str:
    texts = sorted(map(str, items))
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


def release_in(package_version: str) -> str | None:
    match = re.match(rf"(?:\d+:)?({RELEASE})(?![\d.])", package_version)
    return match[1] if match else None


def version_order(version: str) -> list[tuple[int, int, str]]:
    """A sort key: numbers by value, and ~ before the end, as both dpkg and rpm have it."""
    parts = re.findall(r"[0-9]+|~|[^0-9~]+", version)
    ranked = [(-1, 0, "") if p == "~" else (1, int(p), "") if "0" <= p[0] <= "9" else (2, 0, p) for p in parts]
    return [*ranked, (0, 0, "")]
