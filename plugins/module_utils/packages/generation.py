"""The node's last accepted change, kept with its copies so that the node can go back with no repository."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

from .. import storage
from . import boot, copies, grub, names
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
    """The last install, if it changed packages or the kernel, and still stands."""
    progress = Progress.load()
    plan = progress.recorded_plan() if progress and not (progress.unfinished or progress.rolled_back) else None
    if not (progress and plan and plan.transaction.is_done(installed)):
        return None
    has_changed = progress.kernel_stage == "accepted" if plan.old_kernel else plan.transaction.packages
    return Generation(plan, progress.stream) if has_changed else None


def way_back(manager: str, installed: Sequence[Package], kernel: str) -> Plan:
    """From what is installed to what was there before the kept change. It changes nothing if the node is there.

    `kernel` is the one that would boot. A kernel that the change brought stays installed until the node has left it.
    """
    generation = kept()
    if not generation:
        raise Refusal("no_previous", "The node keeps no accepted change of its packages to go back from.", _INSTEAD)
    change = generation.plan if generation.plan.goes_back else generation.plan.without_kernel_packages()
    if change.goes_back:
        plan = change
    elif change.previous:
        plan = replace(change.reversed(change.previous), stream=generation.stream, goes_back=True)
    else:
        raise Refusal("no_previous", f"The node had no driver before {change.driver.version}.", _INSTEAD)
    kernel, left = _kernels(change, kernel)
    plan = replace(plan, kernel=kernel, old_kernel=left, loaded_modules=())
    known = names.sources(manager, plan.names)[plan.driver.source]
    if not plan.differences(installed, known, done=True):
        there = Plan(plan.driver, plan.driver, kernel, plan.names, plan.members_afterwards(known), goes_back=True)
        return replace(there, old_kernel=left, kernel_packages=plan.kernel_packages)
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


def _kernels(change: Plan, coming: str) -> tuple[str, str | None]:
    """The kernel to go back to, and the one to leave for it."""
    running = boot.running_kernel()
    if change.goes_back or not change.old_kernel:
        return coming, None
    if running not in (change.kernel, change.old_kernel):
        problem = f"the node has moved on to kernel {running}"
    elif change.old_kernel not in grub.images():
        problem = f"kernel {change.old_kernel} has been removed"
    elif running == change.old_kernel != coming:
        problem = f"the node has been booted into {running}, and its default is {coming}"
    else:
        return change.old_kernel, running if running != change.old_kernel else None
    action = "Run an update to the driver and the kernel that you want instead."
    raise Refusal("previous_outdated", f"Since kernel {change.kernel} was accepted, {problem}.", action)
