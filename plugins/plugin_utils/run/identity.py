"""Which run this is, and whether it and other runs are still alive."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import socket
from pathlib import Path
from typing import Any, Mapping, Sequence

from ansible import constants


def identity(dead_runs: Sequence[str]) -> dict[str, Any]:
    """Ansible's temporary folder is the same in all forks of one ansible-playbook, and in no other's."""
    run_id = hashlib.sha256(f"{_machine()} {constants.DEFAULT_LOCAL_TMP}".encode()).hexdigest()[:16]
    return {"id": run_id, "process": f"{_machine()} {_main_pid()}", "dead_runs": dead_runs}


def dead_among(holders: Mapping[str, str]) -> list[str]:
    return [run_id for run_id, process in holders.items() if _has_ended(process)]


def leave_if_orphaned() -> None:
    """A fork outlives an ansible-playbook that is killed, and must not go on taking nodes."""
    if os.getppid() != _main_pid():
        os._exit(1)


def _main_pid() -> int:
    return (multiprocessing.parent_process() or multiprocessing.current_process()).pid or 0


def _machine() -> str:
    """Where a process id means the same process."""
    namespace = Path("/proc/self/ns/pid")
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    where = f"/{boot_id.read_text().strip()}/{namespace.stat().st_ino}" if namespace.exists() else ""
    return socket.gethostname() + where


def _has_ended(process: str) -> bool:
    machine, pid = process.rsplit(" ", 1)
    if machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
