#!/usr/bin/python3
"""The lab's GRUB: its tools, under each of their names, and the choice of a kernel at boot.

This file is installed in /usr/sbin, so it imports nothing from the lab. `make test-real-boot` has the real GRUB.
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

RUNNING = Path("/run/lab-kernel")
_ON_EL = Path("/boot/grub2").exists()
_FOLDER = Path("/boot/grub2" if _ON_EL else "/boot/grub")
_HEADER = 'if [ "${next_entry}" ] ; then\n   set default="${next_entry}"\nelse\n   set default="%s"\nfi\n'


def _newest_first(prefix: str) -> list[str]:
    releases = [file.name[len(prefix) :] for file in Path("/boot").glob(f"{prefix}*")]
    return sorted(releases, key=lambda release: [int(number) for number in re.findall(r"\d+", release)], reverse=True)


def _variables() -> dict[str, str]:
    block = _FOLDER / "grubenv"
    return dict(re.findall(r"^(\w+)=(.*)$", block.read_text() if block.exists() else "", re.MULTILINE))


def _editenv(verb: str, *words: str) -> None:
    variables = {name: value for name, value in _variables().items() if name not in words}
    variables.update(word.partition("=")[::2] for word in words if verb == "set")
    lines = ["# GRUB Environment Block", *map("=".join, variables.items())]
    (_FOLDER / "grubenv").write_text("\n".join(lines) + "\n")


def _mkconfig() -> str:
    read = "for file in /etc/default/grub /etc/default/grub.d/*.cfg; do [ ! -e $file ] || . $file; done"
    default = subprocess.check_output(["sh", "-c", f'{read}; printf %s "$GRUB_DEFAULT"'], text=True)
    header = _HEADER % ("${saved_entry}" if default == "saved" else default)
    if _ON_EL:
        return f"{header}blscfg\n"

    def entry(name: str, release: str) -> str:
        return f"menuentry 'Debian' $menuentry_id_option 'gnulinux-{name}-lab' {{\nlinux /boot/vmlinuz-{release}\n}}\n"

    releases = _newest_first("vmlinuz-")
    inner = "".join(entry(f"{release}-advanced", release) for release in releases)
    submenu = f"submenu 'More' $menuentry_id_option 'gnulinux-advanced-lab' {{\n{inner}}}\n"
    return header + entry("simple", releases[0]) + submenu


def _grubby() -> str:
    """EL has an entry for each kernel whose install got as far as the initramfs."""
    return "".join(
        f'index={index}\nkernel="/boot/vmlinuz-{release}"\ntitle="EL ({release})"\nid="lab-{release}"\n'
        for index, release in enumerate(_newest_first("initrd.img-"))
    )


def _boot() -> None:
    configuration, variables = (_FOLDER / "grub.cfg").read_text(), _variables()
    default = re.findall(r'set default="(.*)"', configuration)[-1]
    choice = variables.get("next_entry") or (variables.get("saved_entry", "") if "saved" in default else default)
    _editenv("unset", "next_entry")
    menu = re.findall(r"vmlinuz-([^\s\"]+)", _grubby() if _ON_EL else configuration)
    release = next((release for release in menu if release in choice), menu[0])
    RUNNING.write_text(release)
    command_line = RUNNING.with_name("lab-cmdline")
    command_line.write_text(f"BOOT_IMAGE=/boot/vmlinuz-{release} ro\n")
    subprocess.run(["mount", "--bind", command_line, "/proc/cmdline"], check=True)
    # modinfo asks the real kernel for its release.
    hosts = Path("/lib/modules", Path("/proc/sys/kernel/osrelease").read_text().strip())
    hosts.unlink(missing_ok=True)
    hosts.symlink_to(release)
    for file in hosts.glob("*/**/*.ko"):
        if file.stem != "nvidia":
            Path("/sys/module", file.stem).mkdir(exist_ok=True)
            Path("/sys/module", file.stem, "initstate").write_text("live\n")


def main() -> None:
    tool, arguments = Path(sys.argv[0]).name.rpartition("-")[2], sys.argv[1:]
    if tool == "editenv":
        _editenv(*arguments[1:])
    elif tool == "mkconfig":
        print(_mkconfig(), end="")
    elif tool == "grub":  # update-grub
        (_FOLDER / "grub.cfg").write_text(_mkconfig())
    elif tool == "grubby":
        print(_grubby(), end="")
    elif tool == "probe":
        print("ext2" if "--target=fs" in arguments else "")
    elif tool == "boot":
        _boot()


if __name__ == "__main__":
    main()
