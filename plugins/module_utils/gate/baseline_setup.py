"""Compare what the site has set up around the driver with the baseline. What jobs need fails; the rest warns."""

from __future__ import annotations

from typing import Iterator

from ..catalog.gate import finding
from ..findings import Finding
from ..gpu.cdi import CdiFile, lost_devices
from ..gpu.setup import IMEX, Setup

_NEEDED = {IMEX: "imex_lost", **dict.fromkeys(("nv-fabricmanager", "nvlsm", "nvidia-gridd"), "service_lost")}


def compare_modules(setup: Setup, modules: list[str], parameters: dict[str, str]) -> Iterator[Finding]:
    for name in sorted(set(modules) - set(setup.modules)):
        yield finding("module_lost", f"Module {name} was loaded before the update, and is not now.", subject=name)
    for name, old in parameters.items():
        new = setup.parameters.get(name, old)  # its module may not be loaded yet, or may have dropped it
        if new != old:
            yield finding("parameter_changed", f"Module parameter {name} is {new}, and was {old}.", subject=name)


def compare_daemons(setup: Setup, daemons: dict[str, bool]) -> Iterator[Finding]:
    for name in sorted(set(daemons) - set(setup.daemons)):
        code = _NEEDED.get(name, "service_stopped") if daemons[name] else "not_started_at_boot"
        yield finding(code, f"{name} was running before the update, and is not now.", subject=name)


def compare_channels(setup: Setup, channels: int, at_boot: bool) -> Iterator[Finding]:
    if setup.imex_channels < channels:
        message = f"/dev/nvidia-caps-imex-channels has {setup.imex_channels} channels, and had {channels}."
        yield finding("imex_lost" if at_boot else "not_started_at_boot", message, subject="channels")


def compare_cdi(files: dict[str, CdiFile], earlier: dict[str, CdiFile]) -> Iterator[Finding]:
    for path, before in earlier.items():
        if before.fault:
            continue
        now, lost = files.get(path), lost_devices(before, files)
        if now and now.fault:
            fault = now.fault
        elif now and lost:
            fault = f"lacks {before.kind}={lost[0]}"
        elif not now and (lost or not before.devices):
            fault = "is gone"
        else:
            continue
        yield finding("cdi_broken", f"{path} was whole before the update, and now {fault}.", subject=path)
