"""The probe's private folder. A probe that is killed cannot remove it, so a lock tells which are still in use."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

_PREFIX = "gpufleet-probe-"


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    hidden = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}"))
    with contextlib.suppress(OSError):  # where locks do not work, nothing is swept either
        fcntl.flock(os.open(hidden, os.O_RDONLY), fcntl.LOCK_EX)  # until the last rank has ended
    path = hidden.rename(hidden.with_name(hidden.name[1:]))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def sweep(owner: int) -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError, RecursionError), contextlib.ExitStack() as stack:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            if os.fstat(descriptor).st_uid == owner:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(path)  # it follows no link
