"""Build and cache QEMU and the machine's disk. Runs as root, in mount and PID namespaces of its own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path
from typing import Iterator

from .. import rootfs
from ..host import SOURCE, SYSTEM_PATH, LabError
from ..rootfs import _digest, _hosts_apt_settings, _quietly, _unpack_from_the_hosts_archive
from .qemu import Guest

CACHE = rootfs.CACHE / "vm"
_SUITE = "bookworm"
_PACKAGES = "systemd-sysv,udev,e2fsprogs,openssh-server,python3,kmod,zstd,procps,initramfs-tools,grub-pc,dkms,dpkg-dev"
_MIB = 1024 * 1024
_PARTITION_MIB = 4096


def _recipe(*names: str) -> str:
    files = sorted(file for name in names for file in SOURCE.glob(name))
    return _digest(b"".join(file.read_bytes() for file in files))


QEMU = CACHE / f"qemu-{_SUITE}"
_DEBIAN = CACHE / f"{_SUITE}-{_digest(_PACKAGES.encode())}-{_recipe('vm/debian.sh')}"
DISK = CACHE / f"disk-{_DEBIAN.name}-{_recipe('vm/image.py', 'vm/provision.py', 'packages/*.py', 'gpu/*.py')}.raw"


def kernels() -> tuple[str, str]:
    """The release that is installed, and the newer one that is only offered."""
    old, new = (_DEBIAN / "opt/kernels/releases").read_text().split()
    return old, new


def build() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for leftover in CACHE.glob("partial-*"):
            shutil.rmtree(leftover)
        for result, make in ((QEMU, _unpack_qemu), (_DEBIAN, _install_debian), (DISK, _make_disk)):
            if not result.exists():
                print(f"Building {result}. This happens once.", flush=True)
                with _scratch() as scratch:
                    make(scratch).rename(result)


def _unpack_qemu(scratch: Path) -> Path:
    return _mmdebstrap(scratch, "--variant=extract", "--include=qemu-system-x86")


def _install_debian(scratch: Path) -> Path:
    hook = f'--customize-hook=chroot "$1" bash -c "$(cat "{SOURCE}/vm/debian.sh")"'
    return _mmdebstrap(scratch, "--variant=apt", f"--include={_PACKAGES}", "--dpkgopt=force-unsafe-io", hook)


def _mmdebstrap(scratch: Path, *options: str) -> Path:
    tools = _unpack_from_the_hosts_archive(["mmdebstrap", "debian-archive-keyring"], scratch)
    argv = [f"{tools}/usr/bin/mmdebstrap", "--mode=root", f"--keyring={tools}/usr/share/keyrings", *options]
    _quietly([*argv, *(f"--aptopt={line}" for line in _hosts_apt_settings()), _SUITE, str(scratch / "root")])
    return scratch / "root"


def _make_disk(scratch: Path) -> Path:
    disk = scratch / "disk.raw"
    # One bootable Linux partition, from the first MiB on. GRUB goes into the gap before it.
    partition = struct.pack("<B3xB3xII", 0x80, 0x83, _MIB // 512, _PARTITION_MIB * _MIB // 512)
    disk.write_bytes(bytes(446) + partition.ljust(64, b"\0") + b"\x55\xaa")
    os.truncate(disk, (1 + _PARTITION_MIB) * _MIB)
    with rootfs.changing([_DEBIAN], scratch) as root:
        (root / "dev/fd").symlink_to("/proc/self/fd")  # for dkms
        rootfs.run_in(root, ["python3", "-B", "-m", "lab.vm.provision"])
        # A plain bind mount leaves out /proc and /dev. The guest's own mke2fs makes only what its GRUB can read.
        for source, target in ((root, "mnt"), (scratch, "media")):
            _quietly(["mount", "--bind", str(source), str(root / target)])
        mke2fs = ["mke2fs", "-q", "-t", "ext4", "-E", f"offset={_MIB}", "-d", "/mnt"]
        rootfs.run_in(root, [*mke2fs, f"/media/{disk.name}", f"{_PARTITION_MIB}M"])
    _install_grub(disk, scratch / "guest")
    return disk


def _install_grub(disk: Path, folder: Path) -> None:
    """GRUB's tools must see the disk as a device, so this one step runs in the guest."""
    old = kernels()[0]
    direct = ["-kernel", f"{_DEBIAN}/boot/vmlinuz-{old}", "-initrd", f"{_DEBIAN}/boot/initrd.img-{old}"]
    guest = Guest(folder)
    try:
        guest.start(QEMU, disk, *direct, "-append", "root=/dev/vda1 console=ttyS0 quiet")
        guest.run("grub-install /dev/vda && update-grub")
        guest.power_off()
    finally:
        guest.down()


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="partial-") as folder:
        os.chmod(folder, 0o755)  # apt downloads as an ordinary user
        yield Path(folder)


if __name__ == "__main__":
    os.umask(0o022)
    os.environ["PATH"] = SYSTEM_PATH
    try:
        build()
    except LabError as error:
        sys.exit(str(error))
