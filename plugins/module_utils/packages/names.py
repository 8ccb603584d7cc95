"""What each source calls its packages. All of it is data that a site can override; docs/packages.md explains it.

In a name, {branch}, {version}, {kernel} and {kernel_short} (without .elN.arch) are filled in.
A list of names is a list of alternatives: the first that is offered is taken.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from dataclasses import dataclass, field
from typing import Any, Iterable, Mapping

from .model import RELEASE, Package

FLAVOURS = ("open", "proprietary")
MODULE_KINDS = ("dkms", "precompiled")
PLACEHOLDERS = ("branch", "version", "kernel", "kernel_short")

_COMPANIONS = {
    "fabric_manager": ["nvidia-fabricmanager", "nvidia-fabricmanager-{branch}", "nvidia-fabric-manager"],
    "nscq": ["libnvidia-nscq", "libnvidia-nscq-{branch}"],
    "imex": ["nvidia-imex", "nvidia-imex-{branch}"],
    "nvsdm": ["libnvsdm", "libnvsdm-{branch}"],
}
_SYNONYMS = {
    "metapackage": ["cuda-drivers", "nvidia-open"],
    "persistenced": ["nvidia-compute-utils", "nvidia-persistenced"],
    "fabric_manager_headers": ["nvidia-fabric-manager-devel", "nvidia-fabricmanager-devel"],
    "nvml": ["nvidia-driver-NVML", "libnvidia-ml"],
    "module_source": ["nvidia-kernel-source", "nvidia-kernel-open"],
}
_NOBODY = r"(?!)"
_LOOSE = r"^nvidia-(settings|xconfig|modprobe|persistenced)$|(?i:xnvctrl)"
# Debian builds these only with its main driver, and its Tesla branches use them too.
_SHARED_IN_DEBIAN = r"^nvidia-((egl|opencl|suspend|vulkan)-common|cuda-mps|detect|libopencl1|powerd)$"


@dataclass(frozen=True)
class Names:
    origin: str  # of the repositories that have its packages; the first source to match owns a package
    modules: dict[str, list[str]]
    tools: dict[str, list[str]]
    marker: str = ""  # in their names, where two sources share an origin
    maintainer: str = _NOBODY  # stands in for the origin of a build that no repository lists
    signature: str = ""  # the site's own claim on packages of any origin, by "name version maintainer"
    site_names: list[str] = field(default_factory=list)  # those that the site has added are of any origin too
    beside: dict[str, list[str]] = field(default_factory=dict)  # what a module package needs and does not ask for
    companions: dict[str, list[str]] = field(default_factory=lambda: _COMPANIONS)
    companion_source: str = ""  # whose companions are added, if not its own
    dependents: list[str] = field(default_factory=lambda: ["nvidia-fs", "gdrdrv", "nv_peer_mem"])
    synonyms: dict[str, list[str]] = field(default_factory=lambda: _SYNONYMS)
    streams: dict[str, list[str]] = field(default_factory=dict)
    nvlink5: list[str] = field(default_factory=lambda: ["nvlsm", "infiniband-diags"])
    module_files: list[str] = field(default_factory=lambda: ["nvidia"])
    services: list[str] = field(default_factory=lambda: ["nvidia-fabricmanager", "nvidia-imex", "nvidia-persistenced"])
    family: str = r"nvidia|^cuda-drivers|^libcuda|^libnv|^libxnvctrl|^nvlink5"
    loose: str = _LOOSE
    versioned_by_name: str = r"^linux-(modules|objects)-nvidia-\d|^nvidia-driver-pinning-"
    firmware: str = r"^nvidia-firmware-.*\d\.\d"  # with the version in its name, so that several can be installed
    precompiled: str = r"^linux-(modules|objects|signatures)-nvidia-|^kmod-nvidia-(\d|latest$)"
    kernel: str = r"^linux-image-|^linux-modules-(extra-)?\d|^kernel(-64k|-rt|-uek)?(-core|-devel|-modules.*)?$"
    kernel_meta: str = r"^linux-image-(?!unsigned-)[a-z]"
    fabric_manager_own_version_from: int = 620


def _canonical(tag: str, marker: str = "", companion_source: str = "") -> Names:
    """Its maintainer tells nothing: NVIDIA's older packages, PPAs and vendors' rebuilds all name the same one."""
    return Names(
        r"^Ubuntu",
        marker=marker,
        companion_source=companion_source,
        modules={
            "open-dkms": [f"nvidia-dkms-{tag}-open"],
            "proprietary-dkms": [f"nvidia-dkms-{tag}"],
            "open-precompiled": [f"linux-modules-nvidia-{tag}-open-{{kernel}}"],
            "proprietary-precompiled": [f"linux-modules-nvidia-{tag}-{{kernel}}"],
        },
        tools={"nvidia_smi": [f"nvidia-utils-{tag}"], "libcuda": [f"libnvidia-compute-{tag}"]},
    )


_SOURCES = {
    "apt": {
        "ubuntu-server": _canonical("{branch}-server", marker="-server"),
        # Canonical's Fabric Manager depends on its -server driver.
        "ubuntu": _canonical("{branch}", companion_source="nvidia"),
        "debian": Names(
            r"^Debian( Backports)?$",
            maintainer="Debian NVIDIA Maintainers",
            modules={
                "open-dkms": ["nvidia-open-kernel-dkms"],
                "proprietary-dkms": ["nvidia-kernel-dkms", "nvidia-tesla-{branch}-kernel-dkms"],
            },
            tools={
                "nvidia_smi": ["nvidia-smi", "nvidia-tesla-{branch}-smi"],
                "libcuda": ["libcuda1", "libnvidia-tesla-{branch}-cuda1"],
            },
            module_files=["nvidia-current", "nvidia-current-open", "nvidia-tesla-{branch}"],
            loose=f"{_LOOSE}|{_SHARED_IN_DEBIAN}",
        ),
        "nvidia": Names(
            r"^NVIDIA$",
            maintainer=r"@nvidia\.com>",
            # Up to about 550, the open driver is other sources under the proprietary driver's DKMS package.
            beside={"nvidia-kernel-open-{branch}": ["nvidia-dkms-{branch}"]},
            modules={
                "open-dkms": [
                    "nvidia-dkms-{branch}-open",
                    "nvidia-dkms-open",
                    "nvidia-kernel-open-dkms",
                    "nvidia-kernel-open-{branch}",
                ],
                "proprietary-dkms": ["nvidia-dkms-{branch}", "nvidia-dkms", "nvidia-kernel-dkms"],
            },
            tools={
                "nvidia_smi": ["nvidia-utils-{branch}", "nvidia-driver-cuda", "nvidia-smi", "libnvidia-compute"],
                "libcuda": ["libnvidia-compute-{branch}", "libnvidia-compute", "libcuda1"],
            },
            module_files=["nvidia", "nvidia-current", "nvidia-current-open"],
        ),
    },
    "dnf": {
        "nvidia": Names(
            "",  # a repository's id is the site's to choose, and nobody else uses these names for the module
            maintainer="",
            modules={
                "open-dkms": ["kmod-nvidia-open-dkms"],
                "proprietary-dkms": ["kmod-nvidia-latest-dkms"],
                "proprietary-precompiled": ["kmod-nvidia-{version}-{kernel_short}"],
            },
            tools={"nvidia_smi": ["nvidia-driver-cuda"], "libcuda": ["nvidia-driver-cuda-libs"]},
            streams={
                "open-dkms": ["{branch}-open", "open-dkms"],
                "proprietary-dkms": ["{branch}-dkms", "latest-dkms"],
                "proprietary-precompiled": ["{branch}", "latest"],
            },
        ),
    },
}


def is_one_of(package: Package, templates: Iterable[str]) -> bool:
    """Whether some branch and kernel would turn one of `templates` into this package's name."""
    return any(re.fullmatch(pattern(template), package.name) for template in templates)


@functools.lru_cache(maxsize=None)
def pattern(template: str) -> str:
    anything = {"branch": r"\d{3}", "version": RELEASE, "kernel": r"\d.*", "kernel_short": r"\d.*"}
    return re.sub(r"([.+])", r"\\\1", template).format(**anything)


def sources(manager: str, overrides: Mapping[str, Any]) -> dict[str, Names]:
    """Every source of this package manager, in the order of their claims, with the site's overrides applied."""
    known = sorted({source for sources in _SOURCES.values() for source in sources})
    for source, changes in overrides.items():
        if source not in known or not isinstance(changes, dict):
            raise ValueError(f"names.{source}: expected a mapping under one of {', '.join(known)}.")
    return {source: _overridden(names, overrides.get(source, {})) for source, names in _SOURCES[manager].items()}


def _overridden(names: Names, changes: dict[str, Any]) -> Names:
    defaults = {key: value for key, value in dataclasses.asdict(names).items() if key != "site_names"}
    merged: dict[str, Any] = {}
    for key, value in changes.items():
        if key not in defaults:
            raise ValueError(f"names: there is no {key!r}. The keys are {', '.join(defaults)}.")
        _check(key, value, type(defaults[key]))
        merged[key] = {**defaults[key], **value} if isinstance(value, dict) else value
    kinds = [f"{flavour}-{kind}" for flavour in FLAVOURS for kind in MODULE_KINDS]
    if not set(merged.get("modules", ())).issubset(kinds):
        raise ValueError(f"names: the keys of modules are {', '.join(kinds)}.")
    changed = dataclasses.replace(names, **merged)
    built_in = {name for sources in _SOURCES.values() for known in sources.values() for name in _required(known)}
    return dataclasses.replace(changed, site_names=sorted(_required(changed) - built_in))


def _required(names: Names) -> set[str]:
    return {name for group in (*names.modules.values(), *names.tools.values()) for name in group}


def _check(key: str, value: Any, expected: type) -> None:
    if not isinstance(value, expected):
        raise ValueError(f"names: {key} must be of type {expected.__name__}, not {value!r}.")
    if isinstance(value, dict):
        for inner, alternatives in value.items():
            _check(f"{key}.{inner}", alternatives, list)
    elif isinstance(value, list):
        for name in value:
            plain = re.sub(rf"\{{({'|'.join(PLACEHOLDERS)})\}}", "0", name) if isinstance(name, str) else ""
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+-]*", plain):
                raise ValueError(f"names: {name!r} in {key} is not a package name.")
    elif isinstance(value, str):
        try:
            re.compile(value)
        except re.error as error:
            raise ValueError(f"names: {key} is not a regular expression ({error}).") from error
