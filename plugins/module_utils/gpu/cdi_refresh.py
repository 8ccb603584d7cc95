"""After a change of driver, have nvidia-ctk make its CDI files anew. Other files are never written."""

from __future__ import annotations

import hashlib
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import Iterator

from .. import process, storage
from ..catalog.reading import finding
from ..findings import Finding
from . import cdi, host
from .cdi import CdiFile
from .cdi_spec import parse_spec

TOOL_SECONDS = 60
POLL_SECONDS = 2.0
_OPTIONAL_HOOKS = {"enable-cuda-compat", "update-ldcache", "disable-device-node-modification"}
_VERSIONED = re.compile(r"\.so\.\d+\.\d|/\d{3}\.[\d.]+/")
_NODE_MAKERS = {"nvidia-uvm": ("-u", "-c", "0"), "nvidia-modeset": ("-m",)}


class RefreshError(Exception):
    pass


class NotYetError(RefreshError):
    """A node that has just booted may still be starting its driver, daemons or MIG slices."""


def refresh(baseline: dict[str, CdiFile], settle_timeout: float) -> Iterator[Finding]:
    settled_by = time.monotonic() + settle_timeout
    _make_device_nodes({Path(path).name for file in baseline.values() for path in file.run_time_paths})
    for path, before in baseline.items():
        try:
            copy = _refresh_patiently(path, before, settled_by)
        except (RefreshError, storage.StorageError, OSError) as error:
            yield finding("cdi_not_refreshed", f"{path} was not made anew: {error}.", subject=path)
        else:
            if copy is not None:
                kept = f" The earlier file is {copy}." if copy else ""
                yield finding("cdi_refreshed", f"{path} was made anew with nvidia-ctk.{kept}", subject=path)


def _make_device_nodes(names: set[str]) -> None:
    """Nothing makes these at boot. Without them a file is broken, and a new one would leave them out."""
    for name, arguments in _NODE_MAKERS.items():
        if name in names and not cdi.on_node(f"/dev/{name}").exists():
            process.run(("nvidia-modprobe", *arguments), TOOL_SECONDS, env=host.tool_environment())


def _refresh_patiently(path: str, before: CdiFile, settled_by: float) -> str | None:
    while True:
        last_try = time.monotonic() + POLL_SECONDS > settled_by
        try:
            return _refresh(path, before, last_try)
        except NotYetError:
            if last_try:
                raise
        time.sleep(POLL_SECONDS)


def _refresh(path: str, before: CdiFile, last_try: bool) -> str | None:
    """Where the earlier file is kept, or "" if there was none. None if nothing had to be done."""
    target = cdi.on_node(path)
    files = cdi.read_files(host.loaded_version())
    now = files.get(path)
    if now and not now.fault:
        return None
    if now is None and not target.exists():  # a reboot empties /var/run
        if before.fault or not (before.generated and path.startswith("/var/run/") and cdi.lost_devices(before, files)):
            return None
    elif not (now and now.generated):
        raise RefreshError("it is not all nvidia-ctk's work")
    old = now or before
    # A socket only exists while its daemon runs. If that stays away the file is still good, and the check tells.
    if not last_try and not all(cdi.on_node(needed).exists() for needed in old.run_time_paths if "/dev/" not in needed):
        raise NotYetError
    content = _generate_like(old, target.name)
    added = _added_mounts(target.read_bytes(), content) if now else []
    if added:
        raise RefreshError(f"it mounts {added[0]}, which nvidia-ctk would drop")
    return _replace(target, content)


def _added_mounts(old: bytes, new: bytes) -> list[str]:
    """What is still on the node and is of no driver version, and yet only the old file has."""
    before, after = (
        [path for path, _inside in parse_spec(text.decode(errors="replace")).mounts] for text in (old, new)
    )
    names = {Path(path).name for path in after}
    dropped = (path for path in before if Path(path).name not in names and not _VERSIONED.search(path))
    return [path for path in dropped if cdi.on_node(path).exists()]


def _generate_like(old: CdiFile, name: str) -> bytes:
    content, new = _generate(old.options, name)
    # Some options show only beside a file that was made without them.
    more = []
    if old.hooks_optional:
        more += [f"--disable-hook={hook}" for hook in sorted(_OPTIONAL_HOOKS.intersection(new.hooks) - {*old.hooks})]
    if set(new.devices) > set(old.devices):
        numbers = [re.sub(r"^(gpu|mig)", "", device) for device in old.devices if not re.match("all|GPU-", device)]
        more += [f"--device-id={device}" for device in numbers or [d for d in old.devices if d != "all"]]
    if more:
        content, new = _generate(old.options + more, name)
    if new.fault:
        raise NotYetError(f"the new file {new.fault}")
    if new.kind != old.kind or set(new.devices) != set(old.devices):
        raise NotYetError(f"the new file has {new.kind} {new.devices}, and the old one {old.kind} {old.devices}")
    lost = [path for path in old.run_time_paths if path.endswith("nvidia-uvm") and path not in new.run_time_paths]
    if lost:
        raise NotYetError(f"the new file lacks {lost[0]}, which CUDA needs")
    return content


def _generate(options: list[str], name: str) -> tuple[bytes, CdiFile]:
    with tempfile.TemporaryDirectory(prefix="gpufleet-cdi-") as folder:
        output = Path(folder, name)  # its extension chooses the format
        argv = ("nvidia-ctk", "cdi", "generate", *options, f"--output={output}")
        result = process.run(argv, TOOL_SECONDS, env=host.tool_environment())
        if not result.ok:
            hopeless = result.rc in (None, process.NOT_STARTED) or "flag provided but not" in result.stderr
            raise (RefreshError if hopeless else NotYetError)(f"nvidia-ctk {result.explain()}")
        new = cdi.read_file(output, host.loaded_version()) if output.exists() else None
        if not new:
            raise RefreshError("nvidia-ctk wrote no CDI file")
        return output.read_bytes(), new


def _replace(target: Path, content: bytes) -> str:
    storage.trusted_folder(target.parent)
    if not target.exists():
        storage.write_atomically(target, content, 0o644)
        return ""
    # An edit that only took something away cannot be seen, so the earlier file is kept.
    status, earlier = target.stat(), target.read_bytes()
    copy = f"{storage.NODE_FOLDER}/cdi/{target.name}.{hashlib.sha256(earlier).hexdigest()[:8]}"
    storage.trusted_folder(cdi.on_node(copy).parent)
    storage.write_atomically(cdi.on_node(copy), earlier)
    storage.write_atomically(target, content, stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))
    return copy
