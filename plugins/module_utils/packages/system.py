"""Which operating system this is, and so which package manager owns its driver."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from ..gpu import host
from .apt import Apt
from .commands import Commands
from .dnf import Dnf
from .manager import Manager
from .model import Refusal

_MANAGERS: dict[str, type[Apt | Dnf]] = {"debian": Apt, "ubuntu": Apt, "rhel": Dnf, "fedora": Dnf}


@dataclass(frozen=True)
class System:
    name: str  # alike on nodes that are offered the same packages
    manager: Manager


def detect(commands: Commands) -> System:
    os_release = host.ROOT / "etc/os-release"
    fields = dict(re.findall(r"""^(\w+)=["']?(.*?)["']?$""", os_release.read_text(), re.MULTILINE))
    distribution, version = fields.get("ID", "linux"), fields.get("VERSION_ID", "")
    for kin in (distribution, *fields.get("ID_LIKE", "").split()):
        if kin in _MANAGERS:
            # All minor releases of one EL share a driver repository.
            release = version.partition(".")[0] if _MANAGERS[kin] is Dnf else version
            return System(f"{distribution}{release}-{os.uname().machine}", _MANAGERS[kin](commands))
    raise Refusal(
        "system_unsupported",
        f"{distribution} {version} uses neither apt nor dnf.",
        "Give the site's own install and rollback tasks.",
    )
