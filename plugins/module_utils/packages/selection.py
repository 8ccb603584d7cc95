"""Choose the exact packages of the wanted driver from what is offered. Nothing here runs a command."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Iterable, Mapping, Sequence

from ..versions import branch_of, satisfies
from .driver import (
    Driver,
    belongs_to,
    companion_role,
    fill,
    members,
    stem,
    version_words,
)
from .model import Package, Refusal, labels, listing, version_order
from .names import Names, is_one_of
from .origins import publisher_behind, publisher_of, source_of

_KERNEL_BUILD = r"(?<=-)\d{1,2}\.\d+\.\d+-\d+(\.\d+)*"


@dataclass(frozen=True)
class Selection:
    install: list[Package]
    remove: list[Package]
    pins: list[Package]  # the version to take of anything else that these turn out to need


@dataclass(frozen=True)
class Selector:
    sources: Mapping[str, Names]
    installed: Sequence[Package]
    current: Driver | None
    wanted: Driver  # its version may be only a branch until it is resolved
    kernel: str
    fabric: str | None  # "nvswitch" or "nvlink5"
    passed_over: Sequence[Package] = ()  # of each newer version, a package that the site's settings leave out

    @property
    def names(self) -> Names:
        return self.sources[self.wanted.source]

    @property
    def members(self) -> list[Package]:
        return members(self.installed, self.names, self.current.version if self.current else None)

    def is_done(self) -> bool:
        """Whether the node has the whole driver already, which takes no repository to tell."""
        present = [package for package in self.members if not self._is_leftover(package)]
        modules = fill(self.names.modules.get(self.wanted.kind, ()), self.wanted.version, self.kernel)
        return (
            self.current == self.wanted
            and not labels(present).isdisjoint(modules)
            and all(belongs_to(p, self.wanted.version) or self._has_own_version(p) for p in present)
            and self._companion_roles() <= {companion_role(package, self.names) for package in present}
            and not self._missing_extras()
        )

    def resolved(self, offers: Sequence[Package]) -> Selector:
        """Take the newest version that has a module for this node. A branch never leads to a downgrade."""
        templates = self.names.modules.get(self.wanted.kind, ())
        versions = {
            package.release
            for package in self._from(self.wanted.source, [*offers, *self.installed])
            if package.release
            and belongs_to(package, package.release)
            and package.name in fill(templates, package.release, self.kernel)
        }
        matching = [version for version in versions if satisfies(version, self.wanted.version)]
        if not matching:
            newest = sorted(versions, key=version_order)[-8:]
            others = {
                origin
                for package in self._from(None, offers)
                if is_one_of(package, templates) and satisfies(package.release, self.wanted.version)
                for origin in package.origins
            }
            hint = f" It is offered by {listing(others)}: to take that, set the source's `origin` in the package names."
            raise Refusal(
                "version_unavailable",
                f"The source '{self.wanted.source}' has no {self.wanted.flavour} {self.wanted.modules} module of "
                f"driver {self.wanted.version} for kernel {self.kernel}. It has: {', '.join(newest) or 'none'}.",
                "Choose one of those versions, or add a repository that has this one." + (hint if others else ""),
            )
        passed_over: list[Package] = []
        for version in sorted(self._without_downgrades(matching), key=version_order, reverse=True):
            selector = replace(self, wanted=replace(self.wanted, version=version), passed_over=tuple(passed_over))
            if not (barred := selector._barred(offers)):
                return selector
            passed_over += barred[:1]
        raise excluded(self.wanted.version, passed_over)

    def select(self, offers: Sequence[Package]) -> Selection:
        known = [*self.installed, *offers]
        fitting = [package for package in known if belongs_to(package, self.wanted.version)]
        own = self._from(self.wanted.source, fitting)
        chosen = [self._first("the kernel module", self.names.modules[self.wanted.kind], own)]
        for module, needed in self.names.beside.items():
            if is_one_of(chosen[0], [module]):
                chosen.append(self._first("the module's build", needed, own))
        chosen += [self._first(tool, templates, own) for tool, templates in self.names.tools.items()]
        for role in sorted(self._companion_roles()):
            candidates = [package for package in known if self._has_own_version(package)] + fitting
            chosen.append(self._companion(role, candidates))
        chosen += [self._first(name, [name], offers) for name in self._missing_extras()]
        successors = {package: self._successor(package, fitting) for package in self.members}
        chosen += filter(None, successors.values())
        install = {package.label: package for package in reversed(chosen)}
        pins = {package.label: package for package in sorted(fitting, key=self._merit) if not package.left_out}
        remove = [
            package
            for package, successor in successors.items()
            if package.label not in install and (successor or not re.search(self.names.loose, package.name))
        ]
        return Selection(sorted(install.values()), remove, sorted({**pins, **install}.values()))

    def _without_downgrades(self, versions: list[str]) -> list[str]:
        """Another flavour or source may lag behind the one that the node has."""
        current, wanted = self.current, self.wanted
        if not (current and satisfies(current.version, wanted.version)):
            return versions
        newest = max(versions, key=version_order)
        if version_order(newest) < version_order(current.version):
            raise Refusal(
                "version_unavailable",
                f"The node has driver {current.version}, and the source '{wanted.source}' has the {wanted.flavour} "
                f"{wanted.modules} module of branch {wanted.version} only up to {newest}.",
                f"To go down to {newest}, ask for that full version.",
            )
        return [version for version in versions if version_order(version) >= version_order(current.version)]

    def _barred(self, offers: Sequence[Package]) -> list[Package]:
        """The packages that this version needs, and that the site's settings leave out."""
        try:
            needed = [] if self.is_done() else self.select(offers).install
        except Refusal:  # the version is not whole. That is told, unless its module is left out anyway
            fitting = [package for package in (*self.installed, *offers) if belongs_to(package, self.wanted.version)]
            own = self._from(self.wanted.source, fitting)
            modules = [package for package in own if is_one_of(package, self.names.modules[self.wanted.kind])]
            needed = modules if all(package.left_out for package in modules) else []
        return [package for package in needed if package.left_out]

    def _is_leftover(self, package: Package) -> bool:
        """Of no effect on the driver that runs: another version's firmware, another kernel's module, an empty name."""
        if belongs_to(package, self.wanted.version):
            return False
        if re.search(self.names.precompiled, package.name) and (build := re.search(_KERNEL_BUILD, package.name)):
            return not re.match(rf"{re.escape(build[0])}(?!\d)", self.kernel)
        transitional = bool(package.release and not belongs_to(package, package.release))
        return transitional or bool(re.search(self.names.firmware, package.name))

    def _companion(self, role: str, candidates: Sequence[Package]) -> Package:
        """It keeps its publisher, unless that is the one whose driver the node is leaving."""
        had = {publisher_of(p, self.sources) for p in self.installed if companion_role(p, self.names) == role} - {""}
        if self.current and self.current.source != self.wanted.source:
            had.discard(publisher_behind(self.current.source))
        templates = self.names.companions[role]
        if had:
            theirs = [p for p in candidates if p in self.installed or publisher_of(p, self.sources) in had]
            return self._first(f"{role} from {listing(had)}", templates, theirs)
        return self._first(role, templates, candidates, self.names.companion_source)

    def _companion_roles(self) -> set[str]:
        installed = filter(None, (companion_role(package, self.names) for package in self.installed))
        return {*installed, *(["fabric_manager"] if self.fabric else [])}

    def _missing_extras(self) -> set[str]:
        return set(self.names.nvlink5) - labels(self.installed) if self.fabric == "nvlink5" else set()

    def _has_own_version(self, package: Package) -> bool:
        return (
            package.release is None
            and branch_of(self.wanted.version) >= self.names.fabric_manager_own_version_from
            and companion_role(package, self.names) == "fabric_manager"
        )

    def _from(self, source: str | None, packages: Iterable[Package]) -> list[Package]:
        """The installed driver's packages are of its source, also where only the site's setting says so."""
        assumed = set(self.installed) if self.current and self.current.source == source else set()
        return [
            package
            for package in packages
            if (source_of(package, self.sources) or (source if package in assumed else None)) == source
        ]

    def _merit(self, package: Package, source: str = "") -> tuple[object, ...]:
        """Between builds of one package."""
        same_publisher = publisher_of(package, self.sources) == publisher_behind(source or self.wanted.source)
        tied = package.release is not None
        present = tied and package in self.installed
        return not package.left_out, same_publisher, tied, present, version_order(package.version)

    def _first(
        self, purpose: str, templates: Sequence[str], candidates: Sequence[Package], source: str = ""
    ) -> Package:
        alternatives = fill(templates, self.wanted.version, self.kernel)
        builds = [package for package in candidates if package.label in alternatives]
        if not builds:
            raise Refusal(
                "package_missing",
                f"Driver {self.wanted.version} needs {purpose}, and no repository has it for that version. "
                f"Looked for: {listing(alternatives)}.",
                "Choose a version that the repository has in full. If the package was renamed, override its name.",
            )
        return max(
            builds, key=lambda p: (self._merit(p, source)[:2], -alternatives.index(p.name), self._merit(p, source))
        )

    def _successor(self, old: Package, fitting: Sequence[Package]) -> Package | None:
        """The package that does the job of `old` in the wanted driver, whatever it is called there."""
        if companion_role(old, self.names) or self._is_other_module(old):
            return None
        if re.search(self.names.firmware, old.name) and self.current and not belongs_to(old, self.current.version):
            return None  # a leftover, perhaps another publisher's
        stems = {stem(old.name)}
        for synonyms in self.names.synonyms.values():
            if stem(old.name) in map(stem, synonyms):
                stems.update(map(stem, synonyms))
        source = source_of(old, self.sources)
        # One of another publisher than the module's keeps it.
        with_the_module = {publisher_of(p, self.sources) for p in self.members if self._is_module(p)}
        if not source and publisher_of(old, self.sources) not in {"", *with_the_module}:
            builds = [p for p in fitting if publisher_of(p, self.sources) == publisher_of(old, self.sources)]
        else:
            follows = not source or (self.current and source == self.current.source)
            builds = self._from(self.wanted.source if follows else source, fitting)
        foreign = old.label.partition(":")[2]
        wants_open = self.wanted.flavour == "open"
        candidates = [
            package
            for package in builds
            if stem(package.name) in stems
            and package.label.partition(":")[2] == foreign
            and (wants_open or "open" not in package.name.split("-"))
        ]
        return max(
            candidates,
            key=lambda package: (
                "open" in package.name.split("-"),
                stem(package.name) == stem(old.name),
                package.name == old.name,
                len(version_words(package.name)) == len(version_words(old.name)),
                -len(package.name),
                self._merit(package),
            ),
            default=None,
        )

    def _is_other_module(self, package: Package) -> bool:
        """The module is chosen by its name alone, except for Ubuntu's modules for the other kernels."""
        if re.search(self.names.precompiled, package.name):
            return self.wanted.modules != "precompiled"
        return self._is_module(package)

    def _is_module(self, package: Package) -> bool:
        return any(is_one_of(package, t) for names in self.sources.values() for t in names.modules.values())


def why_left_out(packages: Iterable[Package]) -> str:
    return listing(f"{package} {package.left_out}" for package in packages)


def excluded(version: str, packages: Iterable[Package]) -> Refusal:
    return Refusal(
        "version_excluded",
        f"The site's package settings leave out driver {version}: {why_left_out(packages)}.",
        "Choose another version, or change apt's pins, or dnf's excludes and priorities, to allow this one.",
    )
