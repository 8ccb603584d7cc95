"""Try a new kernel for one boot, so that a power cycle brings back the old one.

The order is `findings`, `pin`, the install, `boot_once`, the reboot, and `settle` on the new kernel or on the old.
Each step can be repeated, is read back, and raises Refusal if GRUB would not do as it says.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Iterator

from ..findings import Finding
from ..gpu import host
from . import boot, grub, preflight
from .commands import Commands
from .model import Refusal

# As grub-probe names them. GRUB writes only by overwriting a file's blocks on a plain disk.
_WRITABLE = ("ext2", "xfs", "fat")
_BLOCK_HEADER = b"# GRUB Environment Block\n"
_FROM_THE_NETWORK = re.compile(r"\bBOOTIF=|\bBOOT_IMAGE=\((tftp|http|pxe)")
_ANOTHER_WAY = "Change the kernel by the site's own means, such as its image, and leave the kernel out of this update."


def findings(commands: Commands, release: str) -> list[Finding]:
    """Why `release`, which need not be installed yet, could not be tried for one boot. Changes nothing."""
    try:
        with _loader(commands) as loader:
            _require_choice(loader)
            _require_writable_environment(loader)
    except Refusal as refusal:
        return [refusal.finding]
    return list(preflight.space_findings(space_needed(release)))


def space_needed(release: str) -> list[tuple[Path, int]]:
    """As much as the running kernel takes, and a second initramfs, which is written before the first goes."""
    folder = host.ROOT / "boot"
    sizes = {file.name: file.stat().st_size for file in folder.glob(f"*-{boot.running_kernel()}*") if file.is_file()}
    initramfs = max((size for name, size in sizes.items() if name.startswith("init")), default=0)
    return [(folder, initramfs + (0 if release in grub.images() else sum(sizes.values())))]


def pin(commands: Commands, old: str) -> None:
    """Every boot starts `old` from now on, whatever kernels are installed."""
    with _loader(commands) as loader:
        loader.pin(old)
        loader.clear_once()
        _read_back(loader, default=old, coming=old)


def require_entry(commands: Commands, release: str) -> None:
    with _loader(commands) as loader:
        loader.entry(release)


def boot_once(commands: Commands, new: str, old: str) -> None:
    """The next boot starts `new`, and those after it `old`."""
    with _loader(commands) as loader:
        _require_writable_environment(loader)
        grub.require_image(new)
        loader.pin(old)
        loader.set_variable("next_entry", loader.entry(new))
        _read_back(loader, default=old, coming=new)


def settle(commands: Commands, release: str) -> list[Finding]:
    """Accept the new kernel, or undo with the old: every boot starts `release`, by the site's settings if they can."""
    with _loader(commands) as loader:
        grub.require_image(release)
        loader.clear_once()
        kept = loader.unpin(release)
        _read_back(loader, default=release, coming=release)
    if not kept:
        return []
    return [
        Finding(
            "boot_default_pinned",
            "warn",
            f"The site's GRUB_DEFAULT would start another kernel than {release}, so {kept} overrides it. "
            "Kernels that are installed later will not become the default.",
            "Remove the other kernel or change GRUB_DEFAULT. Then remove that file, and run update-grub.",
        )
    ]


@contextlib.contextmanager
def _loader(commands: Commands) -> Iterator[grub.Grub]:
    loader = grub.detect(commands)
    if not loader or not loader.configuration.exists():
        raise _unsupported("the node has no GRUB configuration")
    if missing := [name for tool in loader.tools if not commands.has(name := f"{loader.prefix}-{tool}")]:
        raise _unsupported(f"{missing[0]} is not installed", "Install GRUB's tools.")
    try:
        yield loader
    except OSError as error:
        raise Refusal(
            "boot_default_not_set",
            f"GRUB's settings cannot be read or written: {error}.",
            "Make sure that /boot and /etc are writable and have room.",
        ) from error


def _require_choice(loader: grub.Grub) -> None:
    running, menu, command_line = boot.running_kernel(), loader.menu(), host.read_text("proc/cmdline")
    # GRUB names the image that it starts. systemd-boot, iPXE and the firmware do not.
    ours = re.search(rf"\bBOOT_IMAGE=\S*vmlinu[xz]-{re.escape(running)}(\s|$)", command_line)
    if not ours or _FROM_THE_NETWORK.search(command_line):
        raise _unsupported("/proc/cmdline shows that the GRUB on the node's disk did not start this boot")
    if obstacle := loader.obstacle(menu):
        raise _unsupported(*obstacle)
    if not loader.path_of(menu, running) or running not in grub.images():
        raise _unsupported(
            f"the running kernel {running} is not in GRUB's menu and /boot, so there is no way back to it",
            "Install that kernel's package again.",
        )
    if not menu.follows_next_entry:
        raise _unsupported(
            f"{loader.configuration} does not follow next_entry",
            "Take any `set default` out of the site's scripts in /etc/grub.d, and make that file anew.",
        )


def _require_writable_environment(loader: grub.Grub) -> None:
    block = loader.environment.resolve()
    if block.exists() and not block.read_bytes().startswith(_BLOCK_HEADER):
        raise _unsupported(f"{block} is damaged", f"Run `{loader.prefix}-editenv {block} create`, and set the default.")
    layers, filesystem = (
        loader.commands.read(f"{loader.prefix}-probe", f"--target={target}", block.parent).split()
        for target in ("abstraction", "fs")
    )
    if unwritable := [*layers, *(name for name in filesystem if name not in _WRITABLE)]:
        raise Refusal(
            "boot_once_impossible",
            f"GRUB cannot write {block}, which is on {' and '.join(unwritable)}. "
            "A kernel that is to be tried once would start at every boot, even if it hangs.",
            f"Put /boot on a plain ext4 or XFS partition. Or: {_ANOTHER_WAY}",
        )


def _read_back(loader: grub.Grub, default: str, coming: str) -> None:
    menu = loader.menu()
    if (menu.next().kernel, menu.default().kernel) != (coming, default):
        raise Refusal(
            "boot_default_not_set",
            f"GRUB should start kernel {coming} next and {default} after that, "
            f"but would start {menu.next().kernel} and {menu.default().kernel}.",
            f"Do not reboot the node. Look at `set default` in {loader.configuration}, and at {loader.environment}.",
        )


def _unsupported(reason: str, action: str = _ANOTHER_WAY) -> Refusal:
    return Refusal("boot_loader_unsupported", f"A new kernel cannot be tried for one boot: {reason}.", action)
