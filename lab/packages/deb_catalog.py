"""The deb stand-ins: a kernel and its tools, NVIDIA's repository for Ubuntu, and Ubuntu's own server packages."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from . import dkms
from .standin import (
    KERNEL,
    MACHINE,
    NVIDIA_SMI,
    StandIn,
    branch_of,
    fabric_manager_service,
    libraries,
    module_source,
    nvml_link,
    precompiled_module,
)

_LIBRARIES = f"/usr/lib/{MACHINE}-linux-gnu"
_OPEN_SUFFIX = {"open": "-open", "proprietary": ""}
# Of the running kernel. Without them DKMS's script for packages skips the build.
_HEADERS = "/lib/modules/$(cat /run/lab-kernel 2>/dev/null || uname -r)/build/Makefile"

# Like the real one, it packs the NVIDIA module only on a node that asks for it.
_UPDATE_INITRAMFS = """#!/bin/sh -e
kernel=${3:-$(uname -r)}
cd /
{
    echo etc/initramfs-tools/modules
    if grep -qx nvidia etc/initramfs-tools/modules; then find "usr/lib/modules/$kernel" -name nvidia.ko; fi
} | cpio --quiet -o -H newc >"/boot/initrd.img-$kernel"
"""


def system() -> list[StandIn]:
    modules = f"/lib/modules/{KERNEL}"
    indexes = ("modules.order", "modules.builtin", "modules.builtin.modinfo")
    return [
        StandIn("dkms", "3.0.10-8", files={"/usr/sbin/dkms": Path(dkms.__file__).read_text()}),
        StandIn(
            "initramfs-tools",
            "0.142",
            files={
                "/etc/initramfs-tools/modules": "",
                "/usr/sbin/update-initramfs": _UPDATE_INITRAMFS,
                "/usr/bin/unmkinitramfs": '#!/bin/sh\nexec cpio --quiet -id -D "$2" <"$1"\n',
            },
        ),
        StandIn(
            f"linux-image-{KERNEL}".lower().replace("_", "-"),
            "1.0-1",
            ["initramfs-tools"],
            {f"/boot/vmlinuz-{KERNEL}": "", **{f"{modules}/{index}": "" for index in indexes}},
            after_install=f"depmod {KERNEL}; update-initramfs -c -k {KERNEL}",
        ),
        StandIn(f"linux-headers-{KERNEL}".lower().replace("_", "-"), "1.0-1", files={f"{modules}/build/Makefile": ""}),
    ]


def nvidia(release: str) -> list[StandIn]:
    """The companions lose the branch from their names at 580, and the driver's packages at 590."""
    branch = branch_of(release)
    named = branch < 590
    tag = f"-{branch}" if named else ""
    version = f"{release}-{'0' if named else '1'}ubuntu1"
    packages = _user_space(release, version, tag) + _companions(release, f"-{branch}" if branch < 580 else "")
    tools = [f"{name} (= {version})" for name in (f"libnvidia-compute{tag}", *_tool_names(tag))]
    for flavour, metapackage in (("open", "nvidia-open"), ("proprietary", "cuda-drivers")):
        if flavour == "proprietary" and branch >= 615:
            packages += [StandIn(metapackage, version), StandIn("nvidia-dkms", version)]
            continue
        suffix = _OPEN_SUFFIX[flavour]
        driver = f"nvidia-driver{tag}{suffix}"
        packages += _dkms_module(release, version, tag, flavour)
        packages.append(StandIn(driver, version, [f"nvidia-dkms{tag}{suffix} (= {version})", *tools]))
        packages.append(StandIn(f"{metapackage}{tag}", version, [f"{driver} (= {version})"]))
    pin = f"Package: *nvidia* cuda-drivers*\nPin: version {branch}.*\nPin-Priority: 1000\n"
    pin_file = "/etc/apt/preferences.d/nvidia-driver-pin"
    pinning = "nvidia-driver-pinning"
    packages.append(StandIn(f"{pinning}-{branch}", f"{branch}-1ubuntu1", files={pin_file: pin}, replaces=pinning))
    return [replace(package, maintainer="NVIDIA <cudatools@nvidia.com>") for package in packages]


def nvidia_535(release: str) -> list[StandIn]:
    """One DKMS package builds whichever sources are there, and libnvidia-compute still has libnvidia-ml.so."""
    version, tree = f"{release}-0ubuntu1", f"/usr/src/nvidia-{release}"
    packages = [
        replace(package, files={**package.files, **nvml_link(_LIBRARIES)}) if "libnvidia" in package.name else package
        for package in _user_space(release, version, "-535")
    ]
    source, module = _dkms_module(release, version, "-535", "proprietary")
    return [
        *packages,
        replace(source, files={f"{tree}/proprietary": ""}),
        replace(source, name="nvidia-kernel-open-535", files={f"{tree}/open": ""}, provides=source.name),
        replace(module, depends=["dkms", source.name, module.depends[2]], files={f"{tree}/dkms.conf": ""}),
        StandIn("cuda-drivers-535", f"{release}-1", [module.name, *_tool_names("-535")]),
    ]


def ubuntu(release: str, revision: str = "0ubuntu0.24.04.1") -> list[StandIn]:
    """Canonical's plain driver, which has no companions. PPAs and vendors rebuild it under another revision."""
    tag, version = f"-{branch_of(release)}", f"{release}-{revision}"
    return _user_space(release, version, tag) + _dkms_module(release, version, tag, "open")


def ubuntu_server(release: str) -> list[StandIn]:
    """Canonical keeps the branch in every name. A precompiled module has its kernel's version, not the driver's."""
    branch = branch_of(release)
    tag, version = f"-{branch}-server", f"{release}-0ubuntu0.24.04.1"
    common = f"nvidia-kernel-common{tag}"
    manager, *companions = _companions(release, f"-{branch}", version)
    packages = [*_user_space(release, version, tag), replace(manager, depends=[common]), *companions]
    for flavour, suffix in _OPEN_SUFFIX.items():
        base = f"nvidia-headless-no-dkms{tag}{suffix}"
        parts = [f"nvidia-kernel-source{tag}{suffix}", f"libnvidia-compute{tag}", f"nvidia-compute-utils{tag}"]
        packages += [
            *_dkms_module(release, version, tag, flavour),
            StandIn(base, version, [f"{part} (= {version})" for part in parts]),
            StandIn(f"nvidia-headless{tag}{suffix}", version, [base, f"nvidia-dkms{tag}{suffix}"]),
            StandIn(
                f"linux-modules-nvidia{tag}{suffix}-{KERNEL}".lower().replace("_", "-"),
                f"1.0-1+{release.split('.')[1]}",
                [f"{common} (<= {release}-1)", f"{common} (>= {release})"],
                precompiled_module(release, flavour),
                after_install=f"depmod {KERNEL}",
            ),
        ]
    return packages


def _tool_names(tag: str) -> list[str]:
    return [f"nvidia-utils{tag}", f"nvidia-compute-utils{tag}"] if tag else ["nvidia-persistenced"]


def _user_space(release: str, version: str, tag: str) -> list[StandIn]:
    compute = f"libnvidia-compute{tag}"
    cuda = libraries(_LIBRARIES, release, "libcuda", "libnvidia-ml")
    firmware = f"nvidia-firmware{tag}-{release}" if tag else "nvidia-firmware"
    packages = [
        StandIn(firmware, version, files={f"/lib/firmware/nvidia/{release}/gsp_ga10x.bin": ""}),
        StandIn(
            f"nvidia-kernel-common{tag}",
            version,
            [f"{firmware} (= {version})"],
            {"/etc/modprobe.d/nvidia-graphics-drivers.conf": "blacklist nouveau\n"},
            replaces="nvidia-kernel-common",
        ),
    ]
    if not tag:
        return [
            *packages,
            StandIn(compute, version, files={**cuda, **NVIDIA_SMI}, replaces="nvidia-opencl-icd"),
            StandIn("nvidia-persistenced", version, [compute]),
        ]
    return [
        *packages,
        StandIn(compute, version, files=cuda, replaces="nvidia-opencl-icd"),
        StandIn(f"nvidia-utils{tag}", version, [compute], {**NVIDIA_SMI}, replaces="nvidia-smi"),
        StandIn(f"nvidia-compute-utils{tag}", version, [compute], replaces="nvidia-persistenced"),
    ]


def _dkms_module(release: str, version: str, tag: str, flavour: str) -> list[StandIn]:
    source = f"nvidia-kernel-source{tag}{_OPEN_SUFFIX[flavour]}"
    return [
        StandIn(source, version, files={f"/usr/src/nvidia-{release}/Kbuild": ""}, replaces="nvidia-kernel-source"),
        StandIn(
            f"nvidia-dkms{tag}{_OPEN_SUFFIX[flavour]}",
            version,
            ["dkms", f"{source} (= {version})", f"nvidia-kernel-common{tag} (= {version})"],
            module_source(release, flavour),
            replaces="nvidia-dkms-kernel",
            after_install=f"[ ! -e {_HEADERS} ] || dkms install -m nvidia -v {release}",
            before_removal=f"dkms remove -m nvidia -v {release} --all",
        ),
    ]


def _companions(release: str, tag: str, version: str = "") -> list[StandIn]:
    """None of NVIDIA's depends on the driver, which is how they get left behind."""
    version = version or f"{release}-1"
    return [
        StandIn(
            f"nvidia-fabricmanager{tag}",
            version,
            files=fabric_manager_service(release),
            replaces="nvidia-fabricmanager",
            before_removal='[ "$1" != remove ] || systemctl disable nvidia-fabricmanager',
        ),
        StandIn(f"libnvidia-nscq{tag}", version, files=libraries(_LIBRARIES, release, "libnvidia-nscq")),
        StandIn(f"nvidia-imex{tag}", version, files={"/usr/bin/nvidia-imex": "#!/bin/sh\n"}, replaces="nvidia-imex"),
    ]
