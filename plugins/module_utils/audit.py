"""What a node runs now. It never calls the driver, takes no lock and changes nothing."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any, Mapping

from .eager import mitigation
from .gpu import host
from .packages import boot, driver, names, system
from .packages.commands import Commands
from .packages.model import Refusal


def read_node(package_names: Mapping[str, Any], timeout: int) -> dict[str, Any]:
    found = {"driver_version": host.loaded_version(), "kernel": boot.running_kernel(), "eager": mitigation.state()}
    unread = {"installed_version": None, "holds": None, "next_kernel": None, "problem": None}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return {**found, **unread, **_packages(Commands(timeout, Path(scratch)), package_names)}
    except (Refusal, OSError) as error:
        return {**found, **unread, "problem": str(error)}


def _packages(commands: Commands, package_names: Mapping[str, Any]) -> dict[str, Any]:
    manager = system.detect(commands).manager
    sources, installed = names.sources(manager.name, package_names), manager.installed()
    present = driver.installed_driver(installed, sources)
    members = driver.members(installed, sources[present.source], present.version) if present else []
    return {
        "installed_version": present.version if present else None,
        "holds": sorted(manager.holds(members)),
        "next_kernel": boot.next_kernel(commands),
    }
