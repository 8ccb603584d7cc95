"""The one place that runs a process, always with a deadline."""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import signal
import subprocess
import time
from dataclasses import dataclass
from typing import IO, Callable, Mapping, Sequence, cast

OUTPUT_LIMIT = 32 * 1024 * 1024
NOT_STARTED = 127
_REAP_SECONDS = 1.0
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Result:
    rc: int | None  # None if we ended it
    stdout: str
    stderr: str
    timed_out: bool = False
    oversized: bool = False

    @property
    def ok(self) -> bool:
        return self.rc == 0

    def explain(self) -> str:
        """Why it failed, in a line."""
        if self.timed_out:
            return "did not finish in time"
        if self.oversized:
            return f"printed more than {OUTPUT_LIMIT >> 20} MiB"
        said = " ".join((self.stderr.strip() or self.stdout).split())[-400:]
        return f"exited {self.rc}: {said}" if said else f"exited {self.rc}"


def run(
    argv: Sequence[str],
    timeout: float,
    *,
    env: Mapping[str, str] | None = None,
    user: pwd.struct_passwd | None = None,
    cwd: str | None = None,
    interrupt: Callable[[], bool] = lambda: False,
    grace: float = 0,
) -> Result:
    """Run `argv`, then kill whatever is left of its process group.

    Returns by the deadline even if the process cannot be killed, as happens inside a wedged driver.
    `interrupt` is asked several times a second, and brings the deadline forward by answering True.
    With `grace`, a process that is cut short first gets SIGTERM, and that many seconds to act on it.
    """
    deadline = time.monotonic() + timeout
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            start_new_session=True,
            preexec_fn=(lambda: _become(user)) if user and user.pw_uid != os.geteuid() else None,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return Result(NOT_STARTED, "", f"cannot run {argv[0]}: {error}")
    out, err = cast("tuple[IO[bytes], IO[bytes]]", (child.stdout, child.stderr))
    with out, err:
        try:
            output = _read(child, {out: bytearray(), err: bytearray()}, deadline, interrupt)
            rc = child.poll()
            if rc is None and grace:
                child.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(grace)
        finally:
            _kill_group(child)
    oversized = sum(map(len, output)) > OUTPUT_LIMIT
    stdout, stderr = (data.decode(errors="replace") for data in output)
    return Result(None if oversized else rc, stdout, stderr, rc is None and not oversized, oversized)


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    """And wait a little for all of it: a rank that is still dying holds its GPU and the probe's folder."""
    give_up = time.monotonic() + _REAP_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
        os.killpg(child.pid, signal.SIGKILL)
        child.wait(_REAP_SECONDS)
        while time.monotonic() < give_up:
            os.killpg(child.pid, 0)
            time.sleep(_POLL_SECONDS)


def _become(user: pwd.struct_passwd) -> None:
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


def _read(
    child: subprocess.Popen[bytes], output: dict[IO[bytes], bytearray], deadline: float, interrupt: Callable[[], bool]
) -> list[bytearray]:
    """Read until the child has exited and its pipes are empty; a grandchild may keep them open for ever."""
    with selectors.DefaultSelector() as selector:
        for pipe, data in output.items():
            selector.register(pipe, selectors.EVENT_READ, data)
        while time.monotonic() < deadline and sum(map(len, output.values())) <= OUTPUT_LIMIT and not interrupt():
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
                    break
                continue
            exited = child.poll() is not None
            ready = selector.select(0 if exited else _POLL_SECONDS)
            if exited and not ready:
                break
            for key, _events in ready:
                chunk = os.read(key.fd, 1 << 16)
                key.data.extend(chunk)
                if not chunk:
                    selector.unregister(key.fileobj)
    return list(output.values())
