"""GRUB as Debian and as EL set it up: where its files are, and how a default is kept while kernels are installed."""

from __future__ import annotations

import os
import re
import shlex
import stat
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from .. import storage
from ..gpu import host
from .commands import Commands
from .grub_menu import Entry, Menu, parse_grubby
from .model import Refusal

# Each decides a coming boot. Old grub-reboot set the second, Ubuntu's retry the third, EL's kernel hooks the last.
_PASSING_CHOICES = ("next_entry", "prev_saved_entry", "prev_entry", "tmp_saved_entry")


class Grub(ABC):
    prefix: str  # of its tools' names
    tools: tuple[str, ...] = ("editenv", "probe")

    def __init__(self, commands: Commands, configuration: Path) -> None:
        self.commands = commands
        self.configuration = configuration.resolve()
        self.environment = self.configuration.with_name("grubenv")

    @abstractmethod
    def menu(self) -> Menu: ...

    @abstractmethod
    def path_of(self, menu: Menu, release: str) -> str | None:
        """The name of the kernel's ordinary entry."""

    @abstractmethod
    def obstacle(self, menu: Menu) -> tuple[str, str] | None:
        """What keeps us from choosing the default, and what to do about it."""

    @abstractmethod
    def pin(self, release: str) -> None:
        """Make it the default, in a way that installing a kernel does not change."""

    @abstractmethod
    def unpin(self, release: str) -> Path | None:
        """Make it the default by the site's own settings. If they cannot, return the file of ours that stays."""

    def entry(self, release: str) -> str:
        require_image(release)
        path = self.path_of(self.menu(), release)
        if not path:
            raise _missing(release, "no entry in the menu")
        return path

    def set_variable(self, name: str, value: str) -> None:
        if self.menu().variables.get(name) != value:
            self._edit_environment("set", f"{name}={value}")

    def clear_once(self) -> None:
        variables = self.menu().variables
        if names := [name for name in _PASSING_CHOICES if variables.get(name)]:
            self._edit_environment("unset", *names)

    def _edit_environment(self, *arguments: str) -> None:
        self.commands.change(f"{self.prefix}-editenv", self.environment, *arguments)
        self._flush(self.environment)

    def _flush(self, file: Path) -> None:
        """GRUB does not read a file system's journal, so an fsync is not enough for it."""
        self.commands.read("sync", "--file-system", file)

    def _write(self, file: Path, text: str) -> None:
        if text != _text(file):
            self.commands.changed = True
            self.commands.note(f"Writing {file}\n")
            mode = stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644
            file.parent.mkdir(mode=0o755, exist_ok=True)
            storage.write_atomically(file.resolve(), text.encode(errors="surrogateescape"), mode)


class DebianGrub(Grub):
    """The pin is a file of our own, which update-grub reads after the site's."""

    prefix = "grub"
    tools = (*Grub.tools, "mkconfig", "script-check")
    _WITHOUT_PIN = "GPUFLEET_WITHOUT_PIN"

    def __init__(self, commands: Commands) -> None:
        super().__init__(commands, host.ROOT / "boot/grub/grub.cfg")
        self._pin = host.ROOT / "etc/default/grub.d/zzz-gpufleet.cfg"

    def menu(self) -> Menu:
        return Menu(_text(self.configuration), _text(self.environment))

    def path_of(self, menu: Menu, release: str) -> str | None:
        ordinary = f"gnulinux-{release}-advanced-"
        return next((path for path, entry in menu.paths() if entry.id.startswith(ordinary)), None)

    def obstacle(self, menu: Menu) -> tuple[str, str] | None:
        if menu.default().id.startswith("gnulinux-"):
            return None
        return (
            f"GRUB's default is '{menu.default().title}', which update-grub would not make for a new kernel",
            "Move its options to /etc/default/grub, and make an ordinary entry the default.",
        )

    def entry(self, release: str) -> str:
        if release in images() and not self.path_of(self.menu(), release):
            self._install(self._generate())  # an install was killed before its update-grub
        return super().entry(release)

    def pin(self, release: str) -> None:
        pinned_before = self._pin.exists()
        setting = f'set default="{self._write_pin(release)}"'
        if setting in _text(self.configuration):
            return
        try:
            generated = self._generate()
            if setting not in generated:
                raise Refusal(
                    "boot_default_not_set",
                    f"update-grub does not follow the GRUB_DEFAULT in {self._pin}.",
                    "Look for a later file in that folder that sets it, or a changed /etc/grub.d/00_header.",
                )
        except Refusal:
            if not pinned_before:
                self._pin.unlink()
            raise
        self._install(generated)

    def unpin(self, release: str) -> Path | None:
        if not self._pin.exists() and self.menu().default().kernel == release:
            return None
        self.entry(release)
        sites = self._generate(f"{self._WITHOUT_PIN}=1")
        menu = Menu(sites, _text(self.environment))
        path = self.path_of(menu, release)
        if menu.follows_saved_entry and menu.default().kernel != release and path:
            self.set_variable("saved_entry", path)
            menu = Menu(sites, _text(self.environment))
        if menu.default().kernel != release:
            self.pin(release)
            return self._pin
        if self._pin.exists():
            # Wherever this is killed, a later update-grub must not bring back the kernel that was pinned before.
            self._write_pin(release)
        self._install(sites)
        self._pin.unlink(missing_ok=True)
        return None

    def _write_pin(self, release: str) -> str:
        path = self.entry(release)
        self._write(
            self._pin,
            f"# gpufleet.driver keeps kernel {release} as the default. To end that, remove this file and run\n"
            f'# update-grub.\n[ -n "${{{self._WITHOUT_PIN}:-}}" ] || GRUB_DEFAULT={shlex.quote(path)}\n',
        )
        return path

    def _generate(self, *variables: str) -> str:
        # To its output, since update-grub overwrites grub.cfg in place, and a kill there leaves half a menu.
        generated = self.commands.read("env", *variables, "grub-mkconfig")
        with tempfile.NamedTemporaryFile(prefix="grub.cfg-", buffering=0) as draft:
            draft.write(generated.encode())
            self.commands.read("grub-script-check", draft.name)
        return generated

    def _install(self, configuration: str) -> None:
        self._write(self.configuration, configuration)
        self._flush(self.configuration)


class BlsGrub(Grub):
    """The default is saved_entry. The pin is a last line in the files that tell a new kernel to take it over."""

    prefix = "grub2"
    _MARK = "  # gpufleet.driver, until its kernel update ends"
    _SITES_POSITION = "gpufleet_position"  # a site whose saved_entry was 0 wants its newest kernel

    def __init__(self, commands: Commands) -> None:
        # With UEFI, EL 8 keeps the configuration and the environment on the EFI partition.
        on_efi = host.ROOT / "etc/grub2-efi.cfg"
        efi = (host.ROOT / "sys/firmware/efi").exists() and on_efi.exists()
        super().__init__(commands, on_efi if efi else host.ROOT / "boot/grub2/grub.cfg")
        self._kernel_settings = host.ROOT / "etc/sysconfig/kernel"
        self._grub_settings = host.ROOT / "etc/default/grub"
        self._entries: list[Entry] | None = None

    def menu(self) -> Menu:
        if self._entries is None:
            self._entries = parse_grubby(self.commands.attempt("grubby", "--info=ALL").stdout)
        # Without a configuration, grubby's own view is all that there is.
        configuration = _text(self.configuration) or "set default=${saved_entry}\nblscfg\n"
        return Menu(configuration, _text(self.environment), self._entries)

    def path_of(self, menu: Menu, release: str) -> str | None:
        paths = [path for path, entry in menu.paths() if entry.kernel == release]
        # A cloned image may also have entries under another machine's id, and MAKEDEBUG adds a second one.
        preferred = [menu.default().id, f"{host.read_text('etc/machine-id')}-{release}"]
        ordinary = [path for path in paths if path.endswith(release)]
        return next((path for path in (*preferred, *ordinary, *paths) if path in paths), None)

    def obstacle(self, menu: Menu) -> tuple[str, str] | None:
        remake = f"in {self._grub_settings}, and run `grub2-mkconfig -o {self.configuration}`."
        if not re.search(r"^\s*blscfg\s*$", _text(self.configuration), re.MULTILINE):
            return "GRUB does not read /boot/loader/entries", f"Set GRUB_ENABLE_BLSCFG=true {remake}"
        if not menu.follows_saved_entry:
            return "GRUB does not follow the default that grubby sets", f"Set GRUB_DEFAULT=saved {remake}"
        return None

    def pin(self, release: str) -> None:
        path = self.entry(release)
        self._override(self._kernel_settings, "UPDATEDEFAULT", "no")
        self._override(self._grub_settings, "GRUB_UPDATE_DEFAULT_KERNEL", "false")
        if (position := self.menu().variables.get("saved_entry") or "0").isdigit():
            self.set_variable(self._SITES_POSITION, position)
        self.set_variable("saved_entry", path)

    def unpin(self, release: str) -> Path | None:
        path, menu = self.entry(release), self.menu()
        position = menu.variables.get(self._SITES_POSITION)
        if position and menu.chosen_by(position).kernel == release:
            self.set_variable("saved_entry", position)
            self._edit_environment("unset", self._SITES_POSITION)
        elif menu.default().kernel != release:
            self.set_variable("saved_entry", path)
        for file in (self._kernel_settings, self._grub_settings):
            self._rewrite(file, self._sites_part(file))
        return None

    def _override(self, file: Path, name: str, value: str) -> None:
        text = self._sites_part(file)
        if re.search(rf"^[^#\n]*\b{name}=", text, re.MULTILINE):
            self._rewrite(file, f"{text}\n{name}={value}{self._MARK}\n")

    def _sites_part(self, file: Path) -> str:
        text = re.sub(rf"\n\w+=\w+{re.escape(self._MARK)}\n\Z", "", _text(file))
        # The site may have added lines after ours.
        return re.sub(rf"^\w+=\w+{re.escape(self._MARK)}(\n|\Z)", "", text, flags=re.MULTILINE)

    def _rewrite(self, file: Path, text: str) -> None:
        """EL 9 makes the kernel's command line anew when /etc/default/grub looks newer, so the time stays."""
        if text != _text(file):
            before = file.stat()
            self._write(file, text)
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def detect(commands: Commands) -> Grub | None:
    if commands.has("grubby"):
        return BlsGrub(commands)
    debian = DebianGrub(commands)
    return debian if debian.configuration.exists() else None


def images() -> list[str]:
    """The releases of the kernels in /boot."""
    names = (image.name for image in (host.ROOT / "boot").glob("vmlinu[xz]-*"))
    return [name.partition("-")[2] for name in names if "rescue" not in name]


def require_image(release: str) -> None:
    if release not in images():
        raise _missing(release, "no image in /boot")


def _missing(release: str, what: str) -> Refusal:
    return Refusal(
        "boot_entry_missing", f"GRUB cannot start kernel {release}: it has {what}.", "Install its package again."
    )


def _text(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape") if file.exists() else ""
