"""The one place that writes a stored file: atomically, with a format version, in a trusted folder."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import stat
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Collection, Dict, Iterator, Mapping

NODE_FOLDER = Path("/var/lib/gpufleet")
Upgrade = Callable[[Dict[str, Any]], Dict[str, Any]]


class StorageError(Exception):
    pass


class DamagedError(StorageError):
    pass


def trusted_folder(path: Path, mode: int = 0o755) -> Path:
    """Create `path` if need be, and refuse it if another user could swap what is inside."""
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(mode if folder == path else 0o755)  # whatever the umask
    folder_of_others = changeable_by_others(path)
    if folder_of_others:
        raise StorageError(
            f"{folder_of_others} can be changed by other users. Make root its owner and its only writer."
        )
    return path


def changeable_by_others(path: Path, owners: Collection[int] = (), groups: Collection[int] = ()) -> Path | None:
    """The part of `path`, or of what it links to, that others than root, we and those given could change."""
    real = path.resolve()
    for part in (real, *real.parents, *path.absolute().parents):
        status = part.stat()
        protected = part != real and status.st_mode & stat.S_ISVTX
        writable = status.st_mode & (0o002 if status.st_gid in groups else 0o022)
        if status.st_uid not in (0, os.geteuid(), *owners) or (writable and not protected):
            return part
    return None


def write_atomically(path: Path, content: bytes, mode: int = 0o600, owner: tuple[int, int] | None = None) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if owner:
                os.fchown(descriptor, *owner)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def save(path: Path, format_version: int, record: dict[str, Any], mode: int = 0o600) -> None:
    write_atomically(path, json.dumps({"format": format_version, **record}, sort_keys=True).encode() + b"\n", mode)


def load(path: Path, format_version: int, upgrades: Mapping[int, Upgrade] | None = None) -> dict[str, Any] | None:
    """The stored record, or None if there is none. A damaged or newer file is an error, and is left as it is.

    `upgrades` has a function for each older format, which gives the record in the current one.
    """
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        found = record.pop("format")
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore it, or move it away.") from error
    if upgrades and found in list(upgrades):
        return upgrades[found](record)
    if found != format_version:
        raise StorageError(
            f"{path} has format {found}, and this release reads format {format_version}. Upgrade the collection."
        )
    return record


@contextlib.contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StorageError(f"another run has kept {path} locked for {timeout:.0f} s") from None
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)
