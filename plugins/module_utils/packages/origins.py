"""Whose a package is, by the repository that lists it, and whether the site allows it. Nothing here runs a command."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterable, Mapping, Sequence

from .model import Package, listing, version_order
from .names import Names, is_one_of

_USUAL_PRIORITY = 500
_DOWNGRADING_PRIORITY = 1000


def source_of(package: Package, sources: Mapping[str, Names]) -> str | None:
    """What the site has said comes first. The spelling of a version says nothing: publishers copy each other's."""
    text = f"{package.name} {package.version} {package.maintainer}"
    for source, names in sources.items():
        if is_one_of(package, names.site_names) or (names.signature and re.search(names.signature, text)):
            return source
    return next((source for source, names in sources.items() if _publishes(names, package)), None)


def _publishes(names: Names, package: Package) -> bool:
    if not re.search(names.marker, package.name):
        return False
    if package.origins:
        return any(re.search(names.origin, origin) for origin in package.origins)
    return bool(re.search(names.maintainer, package.maintainer))


def publisher_of(package: Package, sources: Mapping[str, Names]) -> str:
    """Empty if it is not known."""
    source = source_of(package, sources)
    return publisher_behind(source) if source else listing(package.origins)


def publisher_behind(source: str) -> str:
    """Ubuntu's two sources have one publisher, and share their companions."""
    return source.split("-")[0]


def inferred(package: Package, offers: Iterable[Package], sources: Mapping[str, Names]) -> Package:
    """A build that has left the mirrors has the origin of its fellow builds, if those have one publisher."""
    fellows = [offer for offer in offers if (offer.name, offer.maintainer) == (package.name, package.maintainer)]
    if package.origins or len({publisher_of(fellow, sources) for fellow in fellows}) != 1:
        return package
    return replace(package, origins=tuple(sorted({origin for fellow in fellows for origin in fellow.origins})))


def ranked(offers: Sequence[Package], installed: Sequence[Package], members: Sequence[Package]) -> list[Package]:
    """Mark the offers that the package manager would not take unasked.

    A repository of low priority, such as -proposed or backports, counts only if part of the node's driver is from it.
    """
    in_use = {(offer.priority, offer.origins) for offer in offers if offer in members and offer.priority > 0}
    present = {package.label: package for package in installed}
    best: dict[str, Package] = {}
    for build in (*offers, *installed):
        have = present.get(build.label, build)
        reachable = build.priority >= _DOWNGRADING_PRIORITY or _order(build) >= _order(have)
        if reachable and not build.left_out and build.priority >= best.get(build.label, build).priority:
            best[build.label] = build

    def reason(offer: Package) -> str:
        rival = best.get(offer.label, offer)
        if offer == present.get(offer.label):
            return ""
        if offer.left_out:
            return offer.left_out
        if offer.priority < _USUAL_PRIORITY and (offer.priority, offer.origins) not in in_use:
            return f"has priority {offer.priority}"
        if offer.priority < rival.priority:
            return f"has a lower priority than {rival.version} from {listing(rival.origins) or 'the node'}"
        return ""

    return [replace(offer, left_out=reason(offer)) for offer in offers]


def _order(package: Package) -> tuple[int, list[tuple[int, int, str]]]:
    epoch, rest = package.version.split(":", 1) if ":" in package.version else ("0", package.version)
    return int(epoch), version_order(rest)
