"""Root must not run a Python, an environment or an image that a cluster user could change."""

from __future__ import annotations

import contextlib
import grp
import os
import re
import shutil
from pathlib import Path

from .. import storage


def why_untrusted(python: str) -> str | None:
    """Judges the paths in the command line. What `module load` or Python itself picks up cannot be known beforehand."""
    if os.geteuid() != 0:
        return None
    words = [os.path.expanduser(word) for word in re.findall(r"""[^\s'";&|=]+""", python)]
    paths = [*filter(None, map(shutil.which, words[:1])), *(word for word in words if word.startswith("/"))]
    # Of folders, only an environment counts: one that a container mounts, say, holds nothing that root runs.
    programs = [path if os.path.isfile(path) else f"{path}/bin" for path in paths]
    for program in filter(os.path.exists, programs):
        part = storage.changeable_by_others(Path(program), *_root_and_its_sudoer())
        if part:
            return f"The probe would run {program} as root, and other users can change {part}."
    return None


def _root_and_its_sudoer() -> tuple[list[int], list[int]]:
    """Their user ids, and the ids of the groups that are theirs alone."""
    groups = [0]
    with contextlib.suppress(KeyError):
        groups.append(grp.getgrnam(os.environ["SUDO_USER"]).gr_gid)
    return [int(os.environ.get("SUDO_UID", 0))], groups
