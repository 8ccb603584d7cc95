"""Reasons to leave a node as it is."""

from __future__ import annotations

import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence

from ..findings import Finding
from . import boot, dependents, signing
from .commands import Commands
from .driver import Driver, in_family, installed_driver
from .manager import Manager
from .model import Package, Transaction, listing
from .names import Names

_MIB = 1024 * 1024
_BUILD_BYTES = 1024 * _MIB


def kernel_findings(kernel: str, allowed: bool) -> Iterator[Finding]:
    if kernel != boot.running_kernel():
        yield Finding(
            "kernel_change_pending",
            "warn" if allowed else "fail",
            f"The node runs kernel {boot.running_kernel()} and would reboot into {kernel}. "
            "A driver rollback cannot undo that.",
            "Make the running kernel the boot default, update the kernel first, or allow the kernel change.",
        )


def build_findings(commands: Commands, driver: Driver, kernel: str, names: Names) -> Iterator[Finding]:
    others = dependents.find(commands, names, (kernel, boot.running_kernel()))
    yield from dependents.source_findings(others)
    if driver.modules != "dkms" and not others:
        return
    built = "the module" if driver.modules == "dkms" else listing(others)
    if not Path(f"/lib/modules/{kernel}/build/Makefile").exists():
        yield headers_missing(built, kernel)
    yield from signing.key_findings(commands)


def headers_missing(built: str, kernel: str) -> Finding:
    message = f"DKMS cannot build {built}: the headers of kernel {kernel} are not installed."
    return Finding("headers_missing", "fail", message, f"Install linux-headers-{kernel} or kernel-devel-{kernel}.")


def unfinished_work(installed: Sequence[Package], names: Names) -> Iterator[Finding]:
    """A killed dpkg leaves a package half installed; a killed rpm leaves two versions of it."""
    versions = Counter(package.label for package in installed if in_family(package, names))
    if broken := [package for package in installed if not package.settled or versions[package.label] > 1]:
        yield Finding(
            "packages_broken",
            "fail",
            f"An earlier package operation was left unfinished: {listing(broken)}.",
            "Finish it with `dpkg --configure -a` and `apt-get --fix-broken install`, or `dnf remove --duplicates`.",
        )


def foreign_holds(manager: Manager, transaction: Transaction, names: Names) -> set[str]:
    """The holds in the way of a transaction, other than those on the driver, which are ours to move."""
    ours = [package for package in transaction.packages if in_family(package, names)]
    return manager.holds(transaction.packages) - manager.holds(ours)


def hold_findings(held: set[str], driver: Driver) -> Iterator[Finding]:
    if held:
        yield Finding(
            "transaction_breaks_hold",
            "fail",
            f"Installing driver {driver.version} would change packages that the site holds: {listing(held)}.",
            "Update them first, or release their holds.",
        )


def transaction_findings(
    transaction: Transaction, held: set[str], driver: Driver, sources: Mapping[str, Names]
) -> Iterator[Finding]:
    names = sources[driver.source]
    if kernels := [package for package in transaction.packages if re.search(names.kernel, package.name)]:
        yield Finding(
            "transaction_changes_kernel",
            "fail",
            f"Installing driver {driver.version} would change the kernel: {listing(kernels)}.",
            "Update the kernel first, or choose a driver that is built for this one.",
        )
    if unrelated := [package for package in transaction.removed if not in_family(package, names)]:
        yield Finding(
            "transaction_removes_unrelated",
            "fail",
            f"Installing driver {driver.version} would remove {listing(unrelated)}.",
            "Remove them yourself, or replace them with versions that accept this driver.",
        )
    yield from hold_findings(held, driver)
    arriving = installed_driver(transaction.incoming, sources)
    if arriving and (arriving.version, arriving.flavour) != (driver.version, driver.flavour):
        yield Finding(
            "transaction_brings_other_driver",
            "fail",
            f"The packages of {driver.flavour} driver {driver.version} are transitional: they bring in "
            f"{arriving.flavour} driver {arriving.version}.",
            "Ask for that version and flavour, if you want them.",
        )


def space_needed(unpacked_bytes: int, driver: Driver, kernel: str) -> list[tuple[Path, int]]:
    """For the install. Old files go only once the new ones are in place, and so does the old initramfs."""
    initramfs = [image.stat().st_size for image in Path("/boot").glob(f"init*{kernel}*")]
    return [
        (Path("/usr"), unpacked_bytes),
        (Path("/var/lib/dkms"), _BUILD_BYTES if driver.modules == "dkms" else 0),
        (Path("/boot"), max(initramfs, default=0)),
    ]


def space_findings(needs: Iterable[tuple[Path, int]]) -> Iterator[Finding]:
    by_filesystem: dict[int, list[tuple[Path, int]]] = {}
    for path, size in needs:
        existing = next((folder for folder in (path, *path.parents) if folder.exists()), path)
        by_filesystem.setdefault(existing.stat().st_dev, []).append((existing, size))
    for shares in by_filesystem.values():
        needed, free = sum(size for _path, size in shares), shutil.disk_usage(shares[0][0]).free
        if needed > free:
            yield Finding(
                "disk_space_low",
                "fail",
                f"The update needs {-(-needed // _MIB)} MiB for {listing({path for path, _size in shares})}, "
                f"and {free // _MIB} MiB are free.",
                "Free some space there.",
            )
