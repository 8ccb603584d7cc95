import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from lab import rootfs
from lab.host import CHECKOUT, as_root, require_support
from tests.lab.packages.machine import Machine, share_module

HERE = Path(__file__).parent
NAMESPACES = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]
SET_UP = r"""
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
sed -i 's/ main$/ main contrib non-free non-free-firmware/' /etc/apt/sources.list
apt-get update
apt-get install --yes --no-install-recommends initramfs-tools dkms gcc libc6-dev
sed -i 's/^MODULES=.*/MODULES=list/' /etc/initramfs-tools/initramfs.conf
printf '%s\n' nvidia-tesla-470 nvidia-current nvidia-current-open >>/etc/initramfs-tools/modules
apt-get install --yes --no-install-recommends linux-{image,headers}-amd64${KERNEL_FROM:+/$KERNEL_FROM}
mkdir -p /boot/grub
printf 'menuentry "Debian" {\nlinux %s\n}\n' /boot/vmlinuz-* >/boot/grub/grub.cfg
gcc -shared -fPIC -DKERNEL="\"$(ls /lib/modules)\"" -o /usr/local/lib/running_kernel.so /srv/lab/running_kernel.c
echo /usr/local/lib/running_kernel.so >/etc/ld.so.preload
"""


@pytest.fixture
def kernel_from():
    """The suite to take the kernel from, if not the newest."""
    return ""


@pytest.fixture
def debian(suite, kernel_from):
    """An overlay of this Debian release, with its kernel, the headers and DKMS, and no driver yet."""
    require_support()
    build = [*NAMESPACES, "--mount-proc", sys.executable, "-B", "-m", "lab.rootfs", suite]
    subprocess.run(as_root(build), cwd=CHECKOUT, check=True)
    folder = Path(tempfile.mkdtemp(prefix="real-driver-", dir="/var/tmp"))
    enter = [*NAMESPACES, str(HERE / "enter.sh"), str(rootfs.layers(suite)[-1]), str(folder)]
    try:
        share_module(folder / "shared")
        shutil.copy(HERE / "running_kernel.c", folder / "shared")
        machine = Machine(lambda command: subprocess.run(as_root([*enter, command]), capture_output=True, text=True))
        machine.sh(f"KERNEL_FROM={kernel_from}{SET_UP}")
        yield machine
    finally:
        subprocess.run(as_root(["rm", "-rf", "--one-file-system", str(folder)]), check=True)
