"""Confirm from the files, not from an exit code, that the next boot will load the right module."""

from __future__ import annotations

import contextlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import signing
from .commands import Commands
from .driver import Driver, fill
from .model import Refusal, listing
from .names import Names

_BUILD_LOG_LINES = 40


@dataclass(frozen=True)
class Module:
    path: str
    version: str
    flavour: str
    signed: bool


@dataclass(frozen=True)
class _InitramfsTool:
    image: str
    unpack: tuple[str, ...]  # into the current folder
    rebuild: tuple[str, ...]


_INITRAMFS_TOOLS = (
    _InitramfsTool(
        "/boot/initrd.img-{kernel}", ("unmkinitramfs", "{image}", "."), ("update-initramfs", "-u", "-k", "{kernel}")
    ),
    _InitramfsTool(
        "/boot/initrd.img-{kernel}", ("lsinitrd", "--unpack", "{image}"), ("dracut", "--force", "{image}", "{kernel}")
    ),
    _InitramfsTool(
        "/boot/initramfs-{kernel}.img",
        ("lsinitrd", "--unpack", "{image}"),
        ("dracut", "--force", "{image}", "{kernel}"),
    ),
)


def parse_modinfo(text: str) -> Module:
    fields = dict(re.findall(r"^(\w+):[ \t]*(.*)$", text, re.MULTILINE))
    flavour = "open" if "GPL" in fields.get("license", "") else "proprietary"
    return Module(fields.get("filename", ""), fields.get("version", ""), flavour, bool(fields.get("signer")))


def modules_on_disk(commands: Commands, file_names: list[str], kernel: str) -> list[Module]:
    answers = (commands.attempt("modinfo", "-k", kernel, name) for name in file_names)
    return [parse_modinfo(answer.stdout) for answer in answers if answer.ok]


def note_build_log(commands: Commands, name: str, version: str) -> None:
    """A rollback deletes DKMS's own copy."""
    for log in Path("/var/lib/dkms").glob(f"{name}/{version}/build/make.log"):
        commands.note("\n".join([f"==> {log}", *log.read_text(errors="replace").splitlines()[-_BUILD_LOG_LINES:], ""]))


def build_afresh(commands: Commands, name: str, version: str, kernel: str) -> str:
    """Says what went wrong, if anything. `dkms install` alone, even when forced, reuses an earlier build."""
    which = ("-m", name, "-v", version, "-k", kernel)
    with contextlib.suppress(Refusal):  # it may never have been added
        commands.change("dkms", "remove", *which)
    try:
        commands.change("dkms", "install", "--force", *which)
    except Refusal as refusal:
        if refusal.finding.code != "transaction_failed":
            raise
        return refusal.finding.message
    return ""


def require_signed(modules: list[Module]) -> None:
    if unsigned := [module.path for module in modules if not module.signed]:
        raise Refusal(
            "module_unsigned",
            f"{unsigned[0]} is not signed, and the kernel loads only signed modules.",
            "Set up signing in /etc/dkms/framework.conf, or use precompiled modules.",
        )


def _strangers(modules: list[Module], driver: Driver) -> list[str]:
    return [
        f"{module.path} ({module.flavour} {module.version})"
        for module in modules
        if (module.version, module.flavour) != (driver.version, driver.flavour)
    ]


def ensure_module(commands: Commands, driver: Driver, names: Names, kernel: str) -> None:
    file_names = fill(names.module_files, driver.version, kernel)
    modules = modules_on_disk(commands, file_names, kernel)
    if driver.modules == "dkms" and (not modules or _strangers(modules, driver)):
        # Packages build for the running or the newest kernel, and neither need be the one that boots.
        for recipe in Path("/usr/src").glob(f"nvidia*-{driver.version}/dkms.conf"):
            name = recipe.parent.name.rpartition("-")[0]
            build_afresh(commands, name, driver.version, kernel)  # the verdict comes from the files
        modules = modules_on_disk(commands, file_names, kernel)
    if not modules:
        raise Refusal(
            "module_missing",
            f"The packages of driver {driver.version} are installed, but kernel {kernel} has no NVIDIA module.",
            "Read the log for the build's error. The driver may not support this kernel.",
        )
    if strangers := _strangers(modules, driver):
        raise Refusal(
            "module_mismatch",
            f"Kernel {kernel} would load {listing(strangers)}, not {driver.flavour} {driver.version}.",
            "Read the log for a failed build. If no package owns that file, remove it and run depmod.",
        )
    if signing.signatures_enforced():
        require_signed(modules)


def has_initramfs(kernel: str) -> bool:
    return any(Path(tool.image.format(kernel=kernel)).exists() for tool in _INITRAMFS_TOOLS)


def ensure_initramfs(commands: Commands, driver: Driver, names: Names, kernel: str, outdated: bool = False) -> None:
    file_names = fill(names.module_files, driver.version, kernel)
    present = [tool for tool in _INITRAMFS_TOOLS if Path(tool.image.format(kernel=kernel)).exists()]
    if not present:
        return  # the node boots without one, or over the network
    tool = next((tool for tool in present if commands.has(tool.unpack[0])), present[0])
    image = tool.image.format(kernel=kernel)
    unpack, rebuild = ([w.format(kernel=kernel, image=image) for w in argv] for argv in (tool.unpack, tool.rebuild))
    if not outdated and not _strangers(_packed_modules(commands, unpack, file_names), driver):
        return
    commands.change(*rebuild)
    if strangers := _strangers(_packed_modules(commands, unpack, file_names), driver):
        raise Refusal(
            "initramfs_stale",
            f"Even after a rebuild, {image} holds {listing(strangers)}, which would load in place of {driver.version}.",
            f"Find what puts it there, then run `{' '.join(rebuild)}`.",
        )


def _packed_modules(commands: Commands, unpack: list[str], file_names: list[str]) -> list[Module]:
    """Debian names the module after its branch, so the old one may go by a name that the new one does not."""
    core = re.compile(rf"({'|'.join(map(re.escape, file_names))}|nvidia(-current|-tesla)?(-\d+|-open)?)\.ko(\.\w+)?")
    with tempfile.TemporaryDirectory(dir=commands.scratch) as folder:
        commands.read(*unpack, cwd=Path(folder))
        files = [file for file in Path(folder).rglob("*.ko*") if core.fullmatch(file.name)]
        return [parse_modinfo(commands.read("modinfo", file).replace(folder, "")) for file in files]
