"""A new kernel's trial after its install: one boot, then acceptance, or its removal once the node has left it."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Sequence

from ..findings import Finding
from . import boot, bootloader, kernels
from .manager import Manager
from .model import Package, Refusal, labels
from .plan import Plan
from .progress import Progress


def boot_once(manager: Manager, plan: Plan, check_mode: bool) -> None:
    if not plan.old_kernel or _is_over(manager, plan):
        return
    if check_mode:
        manager.commands.changed = boot.next_kernel(manager.commands) != plan.kernel
        return
    _require_ready(plan)
    bootloader.boot_once(manager.commands, plan.kernel, plan.old_kernel)


def accept(manager: Manager, plan: Plan, check_mode: bool) -> list[Finding]:
    if not plan.old_kernel or _is_over(manager, plan):
        return []
    if check_mode:
        manager.commands.changed = True
        return []
    progress = _require_ready(plan)
    if boot.running_kernel() != plan.kernel:
        raise Refusal(
            "kernel_not_running",
            f"Kernel {plan.kernel} was not made the default: the node runs {boot.running_kernel()}.",
            "Boot it once and check the node, or roll back.",
        )
    findings = bootloader.settle(manager.commands, plan.kernel)
    replace(progress, kernel_stage="accepted").save()
    manager.commands.changed = True
    # Having gone back, the node still has the newer kernel. That and the pin go when it is cleaned.
    return [] if removable(manager, plan, plan.old_kernel) else findings


def require_none_running(manager: Manager) -> None:
    """A further plan would take a kernel that nobody has accepted for the one to fall back on."""
    progress = Progress.load()
    plan = progress.recorded_plan() if progress and progress.kernel_stage == "ready" else None
    if plan and plan.kernel == boot.running_kernel() != boot.next_kernel(manager.commands):
        raise Refusal(
            "kernel_not_accepted",
            f"The node runs kernel {plan.kernel} on trial, with driver {plan.driver.version}.",
            "Finish that update by running it again, or roll it back.",
        )


def why_open(progress: Progress, plan: Plan) -> Finding | None:
    """The node's records are needed until it runs the kernel that it is to keep."""
    running = boot.running_kernel()
    if not plan.old_kernel or (progress.kernel_stage == "accepted" and not progress.rolled_back):
        return None
    if not progress.rolled_back:
        message, action = f"Kernel {plan.kernel} is neither accepted nor rolled back", "Do one or the other"
    elif running == plan.kernel:
        message, action = f"The node still runs kernel {running}, which was rolled back", "Reboot it"
    else:
        return None
    return Finding("kernel_on_trial", "warn", f"{message}, so nothing was cleaned.", f"{action}, and clean again.")


def remove_abandoned(manager: Manager, progress: Progress, plan: Plan) -> list[Finding]:
    """A kernel cannot go while it runs. Until it has, with GRUB_DEFAULT=0 only our pin keeps it from booting."""
    if not plan.old_kernel or progress.rolled_back == plan.goes_back:
        return []
    left, kept = (plan.old_kernel, plan.kernel) if plan.goes_back else (plan.kernel, plan.old_kernel)
    if boot.running_kernel() != kept:
        return []
    if packages := removable(manager, plan, left):
        manager.wait_until_free()
        manager.apply([], packages)
    return bootloader.settle(manager.commands, kept)


def removable(manager: Manager, plan: Plan, release: str) -> list[Package]:
    """The packages of that kernel which we installed, unless something else has come to need them."""
    ours = [package for package in plan.kernel_packages if kernels.is_of(package, release)]
    return spare(manager, ours)


def spare(manager: Manager, packages: Iterable[Package]) -> list[Package]:
    """Those that are installed, if they can go without taking another package along. Otherwise none."""
    present = sorted(set(packages).intersection(manager.installed()))
    try:
        return present if present and labels(manager.preview([], present).packages) <= labels(present) else []
    except Refusal as refusal:
        if refusal.finding.code != "dependencies_unsolvable":
            raise
        return []


def spare_headers(manager: Manager, plan: Plan, release: str, arriving: Sequence[Package]) -> list[Package]:
    """A driver's package builds for the running kernel, and an old driver may not build for a new one.

    Without that kernel's headers the package skips the build, and does not fail.
    """
    return spare(manager, [p for p in plan.kernel_packages if kernels.is_headers(p, release)]) if arriving else []


def _is_over(manager: Manager, plan: Plan) -> bool:
    progress = Progress.of(plan)
    if progress:
        return progress.kernel_stage == "accepted"
    return boot.running_kernel() == plan.kernel == boot.next_kernel(manager.commands)  # it has been cleaned since


def _require_ready(plan: Plan) -> Progress:
    progress = Progress.of(plan)
    if not progress or progress.kernel_stage != "ready":
        raise Refusal(
            "kernel_not_ready",
            f"The install of kernel {plan.kernel} has not passed, or has been rolled back.",
            "Install it first.",
        )
    return progress
