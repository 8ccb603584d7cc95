"""What a test can do to the packages of the lab node that it runs on."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from . import deb_catalog, debs, kernels, rpm_catalog, rpms
from .dkms import SWITCHES
from .standin import FIRST_RELEASE, KERNEL, RELEASES, REPOSITORY, StandIn, branch_of

_SOURCE = REPOSITORY.with_name("source")
_DEB_CATALOGS = {"nvidia": deb_catalog.nvidia, "ubuntu-server": deb_catalog.ubuntu_server}
_EL_MAJORS = {"el8": 8, "el9": 9, "el10": 10}
SOURCES = (*_DEB_CATALOGS, *_EL_MAJORS)


def provision() -> None:
    debs.add(deb_catalog.system())
    debs.apt_get("install", *(package.name for package in deb_catalog.system()))
    become("nvidia", FIRST_RELEASE, "open", precompiled=False)


def become(source: str, release: str, flavour: str, precompiled: bool) -> None:
    _purge_driver_debs()
    shutil.rmtree(REPOSITORY)
    _SOURCE.write_text(source)
    if source in _DEB_CATALOGS:
        packages = [package for offered in RELEASES for package in _DEB_CATALOGS[source](offered)]
        debs.add(packages, release=debs.NVIDIA if source == "nvidia" else debs.UBUNTU)
    else:
        _publish_rpms(_EL_MAJORS[source])
    install(release, flavour, precompiled)


def install(release: str, flavour: str, precompiled: bool) -> None:
    source, branch = _SOURCE.read_text(), branch_of(release)
    if source in _EL_MAJORS:
        if _EL_MAJORS[source] < 10:
            stream = f"{branch}" if precompiled else f"{branch}-{'open' if flavour == 'open' else 'dkms'}"
            rpms.dnf("module", "reset", "nvidia-driver")
            rpms.dnf("module", "enable", f"nvidia-driver:{stream}")
        module = rpm_catalog.precompiled_name(release) if precompiled else rpm_catalog.MODULE_PACKAGES[flavour]
        rpms.dnf("install", "--allowerasing", f"{module}-3:{release}", f"nvidia-driver-cuda-3:{release}")
        return
    suffix = "-open" if flavour == "open" else ""
    if source == "nvidia":
        names = [("nvidia-open" if suffix else "cuda-drivers") + (f"-{branch}" if branch < 590 else "")]
    else:
        tag = f"{branch}-server{suffix}"
        module = f"linux-modules-nvidia-{tag}-{KERNEL}" if precompiled else f"nvidia-headless-{tag}"
        names = [module, f"nvidia-headless-no-dkms-{tag}", f"nvidia-utils-{branch}-server"]
    _purge_driver_debs()
    debs.apt_get("install", *_with_dependencies(names, _DEB_CATALOGS[source](release)))


def add_fabric_manager() -> None:
    source = _SOURCE.read_text()
    release = subprocess.check_output(["modinfo", "-F", "version", "nvidia"], text=True).strip()
    catalog = _DEB_CATALOGS.get(source, rpm_catalog.nvidia)(release)
    companions = [package for package in catalog if "fabric" in package.name or "nscq" in package.name]
    if source in _DEB_CATALOGS:
        debs.apt_get("install", *(f"{package.name}={package.version}" for package in companions))
    else:
        rpms.dnf("install", *(f"{package.name}-{package.version}" for package in companions))
    subprocess.run(["systemctl", "--quiet", "enable", "nvidia-fabricmanager"], check=True)


def add_kernels() -> None:
    kernels.set_up(on_el=_SOURCE.read_text() in _EL_MAJORS)


def drop(release: str) -> None:
    for file in REPOSITORY.glob(f"*{release}*"):
        file.unlink()
    (debs if _SOURCE.read_text() in _DEB_CATALOGS else rpms).publish()


def remove_repository() -> None:
    shutil.rmtree(REPOSITORY)


def switch(fault: str, release: str, on: bool) -> None:
    SWITCHES.mkdir(exist_ok=True)
    flag = SWITCHES / f"{fault}-{release}"
    if on:
        flag.touch()
    else:
        flag.unlink(missing_ok=True)


def _publish_rpms(major: int) -> None:
    rpms.pose_as_el(major)
    rpms.add(rpm_catalog.system())
    streams: dict[str, list[StandIn]] = {}
    for release in RELEASES:
        for stream, packages in rpm_catalog.streams(release).items():
            streams.setdefault(stream, []).extend(packages)
        rpms.add(rpm_catalog.nvidia(release))
    if major < 10:
        rpms.add_streams(streams)
    rpms.publish()


def _purge_driver_debs() -> None:
    status = Path("/var/lib/dpkg/status").read_text().splitlines()
    names = [line.split()[1] for line in status if line.startswith("Package: ")]
    driver = [name for name in names if "nvidia" in name or name.startswith("cuda-drivers")]
    if driver:
        debs.apt_get("purge", *driver)


def _with_dependencies(names: list[str], catalog: list[StandIn]) -> list[str]:
    """apt takes the newest version of any dependency that is not named."""
    by_name = {package.name: package for package in catalog}
    needed = list(names)
    for name in needed:
        dependencies = {dependency.split()[0] for dependency in by_name[name].depends}
        needed += sorted(dependencies.intersection(by_name).difference(needed))
    return [f"{name}={by_name[name].version}" for name in needed]
