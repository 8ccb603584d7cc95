"""Read the node's CDI files, and look whether what each names is there."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator

from . import host
from .cdi_spec import DRIVER_LIBRARY, Spec, generate_options, hook_names, parse_spec

_PATH = re.compile(r"/(etc|var/run)/cdi/[^/]+\.(yaml|json)")  # runtimes read no others
_SIZE_LIMIT = 4 << 20
_MADE_AT_RUN_TIME = re.compile(r".*/(nvidia-uvm|nvidia-modeset|socket)")


@dataclass
class CdiFile:
    fault: str = ""  # why no container would start with it
    kind: str = ""
    devices: list[str] = field(default_factory=list)  # but for the UUIDs of MIG slices, which a reboot may change
    generated: bool = False  # by nvidia-ctk, and not edited since
    options: list[str] = field(default_factory=list)
    hooks: list[str] = field(default_factory=list)
    hooks_optional: bool = False  # it is from a release that can leave hooks out
    run_time_paths: list[str] = field(default_factory=list)  # nvidia-ctk leaves these out unless they exist


def load_files(stored: dict[str, Any]) -> dict[str, CdiFile]:
    """From a baseline. Raises TypeError if it is damaged."""
    files = {path: CdiFile(**record) for path, record in stored.items()}
    for path, file in files.items():
        typed = all(isinstance(vars(file)[name], type(value)) for name, value in vars(CdiFile()).items())
        words = (*file.devices, *file.options, *file.hooks, *file.run_time_paths)
        if not (_PATH.fullmatch(path) and typed and all(isinstance(word, str) for word in words)):
            raise TypeError(f"its record of {path} is damaged")
    return files


def lost_devices(before: CdiFile, files: dict[str, CdiFile]) -> list[str]:
    """Those that no whole file offers any more. A runtime does not mind which file has a device."""
    offered = {name for file in files.values() if file.kind == before.kind and not file.fault for name in file.devices}
    return [name for name in before.devices if name not in offered]


def on_node(path: str) -> Path:
    return host.ROOT / path.lstrip("/")


def read_files(driver_version: str | None) -> dict[str, CdiFile]:
    paths = [f"/{path.relative_to(host.ROOT)}" for top in ("etc", "var/run") for path in host.ROOT.glob(f"{top}/cdi/*")]
    files = {path: read_file(on_node(path), driver_version) for path in sorted(filter(_PATH.fullmatch, paths))}
    return {path: file for path, file in files.items() if file}


def read_file(path: Path, driver_version: str | None) -> CdiFile | None:
    """None for another vendor's file, or one that Kubernetes keeps for the life of a pod."""
    text = ""
    try:
        if not path.is_file() or path.stat().st_size > _SIZE_LIMIT:
            raise ValueError(f"it is not a plain file of at most {_SIZE_LIMIT >> 20} MiB")
        text = path.read_text(encoding="utf-8", errors="replace")
        spec = parse_spec(text)
    except (OSError, ValueError) as error:
        return CdiFile(f"cannot be read: {error}") if "nvidia" in f"{path.name} {text}".lower() else None
    if "nvidia" not in text.lower() or spec.kind.startswith("k8s."):
        return None
    faults = list(dict.fromkeys(_faults(spec, driver_version)))
    options = None if path.is_symlink() else generate_options(spec)
    paths = {mount[0] for mount in spec.mounts} | {node[0] for node in spec.nodes}
    return CdiFile(
        fault=f"{faults[0]} (and {len(faults) - 1} more)" if len(faults) > 1 else "".join(faults),
        kind=spec.kind,
        devices=[name for name in spec.devices if not name.startswith("MIG-")],
        generated=options is not None,
        options=options or [],
        hooks=hook_names(spec),
        hooks_optional=any(variable.startswith("NVIDIA_CTK_DEBUG=") for variable in spec.hook_variables),
        run_time_paths=sorted(filter(_MADE_AT_RUN_TIME.fullmatch, paths)),
    )


def _faults(spec: Spec, driver_version: str | None) -> Iterator[str]:
    # A look at a dead server's mount would never return.
    remote = tuple(f"{mount}/" for mount in host.network_mounts(host.read_text("proc/mounts")))
    for path in (entry[0] for entry in (*spec.mounts, *spec.hooks)):
        library = DRIVER_LIBRARY.search(path)
        if path.startswith("/") and not f"{path}/".startswith(remote) and not os.path.exists(on_node(path)):
            yield f"names {path}, which is missing"
        elif library and driver_version and library[1] != driver_version and "compat" not in path:
            yield f"names {path}, while driver {driver_version} is loaded"
    for path, _inside, major in spec.nodes:
        try:
            status = on_node(path).stat()
        except OSError:
            if "nvidia-uvm" not in path:  # the first CUDA program after a boot makes it, and the probe is one
                yield f"names {path}, which is missing"
            continue
        if major and stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) != major:
            yield f"gives {path} the major number {major}, while it has {os.major(status.st_rdev)}"
