"""The states of the driver_packages module. A wrong call raises ValueError; all else becomes a finding."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator

from .. import storage
from ..findings import Finding, passed
from . import copies, generation, kernels, system, trial
from .commands import Commands
from .model import Refusal
from .plan import Plan
from .prepare import Preparation, Request, parse_request
from .progress import Progress
from .transact import Mover

_SCRATCH = storage.NODE_FOLDER / "scratch"
_REQUEST_OPTIONS = ("resolved", "source", "flavour", "modules", "names", "allow_kernel_change", "allow_no_rollback")
_NOTHING_KNOWN = dict.fromkeys(("resolution_key", "version", "installed_version", "kernel", "plan"))


def reach(options: dict[str, Any], check_mode: bool) -> dict[str, Any]:
    if options["timeout"] <= 0:
        raise ValueError("timeout must be a positive number of seconds.")
    if os.geteuid() != 0:
        raise ValueError("This module must run as root.")
    result: dict[str, Any] = {}
    findings: list[Finding] = []
    work = _work(options, check_mode, result, findings)
    os.umask(0o022)  # apt reads and downloads as a user of its own
    commands = Commands(options["timeout"], _SCRATCH)
    try:
        with _passing_scratch(commands) if check_mode else _node_lock(commands):
            work(system.detect(commands))
    except Refusal as refusal:
        findings.append(refusal.finding)
    except (storage.StorageError, OSError) as error:
        findings.append(Finding("package_storage_failed", "fail", str(error), "Repair that, then run again."))
    return {
        "changed": commands.changed,
        "passed": passed(findings),
        "findings": [finding.to_dict() for finding in findings],
        "log": commands.log,
        **result,
    }


def _work(
    options: dict[str, Any], check_mode: bool, result: dict[str, Any], findings: list[Finding]
) -> Callable[[system.System], None]:
    """Check the options before anything is touched."""
    if options["state"] == "prepared":
        given = {name: options[name] for name in _REQUEST_OPTIONS if options[name]}
        kernel = kernels.parse_kernel(options["kernel"]) if options["kernel"] else None
        request = Request(parse_request(options["version"]), kernel, check_mode=check_mode, **given)
        result.update(_NOTHING_KNOWN, changes=[], can_roll_back=False)
        return lambda node: Preparation(node, request, result, findings).run()
    if options["state"] == "cleaned":
        return lambda node: _clean(node, check_mode, findings)
    plan = Plan.from_dict(options["plan"])
    if options["state"] == "boot_once":
        return lambda node: trial.boot_once(node.manager, plan, check_mode)
    if options["state"] == "accepted":
        return lambda node: findings.extend(trial.accept(node.manager, plan, check_mode))

    def move(node: system.System) -> None:
        mover = Mover(node.manager, plan, findings)
        if check_mode:
            mover.foresee(forwards=options["state"] == "installed")
        elif options["state"] == "installed":
            mover.install()
        else:
            mover.roll_back()

    return move


@contextlib.contextmanager
def _passing_scratch(commands: Commands) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="gpufleet-packages-", dir="/var/tmp") as scratch:  # /tmp may be in memory
        os.chmod(scratch, 0o755)
        commands.scratch = Path(scratch)
        yield


@contextlib.contextmanager
def _node_lock(commands: Commands) -> Iterator[None]:
    """A call from a run that was killed may still be going."""
    storage.trusted_folder(copies.FOLDER if copies.FOLDER.exists() else storage.NODE_FOLDER)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(storage.locked(copies.LOCK, commands.seconds_left()))
        except storage.StorageError as error:
            raise Refusal("package_lock_busy", f"{error}.", "Let it finish, then run again.") from error
        shutil.rmtree(_SCRATCH, ignore_errors=True)  # what a crash has left
        stack.callback(shutil.rmtree, storage.trusted_folder(_SCRATCH), ignore_errors=True)
        yield


def _clean(node: system.System, check_mode: bool, findings: list[Finding]) -> None:
    """The copies of the last accepted change stay, and those of what is installed: the next update's way back."""
    progress = Progress.load()
    if progress and progress.unfinished:
        message = "A package transaction is unfinished, so its copies were kept."
        findings.append(Finding("copies_kept", "warn", message, "Run the update again."))
        return
    plan = progress.recorded_plan() if progress else None
    if progress and plan and (reason := trial.why_open(progress, plan)):
        findings.append(reason)
        return
    accepted = generation.newly_installed(node.manager.installed())
    if accepted and not check_mode:
        accepted.save()
    if progress and plan and not check_mode:
        findings += trial.remove_abandoned(node.manager, progress, plan)
    installed = node.manager.installed()
    kept = accepted or generation.kept()
    needed = [*installed, *(kept.plan.transaction.packages if kept else ())]
    unneeded = [path for path in copies.others(node.manager, needed) if path != generation.FILE]
    node.manager.commands.changed |= bool(unneeded)
    for path in [] if check_mode else unneeded:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
