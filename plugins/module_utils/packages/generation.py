"""The node's last accepted change, kept with its copies so that the node can go back with no repository."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from .. import storage
from . import copies, names
from .driver import fill
from .model import Package, Refusal, labels, listing
from .plan import Plan
from .progress import Progress

PREVIOUS = "previous"  # in place of a version
FILE = copies.FOLDER / "accepted.json"
_FORMAT = 1
_INSTEAD = "Run an update to the version that you want instead."


@dataclass(frozen=True)
class Generation:
    plan: Plan
    stream: str | None  # dnf's, before the change

    def save(self) -> None:
        storage.save(FILE, _FORMAT, {"plan": self.plan.to_dict(), "stream": self.stream})


def kept() -> Generation | None:
    record = storage.load(FILE, _FORMAT)
    return Generation(Plan.from_dict(record["plan"]), record["stream"]) if record else None


def newly_installed(installed: Sequence[Package]) -> Generation | None:
    """The last install, if it changed packages and still stands."""
    progress = Progress.load()
    plan = progress.recorded_plan() if progress and not (progress.unfinished or progress.rolled_back) else None
    if progress and plan and plan.transaction.packages and plan.transaction.is_done(installed):
        return Generation(plan, progress.stream)
    return None


def way_back(manager: str, installed: Sequence[Package], kernel: str) -> Plan:
    """From what is installed to what was there before the kept change. It changes nothing if the node is there."""
    generation = kept()
    if not generation:
        raise Refusal("no_previous", "The node keeps no accepted change of its packages to go back from.", _INSTEAD)
    change = generation.plan
    if change.goes_back:
        plan = change
    elif change.previous:
        plan = replace(change.reversed(change.previous), stream=generation.stream, goes_back=True)
    else:
        raise Refusal("no_previous", f"The node had no driver before {change.driver.version}.", _INSTEAD)
    plan, known = replace(plan, kernel=kernel), names.sources(manager, plan.names)[plan.driver.source]
    if not plan.differences(installed, known, done=True):
        return Plan(plan.driver, plan.driver, kernel, plan.names, plan.members_afterwards(known), goes_back=True)
    if differing := change.differences(installed, known, done=True):
        pending = newly_installed(installed)
        raise Refusal(
            "previous_outdated",
            f"Since driver {change.driver.version} was accepted, these packages have changed: {listing(differing)}.",
            "Roll back the last install, or accept it with the state `cleaned`." if pending else _INSTEAD,
        )
    if lost := plan.transaction.incoming.difference(plan.checksums):
        message = f"Driver {change.driver.version} was installed with no way back: there is no copy of {listing(lost)}."
        raise Refusal("no_previous", message, _INSTEAD)
    modules = fill(known.modules.get(plan.driver.kind, ()), plan.driver.version, kernel)
    if plan.driver.modules == "precompiled" and labels(plan.members_afterwards(known)).isdisjoint(modules):
        message = f"The kept packages of driver {plan.driver.version} have no module for kernel {kernel}."
        raise Refusal("previous_outdated", message, _INSTEAD)
    return plan
