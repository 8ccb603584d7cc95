"""Which driver the node has, by the package manager's record of origins and by the module itself."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Mapping

from . import boot, origins, verify
from .driver import Driver, fill, in_family, installed_module
from .manager import Manager
from .model import Package, Refusal, listing
from .names import Names, is_one_of


@dataclass(frozen=True)
class Survey:
    installed: list[Package]
    driver: Driver | None


def take(manager: Manager, sources: Mapping[str, Names], source: str | None, flavour: str | None) -> Survey:
    """`source` and `flavour` are what the site has set. They settle what the node leaves in doubt."""
    installed = _traced(manager, sources)
    found = installed_module(installed, sources, source)
    if not found:
        if stray := verify.modules_on_disk(manager.commands, ["nvidia"], boot.running_kernel()):
            raise Refusal(
                "driver_not_packaged",
                f"Driver {stray[0].version} ({stray[0].path}) does not come from a package with a known name.",
                "For the .run installer or an image, give the site's own install tasks. Otherwise override the names.",
            )
        return Survey(installed, None)
    package, driver = found
    if not source and origins.source_of(package, sources) != driver.source:
        raise _unknown_source(package, driver, sources)
    kernel = boot.running_kernel()
    file_names = fill(sources[driver.source].module_files, driver.version, kernel)
    modules = verify.modules_on_disk(manager.commands, file_names, kernel)
    flavours = {module.flavour for module in modules if module.version == driver.version}
    if flavours and driver.flavour not in flavours:
        driver = replace(driver, flavour=flavours.pop())
        if not flavour:
            raise unclear_flavour(driver, f"Set the flavour: {driver.flavour} keeps what the node runs.")
    return Survey(installed, driver)


def unclear_flavour(driver: Driver, action: str) -> Refusal:
    message = f"By its licence the module of driver {driver.version} is {driver.flavour}, but by their names"
    return Refusal("flavour_unclear", f"{message} its packages are not.", action)


def _traced(manager: Manager, sources: Mapping[str, Names]) -> list[Package]:
    """The node's own indexes usually know the origins. Only if they do not are the repositories asked."""
    installed = manager.installed()
    leading = {package for package in installed if any(_leads(package, names) for names in sources.values())}
    ours = [p for p in installed if p in leading or any(in_family(p, names) for names in sources.values())]
    known = {package: package for package in manager.traced(ours)}
    if not all(origins.publisher_of(known[package], sources) for package in leading):
        manager.refresh()
        offers = manager.offers({package.name for package in leading}.__contains__)
        for package in manager.traced([package for package in known.values() if not package.origins]):
            known[package] = origins.inferred(package, offers, sources) if package in leading else package
    return [known.get(package, package) for package in installed]


def _leads(package: Package, names: Names) -> bool:
    """The module and the companions have a publisher of their own. The rest follow the module, if in doubt."""
    return any(is_one_of(package, group) for group in (*names.modules.values(), *names.companions.values()))


def _unknown_source(package: Package, driver: Driver, sources: Mapping[str, Names]) -> Refusal:
    choose = f"Set the source to one of: {listing(sources)}."
    if not package.origins:
        return Refusal("source_unknown", f"No repository lists {package} any more, so its source is not known.", choose)
    pattern = f"^{re.escape(package.origins[0])}$"
    return Refusal(
        "source_unknown",
        f"{package} comes from {listing(package.origins)}, which is not a known source of that package.",
        f"To stay with it, set the package names to {{{driver.source}: {{origin: '{pattern}'}}}}. "
        f"Or leave it: {choose[0].lower()}{choose[1:]}",
    )
