"""state=prepared: decide the transaction, look for reasons against it, and copy its packages both ways."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable

from .. import storage
from ..findings import Finding, Severity, passed
from ..versions import is_branch, parse_target, satisfies
from . import boot, copies, hardware, names, preflight, verify
from .driver import Driver, candidate_names, fill, installed_driver
from .model import Package, Refusal, Transaction, labels, listing
from .plan import Plan, fingerprint
from .selection import Selector
from .system import System

_LAST_PLAN = copies.FOLDER / "prepared.json"
_LAST_PLAN_FORMAT = 1
_MODULE_PACKAGE = re.compile(r"dkms|kernel|kmod|modules|objects")
_MODULE_CONTENT = re.compile(r"(/dkms\.conf|/nvidia[^/\n]*\.(ko|o)(\.\w+)?)$", re.MULTILINE)


@dataclass(frozen=True)
class Request:
    target: str
    resolved: dict[str, object] = field(default_factory=dict)
    source: str | None = None
    flavour: str | None = None
    modules: str | None = None
    names: dict[str, Any] = field(default_factory=dict)
    allow_kernel_change: bool = False
    allow_no_rollback: bool = False
    check_mode: bool = False


class _Refused(Exception):
    """The findings so far say why."""


class Preparation:
    """Fills in `result` and `findings` as it goes, so that a refusal still reports what was learnt before it."""

    def __init__(self, system: System, request: Request, result: dict[str, Any], findings: list[Finding]) -> None:
        self.system, self.request, self.result, self.findings = system, request, result, findings
        self.manager, self.commands = system.manager, system.manager.commands
        self.sources = names.sources(self.manager.name, request.names)

    def run(self) -> None:
        try:
            plan = self._plan(self._survey())
        except _Refused:
            return
        self.result["plan"] = plan.to_dict()

    def _report(self, *groups: Iterable[Finding]) -> None:
        self.findings.extend(finding for group in groups for finding in group)
        if not passed(self.findings):
            raise _Refused

    def _survey(self) -> Selector:
        self.manager.wait_until_free()
        installed = self.manager.installed()
        current = installed_driver(installed, self.sources)
        self.result["installed_version"] = current.version if current else None
        wanted = self._wanted(current)
        key = f"{self.system.name}/{wanted.source}/{wanted.flavour}/{self.request.target}"
        version = parse_target(self.request.resolved.get(key, self.request.target))
        if key in self.request.resolved and (is_branch(version) or not satisfies(version, self.request.target)):
            raise ValueError(f"resolved: {version} for {key} is not a full version of {self.request.target}.")
        self.result.update(resolution_key=key, version=None if is_branch(version) else version)
        kernel = boot.next_kernel(self.commands)
        return Selector(self.sources, installed, current, replace(wanted, version=version), kernel, hardware.fabric())

    def _wanted(self, current: Driver | None) -> Driver:
        request = self.request
        if not current and (stray := verify.modules_on_disk(self.commands, ["nvidia"], boot.running_kernel())):
            raise Refusal(
                "driver_not_packaged",
                f"Driver {stray[0].version} ({stray[0].path}) does not come from a package with a known name.",
                "For the .run installer or an image, give the site's own install tasks. Otherwise override the names.",
            )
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
        self.manager.holds(())  # refuses if there is no way to hold
        objections = list(preflight.kernel_findings(selector.kernel, self.request.allow_kernel_change))
        if selector.is_done() and all(package.settled for package in selector.members):
            self.result["can_roll_back"] = True
            self._report(objections)
            return self._bare_plan(selector)
        self._report(
            objections,
            hardware.support_findings(selector.wanted, hardware.gpu_ids()),
            preflight.build_findings(self.commands, selector.wanted, selector.kernel),
            preflight.unfinished_work(selector.installed, selector.names),
        )
        plan = self._recall(selector)
        if plan:
            self.result["changes"] = plan.transaction.changes()
        else:
            selector, offers = self._resolve(selector)
            plan = self._bare_plan(selector) if selector.is_done() else self._solve(selector, offers)
        return self._finish(plan)

    def _bare_plan(self, selector: Selector) -> Plan:
        return Plan(selector.wanted, selector.current, selector.kernel, self.request.names, frozenset(selector.members))

    def _resolve(self, selector: Selector) -> tuple[Selector, list[Package]]:
        trouble = self.manager.refresh()
        offers = self.manager.offers(candidate_names(selector.names).search)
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
        return selector, offers

    def _solve(self, selector: Selector, offers: list[Package]) -> Plan:
        solved = self.manager.solve(selector.select(offers))
        self.result["changes"] = solved.changes()
        involved = {package.name for package in solved.packages}
        offered = {package: package for package in self.manager.offers(involved.__contains__)}
        # A module for a kernel that is not installed is not listed. The kernel that it brings is refused below.
        transaction = replace(solved, incoming=frozenset(offered.get(package, package) for package in solved.incoming))
        held = preflight.foreign_holds(self.manager, transaction, selector.names)
        self._report(
            preflight.transaction_findings(transaction, held, selector.wanted, self.sources),
            preflight.space_findings(self._space_needed(selector, transaction, offered)),
        )
        plan = replace(self._bare_plan(selector), transaction=transaction, stream=self._stream(selector))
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
        self.result["can_roll_back"] = plan.can_roll_back
        if not plan.can_roll_back:
            lost = (self.manager.file_name(p) for p in plan.transaction.outgoing.difference(plan.checksums))
            severity: Severity = "warn" if self.request.allow_no_rollback else "fail"
            message = f"A rollback would need {listing(lost)}, which no repository has any more."
            action = f"Put the files into {copies.FOLDER}, or allow an update with no rollback."
            self._report([Finding("no_way_back", severity, message, action)])
        return plan

    def _given(self, selector: Selector) -> str:
        """Everything that a plan follows from, except for the repositories."""
        packages = sorted(map(str, selector.installed))
        holds = sorted(self.manager.holds(selector.installed))
        return fingerprint(
            [asdict(selector.wanted), selector.kernel, selector.fabric, self.request.names, packages, holds]
        )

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
