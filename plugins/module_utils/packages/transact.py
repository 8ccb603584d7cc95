"""state=installed and state=rolled_back: move the node to one side of a plan, from wherever it is."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Sequence

from ..findings import Finding
from . import boot, configuration, copies, dependents, generation, names, preflight, verify
from .driver import Driver, companion_role, in_family, installed_driver, members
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
        try:
            self._move(plan.transaction, plan.previous, plan.driver, progress)
            driver_packages = members(self.manager.installed(), self.names, plan.driver.version)
            if plan.driver.modules == "precompiled":  # a new kernel would come without the module, which is held
                driver_packages += self._kernel_metapackages()
            self.manager.set_holds(
                [*self.concerned, *driver_packages], set(map(self.manager.hold_for, driver_packages))
            )
            self._restore(progress, plan.stream, self._new_services())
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
        backwards, installed = plan.transaction.reversed(), self.manager.installed()
        if not (progress.unfinished or backwards.is_done(installed)):
            self._require_copies(backwards)
            self._rehearse(backwards, installed)
        progress = self._move(backwards, plan.driver, plan.previous, progress)
        self.manager.set_holds(self._holdable(), set(progress.holds))
        self._restore(progress, progress.stream, [])
        replace(progress, unfinished=False, rolled_back=True).save()
        self._verify(plan.previous)

    def foresee(self, forwards: bool) -> None:
        transaction = self.plan.transaction if forwards else self.plan.transaction.reversed()
        self.commands.changed = not transaction.is_done(self.manager.installed())

    def _roll_back_unrecorded(self) -> None:
        """The install never began here, so whatever the node has is not ours to undo."""
        installed = self.manager.installed()
        if self.plan.transaction.incoming and self.plan.transaction.is_done(installed):
            raise Refusal(
                "copies_missing",
                f"Driver {self.plan.driver.version} is installed, but {copies.FOLDER} has no record of its install.",
                "Run an update to the earlier version instead.",
            )
        message = "The install had not begun, so the packages were left as they are."
        self.findings.append(Finding("nothing_to_roll_back", "info", message, "None."))
        self._verify(installed_driver(installed, self.sources))

    def _progress(self) -> Progress | None:
        progress = Progress.load()
        return progress if progress and progress.plan == self.plan.identity else None

    def _require_fresh(self) -> None:
        plan, installed = self.plan, self.manager.installed()
        if (kernel := boot.next_kernel(self.commands)) != plan.kernel:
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
        if not unfinished:
            return [] if is_upgrade else sorted(p for p in transaction.outgoing if in_family(p, self.names))
        arrived = labels(transaction.incoming.intersection(installed))
        return [
            package
            for package in installed
            if (package in transaction.packages and in_family(package, self.names))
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
            self._rebuild_dependents(kernel)
            verify.ensure_initramfs(self.commands, driver, known, kernel)

    def _rebuild_dependents(self, kernel: str) -> None:
        progress = self._progress()
        if not (progress and progress.dependents_stale):
            return
        for module in (dependents.Dependent(*each) for each in progress.dependents):
            if module.has_source:  # or its package has left with the transaction
                dependents.rebuild(self.commands, module, kernel)
        replace(progress, dependents_stale=False).save()


def _stale(reason: str) -> Refusal:
    return Refusal(
        "plan_stale", f"Since the update was planned, {reason}.", "Find out why, then run the update afresh."
    )
