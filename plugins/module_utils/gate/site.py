"""The site's own checks: Slurm's HealthCheckProgram, its commands, and DCGM."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from dataclasses import dataclass, field
from typing import Callable, Iterator

from .. import process
from ..catalog.gate import finding
from ..findings import Finding
from ..gpu.host import JobWatch, tool_environment
from .command_lines import Need, needs
from .dcgm import judge_diag

# NHC must neither resume nor drain the node, nor answer with the result of its previous run.
NHC_SETTINGS = {"MARK_OFFLINE": "0", "DETACHED_MODE": "0"}
NHC_ALREADY_RUNNING = 145
DCGM_SECONDS = {1: 300, 2: 1200, 3: 3600, 4: 14400}
_GRACE_SECONDS = 3  # dcgmi is only a client, and must tell its daemon to stop the load


@dataclass(frozen=True)
class SiteChecks:
    health_check_program: str | None = None
    commands: list[str] = field(default_factory=list)
    dcgm_level: int = 0

    def __bool__(self) -> bool:
        return bool(self.health_check_program or self.commands or self.dcgm_level)


def find_missing(checks: SiteChecks) -> Iterator[Finding]:
    programs = [shlex.split(checks.health_check_program)[0]] if checks.health_check_program else []
    programs += ["dcgmi"] if checks.dcgm_level else []
    missing = [name for name in programs if not shutil.which(name, path=tool_environment()["PATH"])]
    for line in checks.commands:
        syntax = _run(["bash", "-n", "-c", line], 10)
        if not syntax.ok:
            message = f"`{line}` is no command line: bash {syntax.explain()}"
            yield finding("site_check_missing", message, subject=line[:200])
        else:
            missing += [need.name for need in needs(line) if not _is_there(need)]
    for name in dict.fromkeys(missing):
        yield finding("site_check_missing", f"{name} was not found, or is not executable.", subject=name)


def _is_there(need: Need) -> bool:
    """Only the shell knows its built-ins."""
    return _run(["bash", "-c", 'type -- "$0"', need.name], 10).ok if need.is_program else os.path.exists(need.name)


def run_site_checks(checks: SiteChecks, timeout: float) -> Iterator[Finding]:
    watch = JobWatch()
    for failure in _failures(checks, timeout, watch):
        if watch.seen:
            yield finding("node_busy", "A Slurm job started on the node, so the site's checks were stopped.")
            return
        yield failure


def _failures(checks: SiteChecks, timeout: float, watch: JobWatch) -> Iterator[Finding]:
    if checks.health_check_program:
        result = _run_health_check(shlex.split(checks.health_check_program), timeout)
        if not result.ok:
            yield finding("health_check_failed", f"{checks.health_check_program} {result.explain()}")
    for line in checks.commands:
        result = _run(["bash", "-c", line], timeout, watch)
        if not result.ok:
            yield finding("site_command_failed", f"`{line}` {result.explain()}", subject=line[:200])
    if checks.dcgm_level:
        argv = ["dcgmi", "diag", "-r", str(checks.dcgm_level)]
        result = _run(argv, max(timeout, DCGM_SECONDS[checks.dcgm_level]), watch)
        yield from judge_diag(result, checks.dcgm_level)


def _run(
    argv: list[str],
    timeout: float,
    interrupt: Callable[[], bool] = lambda: False,
    environment: dict[str, str] | None = None,
) -> process.Result:
    env = {**tool_environment(), **(environment or {})}
    return process.run(argv, timeout, env=env, cwd="/", interrupt=interrupt, grace=_GRACE_SECONDS)


def _run_health_check(argv: list[str], timeout: float) -> process.Result:
    is_nhc = os.path.basename(argv[0]) == "nhc"
    if is_nhc:  # /etc/sysconfig/nhc overrides the environment, and arguments override both
        argv = [*argv, *(f"{name}={value}" for name, value in NHC_SETTINGS.items())]
    deadline = time.monotonic() + timeout
    while True:
        result = _run(argv, deadline - time.monotonic(), environment=NHC_SETTINGS)
        if not (is_nhc and result.rc == NHC_ALREADY_RUNNING and deadline - time.monotonic() > 2):
            return result
        time.sleep(1)  # slurmd's own run
