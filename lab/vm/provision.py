"""Turn the Debian root filesystem into the machine's disk. Runs in a chroot of it."""

from __future__ import annotations

import dataclasses
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from ..cluster import NEW_DRIVER, OLD_DRIVER
from ..packages import deb_catalog, debs
from ..packages.dkms import SWITCHES
from ..packages.standin import REPOSITORY, Link, StandIn, write_files

KERNELS = Path("/opt/kernels")
_FILES: dict[str, str | bytes | Link] = {
    "/etc/hostname": "guest\n",
    "/etc/hosts": "127.0.0.1 localhost guest\n",
    "/etc/resolv.conf": "",
    "/etc/fstab": "/dev/vda1 / ext4 defaults 0 0\n",
    "/etc/systemd/network/lab.network": "[Match]\nName=e*\n[Network]\nDHCP=ipv4\n",
    "/etc/ssh/sshd_config.d/lab.conf": (
        "AuthorizedKeysCommand /usr/local/sbin/lab-key\nAuthorizedKeysCommandUser root\nUsePAM no\n"
    ),
    "/usr/local/sbin/lab-key": "#!/bin/sh\nexec cat /sys/class/dmi/id/product_serial\n",
    # GRUB_DEFAULT stays as Debian ships it.
    "/etc/default/grub.d/lab.cfg": 'GRUB_TIMEOUT=0\nGRUB_TERMINAL=serial\nGRUB_CMDLINE_LINUX="console=ttyS0"\n',
    "/etc/modules-load.d/lab.conf": "nvidia\nlabfs\n",
}
_MODULE = """#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

static int show(struct seq_file *file, void *unused)
{{
	seq_puts(file, "{banner}\\n");
	return 0;
}}

static int start(void)
{{
	proc_create_single("version", 0444, proc_mkdir("driver/{name}", NULL), show);
	return 0;
}}

static void stop(void)
{{
	remove_proc_subtree("driver/{name}", NULL);
}}

module_init(start);
module_exit(stop);
MODULE_VERSION("{version}");
MODULE_LICENSE("{license}");
"""
_DKMS_CONF = """PACKAGE_NAME={name}
PACKAGE_VERSION={version}
BUILT_MODULE_NAME[0]={name}
BUILT_MODULE_LOCATION[0]=lab
DEST_MODULE_LOCATION[0]=/updates/dkms
MAKE[0]="make -C $kernel_source_dir M=$dkms_tree/{name}/{version}/build/lab modules"
CLEAN=true
AUTOINSTALL=yes
"""
_KBUILD = """obj-m := {name}.o
$(if $(wildcard {switch} {switch}-$(KERNELRELEASE)),$(error the lab makes this build fail))
"""


def provision() -> None:
    write_files(Path("/"), _FILES)
    subprocess.run(["systemctl", "enable", "systemd-networkd"], check=True)
    timers = ["apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "e2scrub_all", "fstrim"]
    subprocess.run(["systemctl", "mask", *(f"{name}.timer" for name in timers)], check=True)
    SWITCHES.mkdir(parents=True)
    _offer_kernels()
    drivers = {release: deb_catalog.nvidia(release) for release in (OLD_DRIVER, NEW_DRIVER)}
    real = [_with_real_driver(package, release) for release, packages in drivers.items() for package in packages]
    debs.add(real, release=debs.NVIDIA)
    debs.add([_with_real_module(StandIn("labfs-dkms", "1.0", ["dkms"]), "labfs", "1.0", "labfs 1.0", "GPL")])
    debs.apt_get("install", f"nvidia-open-{OLD_DRIVER.partition('.')[0]}", "labfs-dkms")


def _offer_kernels() -> None:
    REPOSITORY.mkdir(parents=True)
    for deb in KERNELS.glob("*.deb"):
        control = subprocess.check_output(["dpkg-deb", "--field", deb], text=True)
        content = deb.read_bytes()
        (REPOSITORY / deb.name).write_bytes(content)
        (REPOSITORY / deb.name).with_suffix(".stanza").write_text(
            f"{control}Filename: ./{deb.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
        )
        deb.unlink()


def _with_real_driver(package: StandIn, release: str) -> StandIn:
    if f"/usr/src/nvidia-{release}/dkms.conf" not in package.files:
        return package
    kind, licence = ("Open Kernel", "Dual MIT/GPL") if package.name.endswith("-open") else ("Kernel", "NVIDIA")
    banner = f"NVRM version: NVIDIA UNIX {kind} Module for x86_64  {release}  Release Build  (lab)"
    return _with_real_module(package, "nvidia", release, banner, licence)


def _with_real_module(package: StandIn, name: str, version: str, banner: str, licence: str) -> StandIn:
    """Built and removed by the commands that Debian's dh_dkms puts into a package."""
    folder, switch = f"/usr/src/{name}-{version}", SWITCHES / f"fail-build-{version}"
    source = {
        f"{folder}/dkms.conf": _DKMS_CONF.format(name=name, version=version),
        f"{folder}/lab/Kbuild": _KBUILD.format(name=name, switch=switch),
        f"{folder}/lab/{name}.c": _MODULE.format(name=name, version=version, banner=banner, license=licence),
    }
    return dataclasses.replace(
        package,
        files={**package.files, **source},
        after_install=f'/usr/lib/dkms/common.postinst {name} {version} /usr/share/{package.name} "" "$2"',
        before_removal=f'[ -z "$(dkms status -m {name} -v {version})" ] || dkms remove -m {name} -v {version} --all',
    )


if __name__ == "__main__":
    if not KERNELS.exists():
        sys.exit("This is not the machine's root filesystem, and provisioning would damage it.")
    os.umask(0o022)
    provision()
