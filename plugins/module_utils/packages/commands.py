"""Run the commands of one call under one deadline, and keep a log of those that change the node."""

from __future__ import annotations

import os
import re
import shutil
import time
from pathlib import Path

from .. import process
from .model import Refusal

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LOG_CHARACTERS = 20_000
_ERROR = re.compile(r"^(Error|error:|E:|dpkg: error).*(\n .*)*", re.MULTILINE)
_UNATTENDED = {
    "PATH": _PATH,
    "LC_ALL": "C",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_LISTCHANGES_FRONTEND": "none",
    "NEEDRESTART_SUSPEND": "1",  # or it restarts slurmd
}


class Commands:
    def __init__(self, timeout: float, scratch: Path) -> None:
        self.scratch = scratch
        self.log = ""
        self.changed = False
        self._deadline = time.monotonic() + timeout

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def has(self, program: str) -> bool:
        return shutil.which(program, path=_PATH) is not None

    def find(self, program: str) -> Path:
        """The file behind the name, through any links."""
        return Path(shutil.which(program, path=_PATH) or program).resolve()

    def attempt(self, *argv: str | Path, cwd: Path | None = None) -> process.Result:
        """Run a command that is allowed to fail, though not to outlast the deadline."""
        result = self._run(argv, cwd)
        if result.timed_out:
            raise _timed_out(argv[0])
        return result

    def read(self, *argv: str | Path, cwd: Path | None = None) -> str:
        result = self.attempt(*argv, cwd=cwd)
        if not result.ok:
            raise Refusal(
                "package_tool_failed",
                f"`{' '.join(map(str, argv))[:200]}` {result.explain()}",
                "Run it on the node, and repair what it reports.",
            )
        return result.stdout

    def change(self, *argv: str | Path) -> None:
        self.changed = True
        result = self._run(argv, None)
        self.note(f"$ {' '.join(map(str, argv))}\n{result.stdout}{result.stderr}")
        if result.timed_out:
            raise _timed_out(argv[0])
        if not result.ok:
            # The last errors are only consequences of the first.
            first = _ERROR.search(f"{result.stderr}\n{result.stdout}")
            why = f"failed: {' '.join(first[0].split())[:400]}" if first else result.explain()
            raise Refusal("transaction_failed", f"{argv[0]} {why}", "Read the log for the rest.")

    def note(self, text: str) -> None:
        self.log = (self.log + text)[-_LOG_CHARACTERS:]

    def _run(self, argv: tuple[str | Path, ...], cwd: Path | None) -> process.Result:
        if self.seconds_left() <= 0:
            raise _timed_out(argv[0])
        environment = {**os.environ, **_UNATTENDED}
        return process.run(list(map(str, argv)), self.seconds_left(), env=environment, cwd=str(cwd or "/"))


def _timed_out(program: str | Path) -> Refusal:
    return Refusal(
        "package_timeout",
        f"The time for the package step ran out at {program}.",
        "Look for a slow mirror or a stuck module build, or raise the timeout.",
    )
