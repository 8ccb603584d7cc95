"""Kernel releases, as `uname -r` prints them, and the packages of each. Nothing here runs a command."""

from __future__ import annotations

import re
from typing import Iterable, Sequence

from .driver import fill, in_family
from .model import Package, Refusal, listing, version_order
from .names import Names

LATEST = "latest"
_RELEASE = re.compile(r"[0-9]{1,2}\.[0-9]+[A-Za-z0-9._+~]*-[A-Za-z0-9._+~-]*[A-Za-z0-9]")
_ON_EL = re.compile(r"(?P<build>.*)\.(?P<flavour>(?:x86_64|aarch64|ppc64le)(?:\+\w+)?)")
_ON_DEBIAN = re.compile(r"(?P<build>.*?)(?:-(?P<flavour>[a-z].*))?")
_DEB_IMAGE = re.compile(r"linux-image-(?:unsigned-)?(\d.*?)(?:-unsigned)?")
_RPM_IMAGE = re.compile(r"kernel(?:-uek|-(64k|rt|debug))?(?:-core)?")
_ESSENTIAL = re.compile(r"linux-(image|headers|modules(-extra)?)-(unsigned-)?\d.*(?<!-dbg)(?<!-dbgsym)")


def parse_kernel(value: object) -> str:
    text = str(value).strip()
    if text.lower() == LATEST:
        return LATEST
    if not _RELEASE.fullmatch(text):
        raise ValueError(f'{value!r} is not `latest`, or a kernel as `uname -r` prints it, like "6.8.0-60-generic".')
    return text


def _parts(release: str) -> tuple[str, str]:
    """6.8.0-60 and generic; 5.14.0-503.el9 and aarch64+64k."""
    match = _ON_EL.fullmatch(release) or _ON_DEBIAN.fullmatch(release)
    return (match["build"], match["flavour"] or "") if match else (release, "")


def line_of(release: str) -> str:
    """The kernels that follow each other: 6.8-generic. Ubuntu offers several series under one flavour's name."""
    build, flavour = _parts(release)
    return f"{'.'.join(re.split(r'[.+-]', build)[:2])}{'uek' * ('uek' in build)}-{flavour}"


def release_of(package: Package) -> str | None:
    """The kernel whose image the package has."""
    if package.is_installed_beside:
        image = _RPM_IMAGE.fullmatch(package.name)
        return f"{package.version}.{package.arch}{f'+{image[1]}' if image[1] else ''}" if image else None
    image = _DEB_IMAGE.fullmatch(package.name)
    return image[1] if image and not image[1].endswith(("-dbg", "-dbgsym")) else None


def is_of(package: Package, release: str) -> bool:
    """Whether it is for that kernel's build alone."""
    build = _parts(release)[0]
    if package.is_installed_beside:
        return package.version == build
    return any(_names(package, word) for word in (build, _short(release)))


def is_headers(package: Package, release: str) -> bool:
    is_devel = package.is_installed_beside and package.name.endswith("-devel") and is_of(package, release)
    return is_devel or package.name == f"linux-headers-{release}"


def is_image(name: str) -> bool:
    return bool(_DEB_IMAGE.fullmatch(name) or _RPM_IMAGE.fullmatch(name))


def newest(running: str, installed: Sequence[Package], offers: Sequence[Package]) -> str:
    """Debian publishes a kernel's unsigned image before the signed one."""
    unsigned = any("unsigned" in package.name for package in installed if release_of(package) == running)
    releases = {release_of(p) for p in (*installed, *offers) if not p.left_out and ("unsigned" in p.name) == unsigned}
    in_line = [release for release in releases if release and line_of(release) == line_of(running)]
    return max([running, *in_line], key=version_order)


def counterpart(package: Package, old: str, new: str) -> Package | None:
    """What does for `new` the job that the package does for `old`. Its version is known only if that names it."""
    if package.is_installed_beside:
        return Package(package.name, package.arch, _parts(new)[0]) if is_of(package, old) else None
    for before, after in ((old, new), (_short(old), _short(new))):
        if _names(package, before):
            return Package(package.name.replace(before, after), package.arch, "")
    return None


def counterparts(installed: Iterable[Package], old: str, new: str, names: Names) -> list[Package]:
    """The driver's own packages are chosen with the driver."""
    others = (p for p in installed if not in_family(p, names))
    return sorted(filter(None, (counterpart(package, old, new) for package in others)))


def select(
    wanted: Iterable[Package], new: str, installed: Sequence[Package], offers: Sequence[Package]
) -> list[Package]:
    """The builds to install. One that is not offered is done without, unless it is a part of the kernel itself."""
    chosen, lacking = [], []
    for package in wanted:
        if any(have.label == package.label for have in installed):
            continue
        builds = [offer for offer in offers if offer.label == package.label]
        if builds:
            chosen.append(max(builds, key=lambda build: (not build.left_out, version_order(build.version))))
        elif package.is_installed_beside or _ESSENTIAL.fullmatch(package.name):
            lacking.append(package.label)
    if lacking or new not in map(release_of, (*installed, *chosen)):
        alike = {release for release in map(release_of, offers) if release and _parts(release)[1] == _parts(new)[1]}
        raise Refusal(
            "kernel_unavailable",
            f"No repository has {listing(lacking) or 'the image'} of kernel {new}. "
            f"The newest that are offered: {', '.join(sorted(alike, key=version_order)[-4:]) or 'none'}.",
            "Choose one of those, or add a repository that has this one.",
        )
    if barred := [f"{package} {package.left_out}" for package in chosen if package.left_out]:
        raise Refusal(
            "kernel_excluded",
            f"The site's package settings leave out kernel {new}: {listing(barred)}.",
            "Choose another kernel, or change apt's pins, or dnf's excludes, to allow this one.",
        )
    return chosen


def _short(release: str) -> str:
    return fill(["{kernel_short}"], "0", release)[0]


def _names(package: Package, word: str) -> bool:
    return bool(re.search(rf"-{re.escape(word)}(-|$)", package.name))
