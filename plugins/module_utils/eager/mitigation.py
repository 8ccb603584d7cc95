"""Give this node's jobs CUDA_MODULE_LOADING=EAGER through the TaskProlog.

A TaskProlog that is missing or fails kills every job. So the hook is one line that needs no file of ours: it only asks
whether a flag exists. Our own TaskProlog, where one is needed, is never deleted, since running jobs still use its path.
"""

from __future__ import annotations

import os
import re
import shlex
import stat
from dataclasses import dataclass, field
from pathlib import Path

from .. import process, storage
from ..findings import Finding
from . import needs, slurm_conf

FLAG = storage.NODE_FOLDER / "eager"
HOOK = f"if [ -e {FLAG} ]; then echo 'export CUDA_MODULE_LOADING=EAGER'; fi # gpufleet.driver"
_WRAPPER_NAME = "gpufleet-task-prolog"
_MARK = " # gpufleet.driver\n"
_SHELL_SCRIPT = re.compile(rb"#!\s*(?:/usr/bin/env\s+|\S*/)(?:ba|da|k|z)?sh\b[^\n]*\n")


def state(conf: Path | None = None) -> str | None:
    """Whether new jobs get EAGER: on, off, or not_hooked if no TaskProlog heeds the flag. None if it cannot be read."""
    try:
        if not FLAG.exists():
            return "off"
        conf = conf or slurm_conf.find()
        prolog = conf and slurm_conf.task_prolog(conf)
        return "on" if prolog and bytes(FLAG) in Path(prolog).read_bytes() else "not_hooked"
    except OSError:
        return None


@dataclass
class Mitigation:
    conf: Path | None
    dry_run: bool = False
    changed: bool = False
    findings: list[Finding] = field(default_factory=list)

    def apply(self) -> None:
        obstacle = needs.obstacle()
        if obstacle:
            self.findings.append(obstacle)
        elif not self.conf:
            message = "jobs do not get EAGER: no slurm.conf was found on the node, so nothing was changed"
            action = "Start slurmd, or name the file in driver_update_slurm_conf (for the role, slurm_eager_conf)."
            self.findings.append(Finding("eager_no_conf", "fail", message, action))
        else:
            storage.trusted_folder(next(folder for folder in FLAG.parents if folder.exists()))
            self._hook(self.conf)
            # Last, so that an error leaves none. Where the site must add the hook, the flag waits for it.
            if not self.dry_run:
                storage.trusted_folder(FLAG.parent)
            self._write(FLAG, b"", 0o644)

    def remove(self) -> None:
        if FLAG.exists():
            self.changed = True
            if not self.dry_run:
                FLAG.unlink()
        if not self.conf:
            return
        # A hook in a shared file is the site's own work, and stays. Without the flag it does nothing.
        prolog = slurm_conf.task_prolog(self.conf)
        if prolog == str(self._wrapper(self.conf)):
            self._drop_line(self.conf, f"TaskProlog={prolog}{_MARK}")
        elif prolog and os.path.exists(prolog):
            self._drop_line(Path(prolog), f"{HOOK}\n")

    def _hook(self, conf: Path) -> None:
        prolog = slurm_conf.task_prolog(conf)
        script = Path(prolog).read_bytes() if prolog else b""
        shebang = _SHELL_SCRIPT.match(script)
        if bytes(FLAG) in script:
            return
        if prolog and shebang and slurm_conf.is_own(Path(prolog)):
            # At the top, since the script may leave early.
            self._rewrite(Path(prolog), shebang[0] + f"{HOOK}\n".encode() + script[shebang.end() :])
        elif slurm_conf.is_own(conf):
            self._add_wrapper(conf, prolog)
        else:
            self._cannot_hook(f"{conf} is shared with other nodes, or served by the controller", prolog)

    def _add_wrapper(self, conf: Path, prolog: str | None) -> None:
        # Beside slurm.conf, so that whatever restores one to an older state restores the other.
        wrapper = self._wrapper(conf)
        if any(not folder.stat().st_mode & stat.S_IXOTH for folder in wrapper.parents):
            self._cannot_hook(f"users cannot enter {wrapper.parent}", prolog)
            return
        if os.statvfs(wrapper.parent).f_flag & os.ST_NOEXEC:
            self._cannot_hook(f"{wrapper.parent} is mounted noexec", prolog)
            return
        storage.trusted_folder(wrapper.parent)
        last = f'exec {shlex.quote(prolog)} "$@"' if prolog and prolog != str(wrapper) else "exit 0"
        self._write(wrapper, os.fsencode(f"#!/bin/sh\n{HOOK}\n{last}\n"), 0o755)
        text = conf.read_bytes()
        if prolog != str(wrapper):
            self._rewrite(conf, text + b"\n" * (not text.endswith(b"\n")) + os.fsencode(f"TaskProlog={wrapper}{_MARK}"))
            self._let_slurmd_know()

    def _let_slurmd_know(self) -> None:
        if self.dry_run:
            return
        # slurmd exits at a reload if it cannot find its GPUs, and that would cost the node's jobs.
        result = process.run(["slurmd", "-G"], 60)
        if result.ok:
            result = process.run(["systemctl", "reload", "slurmd"], 60)
        if not result.ok:
            message = f"slurmd was not reloaded, and may not see the new TaskProlog ({result.explain()})"
            self.findings.append(Finding("eager_needs_restart", "warn", message, "Restart slurmd when that is safe."))

    def _cannot_hook(self, why: str, prolog: str | None) -> None:
        if prolog:
            action = f"Add this line to the top of {prolog}, below the #! line: {HOOK}"
        else:
            action = (
                f"Make an executable script of the two lines `#!/bin/sh` and `{HOOK}` on every node, "
                "add `TaskProlog=<its path>` to slurm.conf, and run `scontrol reconfigure`."
            )
        self.findings.append(Finding("eager_not_hooked", "fail", f"jobs do not get EAGER yet: {why}", action))

    def _drop_line(self, path: Path, line: str) -> None:
        if slurm_conf.is_own(path):
            self._rewrite(path, path.read_bytes().replace(os.fsencode(line), b""))

    def _rewrite(self, path: Path, content: bytes) -> None:
        status = path.stat()
        self._write(path.resolve(), content, stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))

    def _write(self, path: Path, content: bytes, mode: int, owner: tuple[int, int] | None = None) -> None:
        if not path.exists() or path.read_bytes() != content or stat.S_IMODE(path.stat().st_mode) != mode:
            self.changed = True
            if not self.dry_run:
                storage.write_atomically(path, content, mode, owner)

    @staticmethod
    def _wrapper(conf: Path) -> Path:
        return conf.resolve().parent / _WRAPPER_NAME
