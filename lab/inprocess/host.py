"""The Slurm host, as the product's code finds it: the Slurm commands, the time, its users and its disk."""

from __future__ import annotations

import contextlib
import os
import pwd
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence
from unittest import mock

from ansible_collections.gpufleet.driver.plugins.module_utils import process, storage

from . import commands
from .slurm import USERS, Slurm


class SlurmHost(contextlib.ExitStack):
    """While it is entered, the product runs on the in-process Slurm."""

    def __init__(self, slurm: Slurm) -> None:
        super().__init__()
        self._slurm = slurm
        self.before_write: Callable[[], None] = lambda: None  # to Slurm or to the disk
        self.writes = 0
        self.at_write: dict[int, Callable[[], object]] = {}  # what happens just before each, by its number

    def __enter__(self) -> SlurmHost:
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-", dir=memory)))
        self.folder = _folder(self.folder / "rollout")  # the product keeps its features beside it
        clock = self._slurm.clock
        for owner, name, stand_in in (
            (process, "run", self._run),
            (storage, "write_atomically", self._write),
            (storage, "trusted_folder", _folder),  # it would refuse the folders of a user who poses as root
            (os, "environ", {"PATH": os.environ["PATH"]}),  # every call copies it
            (os, "geteuid", lambda: 0),
            (pwd, "getpwnam", user_named),
            (time, "time", lambda: float(clock.now)),
        ):
            self.enter_context(mock.patch.object(owner, name, stand_in))
        return self

    def _run(
        self, argv: Sequence[str], _timeout: float, *, env: Mapping[str, str], user: pwd.struct_passwd | None, cwd: str
    ) -> process.Result:
        if (env.get("SLURM_TIME_FORMAT"), env.get("TZ")) != ("%s", "UTC"):
            raise commands.UnknownCommand("times are printed only in seconds, and read only in UTC")
        if not commands.only_reads(argv):
            self.count_write()
        return commands.run(self._slurm, argv, "product", user.pw_name if user else "root")

    def _write(self, path: Path, content: bytes, *_options: Any) -> None:
        self.count_write()
        path.write_bytes(content)

    def count_write(self) -> None:
        self.writes += 1
        self.at_write.pop(self.writes, lambda: None)()
        self.before_write()


def user_named(name: str) -> pwd.struct_passwd:
    if name not in USERS:
        raise KeyError(name)
    number = 0 if name == "root" else 1000 + USERS.index(name)
    return pwd.struct_passwd((name, "x", number, number, "", "/", "/bin/sh"))


def _folder(path: Path, mode: int = 0o755) -> Path:
    path.mkdir(mode, parents=True, exist_ok=True)
    return path
