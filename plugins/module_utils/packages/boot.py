"""Which kernel the next boot will start."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from ..gpu import host
from .commands import Commands
from .model import version_order

_ENTRY = re.compile(r"""(menuentry|submenu)\s+(['"])(.*?)\2(.*)\{$""")
_ENTRY_ID = re.compile(r"""(?:\$menuentry_id_option|--id)[\s=]+['"]?([^\s'"]+)""")
_IMAGE = re.compile(r"linux\w*\s+\S*vmlinu[xz]-(\S+)")
_DEFAULT = re.compile(r"""^\s*set default=["']?(.*?)["']?\s*$""", re.MULTILINE)


@dataclass
class _Entry:
    names: tuple[str, ...] = ()
    kernel: str | None = None
    children: list[_Entry] = field(default_factory=list)


def running_kernel() -> str:
    return os.uname().release


def next_kernel(commands: Commands) -> str:
    boot = host.ROOT / "boot"
    images = [image.name.partition("-")[2] for image in boot.glob("vmlinu[xz]-*") if "rescue" not in image.name]
    chosen = None
    if commands.has("grubby"):
        chosen = commands.attempt("grubby", "--default-kernel").stdout.strip().partition("vmlinuz-")[2]
    elif (boot / "grub/grub.cfg").exists():
        files = (boot / "grub" / name for name in ("grub.cfg", "grubenv"))
        chosen = grub_default(*(file.read_text(errors="replace") if file.exists() else "" for file in files))
    if chosen and chosen in images:
        return chosen
    # With no boot loader to ask, a kernel that is not in /boot came over the network, and will again.
    return max(images, key=version_order) if running_kernel() in images else running_kernel()


def grub_default(configuration: str, environment: str) -> str | None:
    saved = dict(re.findall(r"^(\w+)=(.*)$", environment, re.MULTILINE))
    defaults = [value for value in _DEFAULT.findall(configuration) if not re.search("next_entry|prev_entry", value)]
    choice = saved.get("next_entry") or (defaults[-1] if defaults else "0")
    if "saved_entry" in choice:
        choice = saved.get("saved_entry") or "0"
    entry = _menu(configuration)
    for step in choice.split(">"):
        named = (child for index, child in enumerate(entry.children) if step in (str(index), *child.names))
        # GRUB starts the first entry when the default names none.
        entry = next(named, entry.children[0] if entry.children else entry)
    while entry.children:
        entry = entry.children[0]
    return entry.kernel


def _menu(configuration: str) -> _Entry:
    open_blocks = [_Entry()]
    for line in map(str.strip, configuration.splitlines()):
        if heading := _ENTRY.match(line):
            entry = _Entry((heading[3], *_ENTRY_ID.findall(heading[4])))
            open_blocks[-1].children.append(entry)
            open_blocks.append(entry)
        elif line == "}" and len(open_blocks) > 1:
            open_blocks.pop()
        elif image := _IMAGE.match(line):
            open_blocks[-1].kernel = image[1]
    return open_blocks[0]
