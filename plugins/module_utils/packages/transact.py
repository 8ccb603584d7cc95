"""state=installed and state=rolled_back: move the node to one side of a plan, from wherever it is."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from ..findings import Finding
from . import (
    boot,
    bootloader,
    configuration,
    copies,
    dependents,
    extra_modules,
    generation,
    kernels,
    names,
    preflight,
    trial,
    verify,
)
from .driver import Driver, companion_role, fill, in_family, installed_driver, members
from .manager import Manager
from .model import Package, Refusal, Transaction, labels, listing, version_order
from .plan import Plan
from .progress import Progress

_FABRIC_MANAGER_SERVICE = "nvidia-fabricmanager"


class Mover:
    def __init__(self, manager: Manager, plan: Plan, findings: list[Finding]) -> None:
        self.manager, self.commands, self.plan, self.findings = manager, manager.commands, plan, findings
        self.sources = names.sources(manager.name, plan.names)
        if not {driver.source for driver in (plan.driver, plan.previous) if driver}.issubset(self.sources):
            raise ValueError(f"plan: it was not made for a node with {manager.name}.")
        self.names = self.sources[plan.driver.source]
        self.concerned = plan.members | plan.transaction.packages

    def install(self) -> None:
        self.manager.wait_until_free()
        plan, progress = self.plan, self._progress()
        if not (progress and progress.unfinished):
            self._require_fresh()
        if not progress or progress.rolled_back:
            # The node moves on from an install that nobody has cleaned up after, so that one was accepted.
            if earlier := None if progress else generation.newly_installed(self.manager.installed()):
                earlier.save()
            progress = self._snapshot().save()
        if plan.old_kernel and not progress.kernel_stage:
            bootloader.pin(self.commands, plan.old_kernel)
            if in_danger := self.manager.automatic().intersection(progress.kernel_automatic):
                self.manager.mark_manual(in_danger)
        try:
            self._move(plan.transaction, plan.previous, plan.driver, progress)
            driver_packages = members(self.manager.installed(), self.names, plan.driver.version)
            if plan.driver.modules == "precompiled":  # a new kernel would come without the module, which is held
                driver_packages += self._kernel_metapackages()
            self.manager.set_holds(
                [*self.concerned, *driver_packages], set(map(self.manager.hold_for, driver_packages))
            )
            self._restore(progress, plan.stream, self._new_services())
            if plan.old_kernel:
                self._verify_both_kernels(plan.old_kernel, progress)
            else:
                self._verify(plan.driver)
        except Refusal:
            verify.note_build_log(self.commands, "nvidia*", plan.driver.version)
            raise

    def roll_back(self) -> None:
        self.manager.wait_until_free()
        plan, progress = self.plan, self._progress()
        if not progress:
            self._roll_back_unrecorded()
            return
        if plan.old_kernel:  # first, so that a power cycle is safe from here on
            was_rolled_back, progress = progress.rolled_back, replace(progress, kernel_stage="").save()
            if not was_rolled_back:
                bootloader.pin(self.commands, plan.old_kernel)
        backwards, installed = self._backwards(progress), self.manager.installed()
        if not (progress.unfinished or backwards.is_done(installed)):
            self._require_copies(backwards)
            self._rehearse(backwards, installed)
        progress = self._move(backwards, plan.driver, plan.previous, progress)
        self.manager.set_holds(self._holdable(), set(progress.holds))
        self._restore(replace(progress, automatic=progress.automatic + progress.kernel_automatic), progress.stream, [])
        replace(progress, unfinished=False, rolled_back=True).save()
        if plan.old_kernel:
            pinned = bootloader.settle(self.commands, plan.old_kernel)
            # A kernel that still runs goes when the node is cleaned, and the pin with it.
            self.findings += [] if trial.removable(self.manager, plan, plan.kernel) else pinned
        self._verify(plan.previous)

    def foresee(self, forwards: bool) -> None:
        plan, progress = self.plan, self._progress()
        transaction = plan.transaction if forwards else self._backwards(progress)
        self.commands.changed = not transaction.is_done(self.manager.installed())
        if plan.old_kernel and forwards:
            self.commands.changed |= not (progress and progress.kernel_stage)
        elif plan.old_kernel:
            self.commands.changed |= bool(progress and not progress.rolled_back)

    def _backwards(self, progress: Progress | None) -> Transaction:
        """The new kernel stays if it is running, or if another package has come to need it."""
        plan = self.plan
        if plan.goes_back or not plan.kernel_packages:
            return plan.transaction.reversed()
        is_there = any(p in plan.kernel_packages and kernels.is_of(p, plan.kernel) for p in self.manager.installed())
        if boot.running_kernel() != plan.kernel:
            with_driver = [package for package in plan.transaction.incoming if kernels.is_of(package, plan.kernel)]
            if (progress and progress.unfinished) or not is_there or self._can_go(with_driver):
                return plan.transaction.reversed()
        rest = plan.without_kernel_packages().transaction.reversed()
        headers = trial.spare_headers(self.manager, plan, plan.kernel, sorted(rest.incoming))
        return replace(rest, outgoing=rest.outgoing.union(headers))

    def _can_go(self, packages: Sequence[Package]) -> bool:
        present = sorted(set(packages).intersection(self.manager.installed()))
        return labels(self.manager.preview([], present).packages) <= labels(self.plan.transaction.packages)

    def _roll_back_unrecorded(self) -> None:
        """The install never began here, so whatever the node has is not ours to undo."""
        installed = self.manager.installed()
        old_kernel = self.plan.old_kernel
        has_left_it = old_kernel not in (None, boot.running_kernel())
        if has_left_it or (self.plan.transaction.incoming and self.plan.transaction.is_done(installed)):
            raise Refusal(
                "copies_missing",
                f"Driver {self.plan.driver.version} is installed, but {copies.FOLDER} has no record of its install.",
                "Run an update to the earlier version instead.",
            )
        message = "The install had not begun, so the packages were left as they are."
        self.findings.append(Finding("nothing_to_roll_back", "info", message, "None."))
        if old_kernel and boot.next_kernel(self.commands) != old_kernel:
            self.findings += bootloader.settle(self.commands, old_kernel)
        self._verify(installed_driver(installed, self.sources))

    def _progress(self) -> Progress | None:
        return Progress.of(self.plan)

    def _require_fresh(self) -> None:
        plan, installed = self.plan, self.manager.installed()
        if plan.old_kernel:
            self._require_trial_possible(plan.old_kernel)
        elif (kernel := boot.next_kernel(self.commands)) != plan.kernel:
            raise _stale(f"the node would now boot kernel {kernel}, not {plan.kernel}")
        done = plan.transaction.is_done(installed)
        unsettled = labels(package for package in installed if not (package.settled or done))
        if differing := plan.differences(installed, self.names, done) | unsettled:
            raise _stale(f"these packages have changed: {listing(differing)}")
        if done:
            return
        if held := preflight.foreign_holds(self.manager, plan.transaction, self.names):
            raise _stale(f"the site has put a hold on {listing(held)}")
        copies.require(self.manager, plan.checksums, plan.checksums)
        at_least = copies.size(self.manager, plan.transaction.incoming)
        for lack in preflight.space_findings(preflight.space_needed(at_least, plan.driver, plan.kernel)):
            raise Refusal(lack.code, lack.message, lack.action)  # the node may have waited for days
        self._rehearse(plan.transaction, installed)

    def _require_trial_possible(self, old_kernel: str) -> None:
        progress = self._progress()
        if progress and not progress.rolled_back:
            return
        if boot.running_kernel() != old_kernel:
            raise _stale(f"the node has booted kernel {boot.running_kernel()}, in place of {old_kernel}")
        for obstacle in bootloader.findings(self.commands, self.plan.kernel):
            if obstacle.code == "disk_space_low":
                raise Refusal(obstacle.code, obstacle.message, obstacle.action)
            raise _stale(f"its boot loader has changed. {obstacle.message.rstrip('.')}")

    def _require_copies(self, transaction: Transaction) -> None:
        if lost := transaction.incoming.difference(self.plan.checksums):
            raise Refusal(
                "no_way_back",
                f"There is no copy of {listing(lost)}.",
                "Install a working driver by hand, or run an update to another version.",
            )
        copies.require(self.manager, transaction.incoming, self.plan.checksums)

    def _snapshot(self) -> Progress:
        found = dependents.find(self.commands, self.names, (self.plan.kernel, boot.running_kernel()))
        # One whose rebuild failed is no longer in DKMS's tree.
        last = Progress.load()
        owed = [dependents.Dependent(*each) for each in last.dependents] if last and last.dependents_stale else []
        old_kernel = self.plan.old_kernel
        its_packages = (
            labels(p for p in self.manager.installed() if kernels.is_of(p, old_kernel)) if old_kernel else set()
        )
        return Progress(
            self.plan.identity,
            sorted(self.manager.holds(self._holdable())),
            sorted(self.manager.automatic() & labels(self.concerned)),
            [service for service in self.names.services if self._service_state(service) == "enabled"],
            self.manager.stream(),
            configuration.edited(self.manager, self.plan.transaction.outgoing),
            whole_plan=self.plan.to_dict(),
            dependents=[[module.name, module.version] for module in sorted({*found, *owed}, key=str)],
            dependents_stale=bool(owed),
            loaded_modules=sorted({*self.plan.loaded_modules, *extra_modules.loaded(old_kernel)}) if old_kernel else [],
            kernel_automatic=sorted(self.manager.automatic() & its_packages) if old_kernel else [],
        )

    def _move(self, transaction: Transaction, old: Driver | None, new: Driver | None, progress: Progress) -> Progress:
        installed = self.manager.installed()
        if progress.unfinished:
            self._require_copies(transaction)
        elif transaction.is_done(installed):
            return progress
        progress = replace(progress, dependents_stale=progress.dependents_stale or old != new)
        replace(progress, unfinished=True, rolled_back=False).save()
        if progress.unfinished:
            self.manager.resume()
        self.manager.set_holds(transaction.packages, set())
        is_upgrade = bool(old and new and version_order(new.version) > version_order(old.version))
        if evicted := self._to_evict(transaction, installed, is_upgrade, progress.unfinished):
            self.manager.evict(evicted)
        self._apply(transaction)
        return replace(progress, unfinished=False).save()

    def _to_evict(
        self, transaction: Transaction, installed: Sequence[Package], is_upgrade: bool, unfinished: bool
    ) -> list[Package]:
        """Packages are written to replace older ones. Any other way round, removing the old one can take away files,
        or the module, that the new one has just put in place. And after a kill no script can be trusted to have run.
        """
        changing = [kernel for kernel in (self.plan.kernel, self.plan.old_kernel) if kernel and self.plan.old_kernel]
        # Before the driver's package could build against them.
        headers = [p for p in transaction.removed if any(kernels.is_headers(p, kernel) for kernel in changing)]
        if not unfinished:
            family = [] if is_upgrade else [p for p in transaction.outgoing if in_family(p, self.names)]
            return sorted(set(installed).intersection([*family, *headers]))
        # rpm makes a kernel's initramfs and boot entry only at the end of the transaction.
        may_be_half = changing and boot.running_kernel() != self.plan.kernel
        halves = {p for p in self.plan.kernel_packages if may_be_half and kernels.is_of(p, self.plan.kernel)}
        arrived = labels(transaction.incoming.intersection(installed))
        return [
            package
            for package in installed
            if (package in transaction.packages and in_family(package, self.names))
            or package in headers
            or (package in halves and package in transaction.packages)
            or (package in transaction.removed and not package.settled)
            or (package in transaction.outgoing and package.label in arrived)  # rpm leaves both versions
        ]

    def _apply(self, transaction: Transaction) -> None:
        self.manager.apply(*self._rehearse(transaction, self.manager.installed()))
        installed = self.manager.installed()
        if not transaction.is_done(installed):
            wrong = transaction.incoming.symmetric_difference(
                p for p in installed if p in transaction.packages and p.settled
            )
            raise Refusal(
                "transaction_failed",
                f"{self.manager.name} reported no error, but did not install or remove {listing(wrong)}.",
                "Read the log for the first error.",
            )

    def _rehearse(self, transaction: Transaction, installed: Sequence[Package]) -> tuple[list[Path], list[Package]]:
        """The files to install and the packages to remove, once it is clear that nothing else would be touched."""
        lacking = transaction.incoming.difference(package for package in installed if package.settled)
        files = [copies.path_of(self.manager, package) for package in sorted(lacking)]
        remove = [package for package in transaction.removed if package in installed]
        if strays := labels(self.manager.preview(files, remove).packages) - labels(transaction.packages):
            raise _stale(f"the transaction would now also change {listing(strays)}")
        return files, remove

    def _holdable(self) -> list[Package]:
        """A package that the plan leaves alone still gets held if its version happens to be the new driver's."""
        family = [package for package in self.manager.installed() if in_family(package, self.names)]
        return [*self.concerned, *family, *self._kernel_metapackages()]

    def _kernel_metapackages(self) -> list[Package]:
        return [package for package in self.manager.installed() if re.search(self.names.kernel_meta, package.name)]

    def _new_services(self) -> list[str]:
        """NVIDIA's Fabric Manager package does not enable its service."""
        transaction = self.plan.transaction
        had, has = ({companion_role(p, self.names) for p in side} for side in (self.plan.members, transaction.incoming))
        return [_FABRIC_MANAGER_SERVICE] if "fabric_manager" in has - had else []

    def _restore(self, progress: Progress, stream: str | None, new_services: list[str]) -> None:
        """Put back what removing a package, or installing one by its file, loses."""
        configuration.put_back(self.manager, progress.edited_files)
        if stream and self.manager.stream() not in (stream, None):
            self.manager.switch_stream(stream)
        if progress.automatic:
            lost = labels(self.manager.installed()).intersection(progress.automatic) - self.manager.automatic()
            if lost:
                self.manager.mark_automatic(lost)
        for service in (*progress.services, *new_services):
            if self._service_state(service) == "disabled":
                self.commands.change("systemctl", "enable", service)

    def _service_state(self, service: str) -> str:
        return self.commands.attempt("systemctl", "is-enabled", service).stdout.strip()

    def _verify(self, driver: Driver | None) -> None:
        if driver:
            known, kernel = self.sources[driver.source], boot.next_kernel(self.commands)
            verify.ensure_module(self.commands, driver, known, kernel)
            self._rebuild_dependents([kernel])
            verify.ensure_initramfs(self.commands, driver, known, kernel)

    def _verify_both_kernels(self, old: str, progress: Progress) -> None:
        """A power cycle starts the old one, so that gets the new driver too, wherever it can."""
        plan, commands, driver, new = self.plan, self.commands, self.plan.driver, self.plan.kernel
        both = [new] if plan.goes_back else [new, old]
        files = fill(self.names.module_files, driver.version, old)
        if old in both and driver.modules == "precompiled" and not verify.modules_on_disk(commands, files, old):
            message = f"Driver {driver.version} has no precompiled module for kernel {old}, which a power cycle starts."
            self.findings.append(Finding("old_kernel_without_driver", "warn", message, "None: a rollback restores it."))
            both = [new]
        for kernel in both:
            verify.ensure_module(commands, driver, self.names, kernel)
        self._rebuild_dependents(both)
        has_built = extra_modules.ensure(commands, progress.loaded_modules, old, new)
        if verify.has_initramfs(old) and not verify.has_initramfs(new):
            message = f"GRUB cannot start kernel {new}: it has no initramfs."
            raise Refusal("boot_entry_missing", message, "Read the log for the error of the kernel's hooks.")
        for kernel in (new, old):
            verify.ensure_initramfs(commands, driver, self.names, kernel, outdated=has_built and kernel == new)
        bootloader.require_entry(commands, new)
        if not progress.kernel_stage:
            bootloader.pin(commands, old)  # whatever the site's own kernel hooks have done
            replace(self._progress() or progress, kernel_stage="ready").save()

    def _rebuild_dependents(self, releases: Sequence[str]) -> None:
        progress = self._progress()
        if not (progress and progress.dependents_stale):
            return
        for module in (dependents.Dependent(*each) for each in progress.dependents):
            if module.has_source:  # or its package has left with the transaction
                for kernel in releases:
                    dependents.rebuild(self.commands, module, kernel)
        replace(progress, dependents_stale=False).save()


def _stale(reason: str) -> Refusal:
    return Refusal(
        "plan_stale", f"Since the update was planned, {reason}.", "Find out why, then run the update afresh."
    )
