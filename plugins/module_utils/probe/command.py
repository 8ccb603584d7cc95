"""Build the command that starts the probe under the site's Python, and run it."""

from __future__ import annotations

import json
import os
import pkgutil
import pwd
import re
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from .. import process, storage
from ..gpu import host
from .payload import bootstrap, scratch
from .payload.protocol import Plan
from .report import Report, parse_report

if TYPE_CHECKING:  # Ansible ships what it sees imported; these need torch, and are only read as text here
    from .payload import ddp_poc, launcher, libcuda, stress, worker  # noqa: F401

PAYLOAD = ("ddp_poc", "launcher", "libcuda", "protocol", "scratch", "stress", "worker")
BYTECODE_FOLDER = Path("/var/cache/gpufleet/bytecode")
ENVIRONMENT = {"CUDA_MODULE_LOADING": "LAZY", "NCCL_DEBUG": "WARN"}
WIND_UP_SECONDS = 2.0  # for the probe to report a hang by itself


class UserError(Exception):
    pass


def find_user(name: str | None) -> pwd.struct_passwd | None:
    """Whom to become, or None to stay who we are."""
    if not name:
        return None
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise UserError(f"This node knows no user {name!r}.") from None
    if user.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise UserError(f"Only root can run the probe as {name!r}.")
    return user


def environment_of(user: pwd.struct_passwd) -> dict[str, str]:
    """Nothing else of root's environment is that user's business."""
    kept = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
    return {**kept, "HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}


def bytecode_folder(user: pwd.struct_passwd | None, create: bool) -> str | None:
    """A cache for each user, inside a folder of ours: nobody runs bytecode that another user could have written."""
    parent = BYTECODE_FOLDER if os.geteuid() == 0 else Path(os.path.expanduser("~/.cache/gpufleet/bytecode"))
    folder = parent / str(user.pw_uid if user else os.geteuid())
    try:
        if not create and not folder.exists():
            return None
        storage.trusted_folder(parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        if user:
            os.chown(folder, user.pw_uid, user.pw_gid)
    except (OSError, storage.StorageError):
        return None  # the probe is then only slower
    return str(folder)


def _source(name: str) -> str:
    return (pkgutil.get_data(bootstrap.__name__, f"{name}.py") or b"").decode()


def _needs_login(python: str) -> bool:
    """`module` and `conda activate` are shell functions from the profile, which is otherwise best left unread."""
    first = python.split()[0].strip("'\"")
    return bool(re.search(r"&&|;|\n", python)) or not ("=" in first or "/" in first or shutil.which(first))


def build_command(python: str, plan: Plan) -> list[str]:
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in plan.environment.items())
    # -u also unbuffers C's stdout, or NCCL's warnings would die with the rank.
    script = f'exec 2>&1; export {exports}; {python.strip()} -u -c "$@"'
    sources = json.dumps({name: _source(name) for name in PAYLOAD})
    shell = ["bash", "-lc" if _needs_login(python) else "-c"]
    return [*shell, script, "gpufleet-probe", _source("bootstrap"), json.dumps(asdict(plan)), sources]


def launch(python: str, user: pwd.struct_passwd | None, plan: Plan) -> Report:
    watch = host.JobWatch()
    result = process.run(
        build_command(python, plan),
        plan.timeout + WIND_UP_SECONDS,
        env=environment_of(user) if user else None,
        user=user,
        cwd="/",
        interrupt=lambda: plan.ranks > 0 and watch(),
    )
    scratch.sweep(user.pw_uid if user else os.geteuid())
    report = parse_report(result.stdout + result.stderr, plan.token, plan.ranks, plan.nic)
    report.interrupted, report.timed_out, report.exit_code = watch.seen, result.timed_out, result.rc
    if not result.ok:
        report.exit_problem = result.explain() if result.rc is None else f"exited {result.rc}"
    return report
