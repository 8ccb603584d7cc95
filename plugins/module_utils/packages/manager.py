"""What apt and dnf must each be able to do."""

from __future__ import annotations

import abc
import fcntl
import struct
import time
from pathlib import Path
from typing import Callable, Iterable, Sequence

from .commands import Commands
from .model import Package, Refusal, Transaction
from .selection import Selection

_FLOCK = struct.Struct("hhqqi")


class Manager(abc.ABC):
    name: str
    lock_files: tuple[str, ...]
    verify_command: tuple[str, ...]
    can_recover = False

    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self._refreshed = False
        self._trouble: str | None = None

    def require_usable(self) -> None:  # noqa: B027
        """Refuse if a driver could not be installed and held with it."""

    @abc.abstractmethod
    def installed(self) -> list[Package]: ...

    def traced(self, installed: Sequence[Package]) -> list[Package]:
        """The same packages, with the origins and the priorities that the indexes give them."""
        return list(installed)

    @abc.abstractmethod
    def owners(self, path: Path) -> set[str]:
        """The names of the installed packages that have this file."""

    @abc.abstractmethod
    def restrictions(self) -> list[str]:
        """The site's pins, excludes and priorities, as text that changes when they do."""

    def refresh(self) -> str | None:
        """Fetch the repositories' indexes, before offers, solve and download. Says what went wrong, if anything."""
        if not self._refreshed:
            self._trouble, self._refreshed = self._fetch_indexes(), True
        return self._trouble

    @abc.abstractmethod
    def _fetch_indexes(self) -> str | None: ...

    @abc.abstractmethod
    def offers(self, is_wanted: Callable[[str], object], kernel: str = "") -> list[Package]:
        """Every version in the repositories of the packages with a wanted name. `kernel` is one that is to come."""

    @abc.abstractmethod
    def solve(self, selection: Selection) -> Transaction: ...

    @abc.abstractmethod
    def download(self, packages: Sequence[Package], folder: Path) -> str:
        """Leave what could be fetched and authenticated in `folder`, by file_name. Says why the rest could not."""

    def recover(self, package: Package, file: Path) -> None:  # noqa: B027
        """Write `file` for an installed package that no repository has, if there is a way."""

    @abc.abstractmethod
    def file_name(self, package: Package) -> str: ...

    @abc.abstractmethod
    def is_intact(self, file: Path) -> bool: ...

    @abc.abstractmethod
    def contents(self, file: Path) -> str:
        """A listing in which each line ends with a path."""

    @abc.abstractmethod
    def preview(self, files: Sequence[Path], remove: Sequence[Package]) -> Transaction:
        """What apply would do."""

    @abc.abstractmethod
    def apply(self, files: Sequence[Path], remove: Sequence[Package]) -> None:
        """One transaction, with no repository."""

    @abc.abstractmethod
    def evict(self, packages: Sequence[Package]) -> None:
        """Remove exactly these, in whatever state they are and whatever depends on them."""

    def resume(self) -> None:  # noqa: B027
        """Make the package database usable after a kill."""

    @abc.abstractmethod
    def holds(self, packages: Iterable[Package]) -> set[str]:
        """The holds, in this manager's notation, that bear on any version of these packages."""

    @abc.abstractmethod
    def hold_for(self, package: Package) -> str: ...

    @abc.abstractmethod
    def change_holds(self, release: set[str], add: set[str]) -> None: ...

    def automatic(self) -> set[str]:
        """The labels of the packages that were installed only as dependencies."""
        return set()

    def mark_automatic(self, labels: set[str]) -> None:  # noqa: B027
        pass

    def mark_manual(self, labels: set[str]) -> None:  # noqa: B027
        pass

    def stream(self) -> str | None:
        """The enabled stream of the driver's dnf module."""
        return None

    def offered_streams(self) -> set[str]:
        return set()

    def switch_stream(self, stream: str) -> None:  # noqa: B027
        pass

    def set_holds(self, packages: Iterable[Package], wanted: set[str]) -> None:
        present = self.holds(packages)
        if present != wanted:
            self.change_holds(present - wanted, wanted - present)

    def wait_until_free(self) -> None:
        for lock in self.lock_files:
            while (holder := _holder(lock)) is not None:
                if self.commands.seconds_left() < 1:
                    raise Refusal(
                        "package_lock_busy",
                        f"Process {holder} has kept {lock} locked for the whole timeout.",
                        "Let it finish, or end it if it is stuck; then run again.",
                    )
                time.sleep(0.2)


def unsolvable(explanation: str) -> Refusal:
    return Refusal(
        "dependencies_unsolvable",
        f"The packages cannot be installed together: {' '.join(explanation.split())[:900]}",
        "Bring the repositories into step with each other, or choose another version.",
    )


def _holder(lock: str) -> int | None:
    """Ask without taking the lock, which would make somebody else's apt fail."""
    try:
        with open(lock, "rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0) + bytes(4))
    except FileNotFoundError:
        return None
    kind, *_range, pid = _FLOCK.unpack_from(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
