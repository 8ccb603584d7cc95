"""The node's own copies of package files, and its records of the work on them."""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path
from typing import Iterable, Mapping

from .. import storage
from .manager import Manager
from .model import Package, Refusal, listing

FOLDER = storage.NODE_FOLDER / "packages"
LOCK = storage.NODE_FOLDER / "packages.lock"
_ARRIVING = FOLDER / "arriving"


def path_of(manager: Manager, package: Package) -> Path:
    return FOLDER / manager.file_name(package)


def lacking(manager: Manager, packages: Iterable[Package]) -> list[Package]:
    return sorted(package for package in packages if not path_of(manager, package).exists())


def size(manager: Manager, packages: Iterable[Package]) -> int:
    return sum(path_of(manager, package).stat().st_size for package in packages)


def discard_damaged(manager: Manager, packages: Iterable[Package]) -> None:
    """A copy may be months old, or have been put there by hand."""
    for file in (path_of(manager, package) for package in packages):
        if file.exists() and not manager.is_intact(file):
            file.unlink()


def fetch(manager: Manager, offered: list[Package], installed_only: Iterable[Package] = ()) -> str:
    """Copy what can be had, and say what went wrong. A file gets its name only once it is whole."""
    storage.trusted_folder(FOLDER, 0o700)
    shutil.rmtree(_ARRIVING, ignore_errors=True)
    _ARRIVING.mkdir()
    try:
        trouble = manager.download(offered, _ARRIVING) if offered else ""
        for package in installed_only:
            file = _ARRIVING / manager.file_name(package)
            if not file.exists():
                manager.recover(package, file)
        for file in _ARRIVING.iterdir():
            with file.open("rb") as content:
                os.fsync(content.fileno())
            file.chmod(0o600)
            file.rename(FOLDER / file.name)
    finally:
        shutil.rmtree(_ARRIVING)
    return trouble


def checksum(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def spoiled(manager: Manager, packages: Iterable[Package], checksums: Mapping[Package, str]) -> list[Path]:
    paths = ((path_of(manager, package), checksums.get(package)) for package in packages)
    return [path for path, expected in paths if not path.exists() or checksum(path) != expected]


def require(manager: Manager, packages: Iterable[Package], checksums: Mapping[Package, str]) -> None:
    if bad := spoiled(manager, packages, checksums):
        raise Refusal(
            "copies_missing",
            f"Package files in {FOLDER} are missing or have changed: {listing(path.name for path in bad)}.",
            "Put them back. If the install has not begun, running again fetches them.",
        )


def others(manager: Manager, keep: Iterable[Package]) -> list[Path]:
    kept = {path_of(manager, package) for package in keep}
    return [path for path in FOLDER.glob("*") if path not in kept]
