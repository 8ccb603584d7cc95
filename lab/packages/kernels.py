"""Give a node stand-ins for kernels and GRUB. In its Python, the running kernel is then the one that GRUB chose."""

from __future__ import annotations

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from . import deb_catalog, debs, grub, rpms
from .standin import KERNEL, MACHINE, Link, StandIn, write_files

# The installed one, and the newer one that is offered.
DEB_KERNELS = ("6.8.0-60-generic", "6.8.0-62-generic")
RPM_KERNELS = (f"5.14.0-503.11.1.el9_5.{MACHINE}", f"5.14.0-503.40.1.el9_5.{MACHINE}")
_OF_OTHER_LINES = ("6.8.0-64-lowlatency", "6.14.0-24-generic")
_INDEXES = ("modules.order", "modules.builtin", "modules.builtin.modinfo")
_UNAME = f"""import os

_real = os.uname()
if os.path.exists("{grub.RUNNING}"):
    with open("{grub.RUNNING}") as file:
        _seen = os.uname_result((*_real[:2], file.read(), *_real[3:]))
    os.uname = lambda: _seen
"""
_FILES: dict[str, str | bytes | Link] = {
    "/usr/sbin/lab-boot": Path(grub.__file__).read_text(),
    "/usr/lib/python3/dist-packages/lab_uname.py": _UNAME,
    "/usr/lib/python3/dist-packages/lab_uname.pth": "import lab_uname\n",
    "/etc/systemd/system/lab-gpu.service.d/boot.conf": "[Service]\nExecStartPre=/usr/sbin/lab-boot\n",
}


def set_up(on_el: bool) -> None:
    driver = subprocess.check_output(["modinfo", "-F", "version", "nvidia"], text=True).strip()
    debs.apt_get("purge", *(package.name for package in deb_catalog.system() if package.name.startswith("linux-")))
    shutil.rmtree(f"/lib/modules/{KERNEL}", ignore_errors=True)
    Path(f"/boot/initrd.img-{KERNEL}").unlink()
    prefix = "grub2" if on_el else "grub"
    tools = [f"{prefix}-{tool}" for tool in ("editenv", "mkconfig", "probe", "script-check")]
    tools += ["update-grub", *["grubby"] * on_el]
    Path("/boot", prefix).mkdir()
    settings = {"/etc/default/grub": f"GRUB_DEFAULT={'saved' if on_el else 0}\n"}
    write_files(Path("/"), {**_FILES, **settings, **{f"/usr/sbin/{tool}": Link("lab-boot") for tool in tools}})
    old = (_install_rpms if on_el else _install_debs)()
    for command in (["update-grub"], ["lab-boot"], ["dkms", "install", "-m", "nvidia", "-v", driver, "-k", old]):
        subprocess.run(command, check=True)


def debs_of(release: str) -> list[StandIn]:
    """As Ubuntu splits them. A failed build in DKMS's hook fails the package, as it does there."""
    folder, modules = f"/lib/modules/{release}", f"linux-modules-{release}"
    build = f"dkms autoinstall -k {release}"
    return [
        StandIn(modules, "1.0-1", files={f"{folder}/{index}": "" for index in _INDEXES}),
        StandIn(f"linux-modules-extra-{release}", "1.0-1", [modules]),
        StandIn(f"linux-headers-{release}", "1.0-1", files={f"{folder}/build/Makefile": ""}, after_install=build),
        StandIn(
            f"linux-image-{release}",
            "1.0-1",
            [modules, "initramfs-tools"],
            {f"/boot/vmlinuz-{release}": ""},
            after_install=f"depmod {release}; {build}; update-initramfs -c -k {release}; update-grub",
            after_removal=f"{_removal(release)}; ! ls /boot/vmlinuz-* || update-grub",
        ),
    ]


def rpms_of(release: str) -> list[StandIn]:
    version, folder = release.rpartition(".")[0], f"/lib/modules/{release}"
    takes_over = f"if [ $UPDATEDEFAULT = yes ]; then grub2-editenv - set saved_entry=lab-{release}; fi"
    core = StandIn(
        "kernel-core",
        version,
        files={f"/boot/vmlinuz-{release}": "", **{f"{folder}/{index}": "" for index in _INDEXES}},
        after_transaction=f"depmod {release}; dkms autoinstall -k {release}; update-initramfs -c -k {release}\n"
        f". /etc/sysconfig/kernel; {takes_over}",
        after_removal=_removal(release),
    )
    packages = [
        core,
        StandIn("kernel-modules", version, [f"kernel-core = {version}"]),
        StandIn("kernel-devel", version, files={f"{folder}/build/Makefile": ""}),
        StandIn("kernel", version, [f"kernel-core = {version}", f"kernel-modules = {version}"]),
    ]
    return [replace(package, provides="installonlypkg(kernel)") for package in packages]


def _removal(release: str) -> str:
    return f"rm -rf /boot/initrd.img-{release} /lib/modules/{release}/updates /var/lib/dkms/*/*/{release}"


def _install_debs() -> str:
    old, parts = DEB_KERNELS[0], [package.name for package in debs_of(DEB_KERNELS[0])]
    offered = [package for release in (*DEB_KERNELS, *_OF_OTHER_LINES) for package in debs_of(release)]
    debs.add([*offered, StandIn("linux-generic", "1.0-1", parts)], "kernels", debs.UBUNTU)
    debs.apt_get("install", "linux-generic")
    return old


def _install_rpms() -> str:
    write_files(Path("/"), {"/etc/sysconfig/kernel": "UPDATEDEFAULT=yes\n"})
    for release in RPM_KERNELS:
        rpms.add(rpms_of(release))
    rpms.publish()
    rpms.dnf("install", *(f"{package.name}-{package.version}" for package in rpms_of(RPM_KERNELS[0])))
    return RPM_KERNELS[0]
