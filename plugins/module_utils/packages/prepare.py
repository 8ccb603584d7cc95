"""state=prepared: decide the transaction, look for reasons against it, and copy its packages both ways."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

from .. import storage
from ..findings import Finding, Severity, passed
from ..versions import is_branch, parse_target, satisfies
from . import (
    boot,
    bootloader,
    copies,
    extra_modules,
    generation,
    hardware,
    kernel_plan,
    kernels,
    names,
    nvml_link,
    origins,
    preflight,
    survey,
    trial,
)
from .driver import Driver, candidate_names, fill, in_family, installed_driver
from .model import Package, Refusal, Transaction, labels, listing
from .plan import Plan, fingerprint
from .selection import Selection, Selector, excluded, why_left_out
from .system import System

_LAST_PLAN = copies.FOLDER / "prepared.json"
_LAST_PLAN_FORMAT = 1
_MODULE_PACKAGE = re.compile(r"dkms|kernel|kmod|modules|objects")
_MODULE_CONTENT = re.compile(r"(/dkms\.conf|/nvidia[^/\n]*\.(ko|o)(\.\w+)?)$", re.MULTILINE)


@dataclass(frozen=True)
class Request:
    target: str
    kernel: str | None = None
    resolved: dict[str, object] = field(default_factory=dict)
    source: str | None = None
    flavour: str | None = None
    modules: str | None = None
    names: dict[str, Any] = field(default_factory=dict)
    allow_kernel_change: bool = False
    allow_no_rollback: bool = False
    check_mode: bool = False


def parse_request(version: object) -> str:
    return generation.PREVIOUS if version == generation.PREVIOUS else parse_target(version)


class _Refused(Exception):
    """The findings so far say why."""


class Preparation:
    """Fills in `result` and `findings` as it goes, so that a refusal still reports what was learnt before it."""

    def __init__(self, system: System, request: Request, result: dict[str, Any], findings: list[Finding]) -> None:
        self.system, self.request, self.result, self.findings = system, request, result, findings
        self.manager, self.commands = system.manager, system.manager.commands
        self.sources = names.sources(self.manager.name, request.names)
        self.old_kernel: str | None = None  # the running one, if another is asked for

    def run(self) -> None:
        try:
            self.manager.require_usable()
            self.manager.wait_until_free()
            self._note_installed(self.manager.installed())
            trial.require_none_running(self.manager)
            plan = self._plan_way_back() if self.request.target == generation.PREVIOUS else self._plan(self._survey())
        except _Refused:
            return
        self.result["plan"] = plan.to_dict()

    def _report(self, *groups: Iterable[Finding]) -> None:
        self.findings.extend(finding for group in groups for finding in group)
        if not passed(self.findings):
            raise _Refused

    def _note_installed(self, installed: list[Package]) -> None:
        driver = installed_driver(installed, self.sources)
        self.result["installed_version"] = driver.version if driver else None

    def _resolution_key(self, wanted: Driver) -> str:
        return f"{self.system.name}/{wanted.source}/{wanted.flavour}/{wanted.version}"

    def _survey(self) -> Selector:
        found = survey.take(self.manager, self.sources, self.request.source, self.request.flavour)
        installed, current = found.installed, found.driver
        wanted = self._wanted(current)
        key = self._resolution_key(wanted)
        version = parse_target(self.request.resolved.get(key, self.request.target))
        if key in self.request.resolved and (is_branch(version) or not satisfies(version, self.request.target)):
            raise ValueError(f"resolved: {version} for {key} is not a full version of {self.request.target}.")
        self.result.update(resolution_key=key, version=None if is_branch(version) else version)
        kernel = self._asked_kernel(self.request.kernel, installed) if self.request.kernel else None
        kernel = kernel or boot.next_kernel(self.commands)
        return Selector(self.sources, installed, current, replace(wanted, version=version), kernel, hardware.fabric())

    def _asked_kernel(self, asked: str, installed: Sequence[Package]) -> str:
        running = boot.running_kernel()
        key = f"{self.system.name}/kernel/{kernels.line_of(running)}/{asked}"
        release = kernels.parse_kernel(self.request.resolved.get(key, asked))
        if key in self.request.resolved and (release == kernels.LATEST or asked not in (kernels.LATEST, release)):
            raise ValueError(f"resolved: {release} for {key} is not a release of the kernel {asked}.")
        if release == kernels.LATEST:
            release = kernel_plan.latest(self.manager, running, installed)
        self._note_kernel(release, key)
        return release

    def _note_kernel(self, release: str, key: str) -> None:
        running = boot.running_kernel()
        self.result["kernel"] = {"from": running, "to": release, "resolution_key": key}
        self.old_kernel = running if release != running else None

    def _boot_findings(self, kernel: str) -> list[Finding]:
        if self.old_kernel:
            return bootloader.findings(self.commands, kernel)
        pending = preflight.kernel_findings(boot.next_kernel(self.commands), self.request.allow_kernel_change)
        if self.result["kernel"]:  # no other than the one that is asked for can be allowed
            action = "Make the running kernel the boot default, or ask for the other one."
            return [replace(finding, severity="fail", action=action) for finding in pending]
        return list(pending)

    def _wanted(self, current: Driver | None) -> Driver:
        request = self.request
        source = request.source or (current.source if current else None)
        if source is None or source not in self.sources:
            raise Refusal(
                "source_unknown",
                f"{self.manager.name} has no source '{source}'." if source else "No driver is installed to go by.",
                f"Set the source to one of: {listing(self.sources)}.",
            )
        flavour, modules = (current.flavour, current.modules) if current else ("open", "dkms")
        return Driver(request.target, source, request.flavour or flavour, request.modules or modules)

    def _plan(self, selector: Selector) -> Plan:
        objections = self._boot_findings(selector.kernel)
        if not self.old_kernel and selector.is_done() and all(package.settled for package in selector.members):
            self.result["can_roll_back"] = True
            self._report(objections)
            return self._bare_plan(selector)
        self._report(objections, self._node_findings(selector.wanted, selector.kernel, selector.installed))
        plan = self._recall(selector)
        if plan:
            self.result["changes"] = plan.transaction.changes()
        else:
            with_kernel = self._kernel_packages(selector)
            selector, offers = (selector, []) if selector.is_done() else self._resolve(selector)
            is_done = selector.is_done() and not with_kernel
            plan = self._bare_plan(selector) if is_done else self._solve(selector, offers, with_kernel)
        return self._finish(plan)

    def _kernel_packages(self, selector: Selector) -> list[Package]:
        if not self.old_kernel:
            return []
        return kernel_plan.packages(self.manager, self.old_kernel, selector.kernel, selector.installed, selector.names)

    def _node_findings(self, wanted: Driver, kernel: str, installed: Sequence[Package]) -> Iterator[Finding]:
        known = self.sources[wanted.source]
        yield from hardware.support_findings(wanted, hardware.gpu_ids())
        yield from preflight.build_findings(self.commands, wanted, self.old_kernel or kernel, known)
        yield from preflight.unfinished_work(installed, known)

    def _plan_way_back(self) -> Plan:
        """No repository is asked: the copies are all that is needed, in both directions."""
        installed = self.manager.installed()
        plan = generation.way_back(self.manager.name, installed, boot.next_kernel(self.commands))
        self.sources = names.sources(self.manager.name, plan.names)
        self._note_installed(installed)
        kept = generation.kept()
        if kept and kept.plan.old_kernel and (plan.old_kernel or plan.kernel == boot.running_kernel()):
            self._note_kernel(plan.kernel, f"{self.system.name}/kernel/{generation.PREVIOUS}")
        if plan.old_kernel:
            headers = trial.spare_headers(self.manager, plan, plan.old_kernel, sorted(plan.transaction.incoming))
            plan = replace(
                plan, transaction=replace(plan.transaction, outgoing=plan.transaction.outgoing.union(headers))
            )
        driver, transaction = plan.driver, plan.transaction
        self.result.update(
            resolution_key=self._resolution_key(driver), version=driver.version, changes=transaction.changes()
        )
        self._report(self._boot_findings(plan.kernel))
        if not transaction.packages:
            return self._finish(plan)
        if bad := copies.spoiled(self.manager, transaction.incoming, plan.checksums):
            message = f"Package files in {copies.FOLDER} are missing or have changed: {listing(p.name for p in bad)}."
            raise Refusal("copies_missing", message, f"Put them back, or run an update to {driver.version}.")
        held = preflight.foreign_holds(self.manager, transaction, self.sources[driver.source])
        at_least = copies.size(self.manager, transaction.incoming)
        self._report(
            self._node_findings(driver, plan.kernel, installed),
            preflight.hold_findings(held, driver),
            preflight.space_findings(preflight.space_needed(at_least, driver, plan.kernel)),
        )
        files = [copies.path_of(self.manager, package) for package in sorted(transaction.incoming)]
        if strays := labels(self.manager.preview(files, transaction.removed).packages) - labels(transaction.packages):
            message = f"Going back to driver {driver.version} would now also change {listing(strays)}."
            raise Refusal("previous_outdated", message, "Remove them, or replace them with versions that accept it.")
        if not self.request.check_mode:  # a lost copy of an installed package may be made again
            plan = replace(plan, checksums=self._copy(transaction, {}))
        return self._finish(plan)

    def _bare_plan(self, selector: Selector) -> Plan:
        plan = Plan(selector.wanted, selector.current, selector.kernel, self.request.names, frozenset(selector.members))
        return replace(plan, old_kernel=self.old_kernel)

    def _resolve(self, selector: Selector) -> tuple[Selector, list[Package]]:
        trouble = self.manager.refresh()
        offers = self.manager.offers(candidate_names(selector.names).search, selector.kernel)
        offers = origins.ranked(offers, selector.installed, selector.members)
        if trouble:
            self.findings.append(
                Finding(
                    "repository_unreachable",
                    # Whatever a branch resolves to now would be fixed for the whole rollout.
                    "fail" if is_branch(selector.wanted.version) else "warn",
                    f"Not every repository could be read: {trouble}",
                    "Repair or disable that repository, or ask for a full version.",
                )
            )
            self._report()
        selector = selector.resolved(offers)
        self.result["version"] = selector.wanted.version
        if selector.passed_over:
            message = f"The site's package settings leave out newer versions: {why_left_out(selector.passed_over)}."
            self.findings.append(Finding("versions_left_out", "warn", message, "None, if that is meant."))
        return selector, offers

    def _solve(self, selector: Selector, offers: list[Package], with_kernel: list[Package]) -> Plan:
        selection = Selection([], [], []) if selector.is_done() else selector.select(offers)
        solved = self.manager.solve(replace(selection, install=[*selection.install, *with_kernel]))
        self.result["changes"] = solved.changes()
        involved = {package.name for package in solved.packages}
        # Of one build in several repositories, the copy that the site prefers.
        builds = self.manager.offers(involved.__contains__, selector.kernel)
        builds.sort(key=lambda p: (not p.left_out, p.priority))
        offered = {package: package for package in builds}
        allowed = {package for package in offers if not package.left_out}
        unwanted = solved.incoming - allowed
        if barred := [package for package in offers if package in unwanted and in_family(package, selector.names)]:
            raise excluded(selector.wanted.version, barred)
        # A module for a kernel that is not installed is not listed. The kernel that it brings is refused below.
        transaction = replace(solved, incoming=frozenset(offered.get(package, package) for package in solved.incoming))
        current, keeps_module_package = selector.current, not installed_driver(transaction.packages, self.sources)
        if current and current.flavour != selector.wanted.flavour and keeps_module_package:
            raise survey.unclear_flavour(current, "Rebuild the module, or remove it if no package owns it.")
        held = preflight.foreign_holds(self.manager, transaction, selector.names)
        brought = labels(self.manager.solve(Selection(with_kernel, [], [])).incoming) if with_kernel else set()
        apart = frozenset(p for p in transaction.incoming if p.label in brought and not in_family(p, selector.names))
        asked_for = {package for package in apart if kernels.is_of(package, selector.kernel)}
        unasked = replace(transaction, incoming=transaction.incoming - asked_for)
        self._report(
            preflight.transaction_findings(unasked, held, selector.wanted, self.sources),
            preflight.space_findings(self._space_needed(selector, transaction, offered)),
        )
        plan = replace(self._bare_plan(selector), transaction=transaction, kernel_packages=apart)
        plan = replace(plan, stream=self._stream(selector))
        if self.request.check_mode:
            gone = set(copies.lacking(self.manager, transaction.outgoing)).difference(offered)
            obtainable = transaction.packages - (set() if self.manager.can_recover else gone)
            return replace(plan, checksums=dict.fromkeys(obtainable, "not-fetched"))
        plan = replace(plan, checksums=self._copy(transaction, offered))
        self._require_module(selector, transaction)
        if plan.can_roll_back:
            record = {"given": self._given(selector), "unpacked_bytes": transaction.unpacked_bytes}
            storage.save(_LAST_PLAN, _LAST_PLAN_FORMAT, {**record, "plan": plan.to_dict()})
        return plan

    def _space_needed(
        self, selector: Selector, transaction: Transaction, offered: dict[Package, Package]
    ) -> list[tuple[Path, int]]:
        lacking = copies.lacking(self.manager, transaction.packages)
        sizes = [offered[p].download_bytes if p in offered else p.installed_bytes for p in lacking]
        passing_through = (self.commands.scratch, max(sizes, default=0))
        install = preflight.space_needed(transaction.unpacked_bytes, selector.wanted, selector.kernel)
        return [(copies.FOLDER, sum(sizes)), passing_through, *install]

    def _stream(self, selector: Selector) -> str | None:
        if not self.manager.stream():
            return None
        streams = fill(selector.names.streams.get(selector.wanted.kind, ()), selector.wanted.version, selector.kernel)
        offered = self.manager.offered_streams()
        return next((stream for stream in streams if stream in offered), None)

    def _copy(self, transaction: Transaction, offered: dict[Package, Package]) -> dict[Package, str]:
        copies.discard_damaged(self.manager, transaction.packages)
        lacking = copies.lacking(self.manager, transaction.packages)
        self.commands.changed |= bool(lacking)
        downloads = [offered[package] for package in lacking if package in offered]
        trouble = copies.fetch(self.manager, downloads, transaction.outgoing.intersection(lacking))
        if missing := copies.lacking(self.manager, transaction.incoming):
            raise Refusal(
                "download_failed",
                f"Could not fetch {listing(missing)}: {trouble}",
                "Check the mirror and its signing key, then run again.",
            )
        present = transaction.packages.difference(copies.lacking(self.manager, transaction.outgoing))
        return {package: copies.checksum(copies.path_of(self.manager, package)) for package in present}

    def _require_module(self, selector: Selector, transaction: Transaction) -> None:
        wanted = selector.wanted
        module_names = fill(selector.names.modules[wanted.kind], wanted.version, selector.kernel)
        if labels(transaction.incoming).isdisjoint(module_names):
            return
        carriers = (p for p in transaction.incoming if p.name in module_names or _MODULE_PACKAGE.search(p.name))
        if not any(_MODULE_CONTENT.search(self.manager.contents(copies.path_of(self.manager, p))) for p in carriers):
            raise Refusal(
                "packages_empty",
                f"The {wanted.flavour} packages of driver {wanted.version} hold no kernel module, nor its source.",
                "Choose the other flavour, or another version.",
            )

    def _finish(self, plan: Plan) -> Plan:
        if old := plan.old_kernel:
            plan = replace(plan, loaded_modules=tuple(extra_modules.loaded(old)))
            self._report(kernel_plan.findings(self.manager, plan, old, self.manager.installed()))
        self.result["can_roll_back"] = plan.can_roll_back
        if not plan.can_roll_back:
            lost = (self.manager.file_name(p) for p in plan.transaction.outgoing.difference(plan.checksums))
            severity: Severity = "warn" if self.request.allow_no_rollback else "fail"
            message = f"A rollback would need {listing(lost)}, which no repository has any more."
            action = f"Put the files into {copies.FOLDER}, or allow an update with no rollback."
            self._report([Finding("no_way_back", severity, message, action)])
        self._report(nvml_link.findings(self.manager, plan))
        return plan

    def _given(self, selector: Selector) -> str:
        """Everything that a plan follows from, except for the repositories."""
        packages = sorted(map(str, selector.installed))
        holds = sorted(self.manager.holds(selector.installed))
        node = [selector.kernel, selector.fabric, self.request.names, packages, holds]
        node += [self.old_kernel] if self.old_kernel else []
        return fingerprint([asdict(selector.wanted), *node, *self.manager.restrictions()])

    def _recall(self, selector: Selector) -> Plan | None:
        """A node may wait for days. Its plan stays good, even if the repository drops the version meanwhile."""
        last = storage.load(_LAST_PLAN, _LAST_PLAN_FORMAT)
        if not last:
            return None
        plan = Plan.from_dict(last["plan"])
        spoiled = copies.spoiled(self.manager, plan.checksums, plan.checksums)
        if not self.request.check_mode:
            for file in spoiled:
                file.unlink(missing_ok=True)
        if spoiled or last["given"] != self._given(selector):
            return None
        self._report(preflight.space_findings(preflight.space_needed(last["unpacked_bytes"], plan.driver, plan.kernel)))
        return plan
