"""Give nodes the features that a table names, and leave their other features alone.

slurmctld forgets such features whenever it starts or is reconfigured. So this file is also a program for its triggers.
"""

from __future__ import annotations

import io
import pkgutil
import sys
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable

from .. import storage
from .client import Slurm
from .parse import NodeState

TABLE, PROGRAM = "features.json", "restore-features"
FORMAT = 1
_OWN_FOLDER = ("features", "client", "parse", "hostlist", "accounting", "sbatch")
_FOLDER_ABOVE = ("process", "storage")
_MAIN = "import os, sys\nfrom gpufleet.slurm.features import restore\nrestore(os.path.dirname(sys.argv[0]))\n"


@dataclass
class Table:
    pattern: str = ""  # none while the features are being removed
    slurm_bin: str | None = None
    drivers: dict[str, tuple[int, str | None]] = field(default_factory=dict)  # by node: since when, and which if known
    given: list[str] = field(default_factory=list)  # only these are ever taken away

    def feature_of(self, node: str) -> str | None:
        version = self.drivers[node][1]
        return feature_name(self.pattern, version) if self.pattern and version else None


def feature_name(pattern: str, version: str) -> str:
    return pattern.replace("{branch}", version.partition(".")[0]).replace("{version}", version)


def load(folder: Path) -> Table | None:
    record = storage.load(folder / TABLE, FORMAT)
    if record is None:
        return None
    return Table(**{**record, "drivers": {name: tuple(each) for name, each in record["drivers"].items()}})


def apply(slurm: Slurm, table: Table, nodes: Iterable[NodeState]) -> None:
    alike: dict[tuple[tuple[str, ...], ...], list[str]] = defaultdict(list)
    for node in nodes:
        if node.name in table.drivers:
            ours, now = table.feature_of(node.name), (node.features, node.active_features)
            wanted = tuple((*(name for name in each if name not in table.given), *filter(None, [ours])) for each in now)
            if list(map(set, wanted)) != list(map(set, now)):
                alike[wanted].append(node.name)
    for (available, active), names in alike.items():
        slurm.set_features(names, available, active)


def restore(folder: str) -> None:
    """It runs as Slurm's user, who cannot take the rollout's lock, so it repeats if a run has changed the table."""
    applied, table = None, load(Path(folder))
    while table and table != applied:
        slurm = Slurm(table.slurm_bin)
        apply(slurm, table, slurm.nodes().values())
        applied, table = table, load(Path(folder))


def program() -> bytes:
    """A zip application, the same bytes each time. It restores what the table in its own folder says."""
    sources = {"__main__.py": _MAIN.encode(), "gpufleet/__init__.py": b"", "gpufleet/slurm/__init__.py": b""}
    for name in _OWN_FOLDER:
        sources[f"gpufleet/slurm/{name}.py"] = pkgutil.get_data(__name__, f"{name}.py") or b""
    for name in _FOLDER_ABOVE:
        sources[f"gpufleet/{name}.py"] = pkgutil.get_data(storage.__name__, f"{name}.py") or b""
    packed = io.BytesIO()
    # A virtual environment may not last, and its Python is only a link.
    packed.write(
        f"#!{Path(sys.executable).resolve() if sys.prefix != sys.base_prefix else sys.executable} -I\n".encode()
    )
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    return packed.getvalue()
