"""dnf and rpm, by their command lines: the Python that runs this may have no dnf bindings."""

from __future__ import annotations

import configparser
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable, Sequence

from .. import storage
from . import dnf_output
from .commands import Commands
from .manager import Manager, unsolvable
from .model import Package, Refusal, Transaction
from .selection import Selection

_MODULE = "nvidia-driver"
_MODULE_STATE = Path(f"/etc/dnf/modules.d/{_MODULE}.module")
_LOCK_SETTINGS = Path("/etc/dnf/plugins/versionlock.conf")
# Streams and locks hide versions, and stay as they are until the install; so look past them.
_DNF = ("dnf", "--disableplugin=versionlock", "--color=never")
_ONLINE = ("--setopt=*.module_hotfixes=1",)
# An exclude decides what is planned. It must not hide the way back.
_PAST_EXCLUDES = "--disableexcludes=all"
_OFFLINE = ("--disablerepo=*", _PAST_EXCLUDES)
_RESTRICTION = re.compile(r"^(?:exclude|excludepkgs|includepkgs|priority)\s*=.*(?:\n[ \t].*)*", re.MULTILINE)
_USUAL_PRIORITY = 99
_ABOVE_APT_S_SCALE = 1_000_000  # like apt's priorities over 1000, dnf's win over any version
_EXACTLY = (
    *("--setopt=install_weak_deps=0", "--setopt=clean_requirements_on_remove=0", "--setopt=strict=1"),
    "--setopt=installonly_limit=0",  # or a new kernel pushes an old one out
)


class Dnf(Manager):
    name = "dnf"
    verify_command = ("rpm", "--verify", "--nodeps", "--noscripts")
    lock_files = ("/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock")

    def __init__(self, commands: Commands) -> None:
        super().__init__(commands)
        self._offers: list[Package] = []

    def installed(self) -> list[Package]:
        return dnf_output.parse_packages(self.commands.read("rpm", "-qa", "--qf", dnf_output.INSTALLED_FORMAT))

    def require_usable(self) -> None:
        if self.commands.find("dnf").name == "dnf5":
            raise Refusal(
                "system_unsupported",
                "This node's dnf is dnf5. Only dnf 4 is supported, whose transactions and locks are different.",
                "Give the site's own install and rollback tasks.",
            )
        _lock_list()

    def owners(self, path: Path) -> set[str]:
        answer = self.commands.attempt("rpm", "--query", "--file", "--qf", "%{name}\n", path)
        return set(answer.stdout.split()) if answer.ok else set()

    def restrictions(self) -> list[str]:
        files = [*Path("/etc/dnf").glob("dnf.conf"), *sorted(Path("/etc/yum.repos.d").glob("*.repo"))]
        settings = [found for file in files for found in _RESTRICTION.findall(file.read_text(errors="replace"))]
        return settings + [line for line in _lock_lines() if line.startswith("!")]

    def _fetch_indexes(self) -> str | None:
        query = ("--setopt=*.skip_if_unavailable=1", "repoquery", "--qf", dnf_output.OFFER_FORMAT)
        result = self.commands.attempt(*_DNF, *_ONLINE, _PAST_EXCLUDES, "--refresh", *query)
        self._offers = dnf_output.parse_packages(result.stdout)
        if self._offers and self.restrictions():
            allowed = dnf_output.parse_packages(self.commands.read(*_DNF, *_ONLINE, *query))
            self._offers = self._restricted({(package, package.origins) for package in allowed})
        return None if result.ok and "Failed to download metadata" not in result.stderr else result.explain()

    def _restricted(self, allowed: set[tuple[Package, tuple[str, ...]]]) -> list[Package]:
        priorities = dnf_output.parse_priorities(self.commands.read(*_DNF, "config-manager", "--dump", "*"))
        bans = [line for line in _lock_lines() if line.startswith("!")]
        return [
            replace(
                offer,
                priority=_ABOVE_APT_S_SCALE - priorities.get(offer.origins[0], _USUAL_PRIORITY),
                left_out="is excluded"
                if (offer, offer.origins) not in allowed or dnf_output.is_banned(offer, bans)
                else "",
            )
            for offer in self._offers
        ]

    def offers(self, is_wanted: Callable[[str], object], kernel: str = "") -> list[Package]:
        return [package for package in self._offers if is_wanted(package.name)]

    def solve(self, selection: Selection) -> Transaction:
        wanted = set(selection.install).difference(self.installed())
        # With no key imported, even a dry run would stop, and print the repository's password.
        dry = (*_ONLINE, "--setopt=*.gpgcheck=0")
        return self._resolve(dry, [_spec(package) for package in sorted(wanted)], selection.remove)

    def download(self, packages: Sequence[Package], folder: Path) -> str:
        """dnf checks a signature only when it installs from a repository, which these packages will not be."""
        download = (*_DNF, *_ONLINE, _PAST_EXCLUDES, "download", f"--destdir={folder}")
        result = self.commands.attempt(*download, *map(_spec, packages))
        trouble = "" if result.ok else f"dnf {result.explain()}"
        signed = {origin: self._demands_signatures(origin) for origin in {p.origins[0] for p in packages}}
        for package in packages:
            file = folder / self.file_name(package)
            if not (self._is_signed(file) if signed[package.origins[0]] else self.is_intact(file)):
                file.unlink(missing_ok=True)
                trouble = trouble or f"{file.name} is damaged, or is not signed by a key that rpm has imported"
        return trouble

    def file_name(self, package: Package) -> str:
        return f"{_without_epoch(package)}.rpm"

    def is_intact(self, file: Path) -> bool:
        return self.commands.attempt("rpmkeys", "--checksig", "--nosignature", file).ok

    def contents(self, file: Path) -> str:
        return self.commands.read("rpm", "--query", "--list", "--package", "--nosignature", file)

    def preview(self, files: Sequence[Path], remove: Sequence[Package]) -> Transaction:
        return self._resolve(_OFFLINE, list(map(str, files)), remove)

    def apply(self, files: Sequence[Path], remove: Sequence[Package]) -> None:
        self.commands.change(*_DNF, *_OFFLINE, *_EXACTLY, "--assumeyes", "shell", self._script(map(str, files), remove))

    def evict(self, packages: Sequence[Package]) -> None:
        self.wait_until_free()
        self.commands.change("rpm", "--erase", "--nodeps", "--allmatches", *map(_without_epoch, packages))

    def holds(self, packages: Iterable[Package]) -> set[str]:
        names = {package.name for package in packages}
        return {line for line in _lock_lines() if any(dnf_output.lock_bears_on(line, name) for name in names)}

    def hold_for(self, package: Package) -> str:
        return f"{package.name}-{'' if ':' in package.version else '0:'}{package.version}.*"

    def change_holds(self, release: set[str], add: set[str]) -> None:
        """`dnf versionlock` needs the repository, and cannot put a site's own patterns back."""
        kept = [line for line in _lock_lines() if line not in release]
        self._write(_lock_list(), "".join(f"{line}\n" for line in [*kept, *sorted(add)]))

    def stream(self) -> str | None:
        return _read_settings(_MODULE_STATE).get(_MODULE, "stream", fallback=None) or None

    def offered_streams(self) -> set[str]:
        return dnf_output.parse_streams(self.commands.attempt(*_DNF, "module", "list", _MODULE).stdout, _MODULE)

    def switch_stream(self, stream: str) -> None:
        """`dnf module switch-to` needs the repository, and would move on to the stream's newest version."""
        self._write(_MODULE_STATE, re.sub(r"(?m)^stream *=.*$", f"stream={stream}", _MODULE_STATE.read_text()))

    def _write(self, path: Path, text: str) -> None:
        self.commands.changed = True
        storage.write_atomically(path, text.encode(), 0o644)

    def _is_signed(self, file: Path) -> bool:
        """A file with no signature at all passes rpm's check, as "digests OK"."""
        check = self.commands.attempt("rpmkeys", "--checksig", file)
        return check.ok and "signatures OK" in check.stdout

    def _demands_signatures(self, repository: str) -> bool:
        settings = self.commands.read(*_DNF, "config-manager", "--dump", repository)
        return not re.search(r"(?m)^gpgcheck = (0|False)$", settings)

    def _resolve(self, where: Sequence[str], install: Sequence[str], remove: Sequence[Package]) -> Transaction:
        """`dnf shell` exits 0 even when it gives up on a package, so count what it would bring in."""
        script = self._script(install, remove)
        result = self.commands.attempt(*_DNF, *where, *_EXACTLY, "--verbose", "--assumeno", "shell", script)
        incoming, removed = dnf_output.parse_resolution(result.stdout)
        arriving = {name for package in incoming for name in (_spec(package), self.file_name(package))}
        if not arriving.issuperset(Path(wanted).name for wanted in install):
            problem = re.search(
                r"Problem(?: \d+)?:.*?(?=\n=|\n-->|\Z)", f"{result.stdout}\n={result.stderr}", re.DOTALL
            )
            raise unsolvable(problem[0] if problem else f"dnf {result.explain()}")
        return Transaction.of(self.installed(), incoming, removed)

    def _script(self, install: Iterable[str], remove: Sequence[Package]) -> Path:
        """`dnf shell` is dnf's only way to install and remove in one transaction."""
        jobs = {"install": list(install), "remove": [_spec(package) for package in remove]}
        script = self.commands.scratch / "transaction.dnf"
        script.write_text("".join(f"{shlex.join([verb, *specs])}\n" for verb, specs in jobs.items() if specs) + "run\n")
        return script


def _spec(package: Package) -> str:
    return f"{package.name}-{package.version}.{package.arch}"


def _without_epoch(package: Package) -> str:
    return f"{package.name}-{package.version.rpartition(':')[2]}.{package.arch}"


def _read_settings(path: Path) -> configparser.ConfigParser:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    settings.read(path)
    return settings


def _lock_list() -> Path:
    settings = _read_settings(_LOCK_SETTINGS)
    if not (settings.has_option("main", "locklist") and settings.getboolean("main", "enabled", fallback=True)):
        raise Refusal(
            "cannot_hold",
            "dnf's versionlock plugin is missing or disabled, so a later `dnf upgrade` could split the driver.",
            f"Install python3-dnf-plugin-versionlock, and enable it in {_LOCK_SETTINGS}.",
        )
    return Path(settings["main"]["locklist"])


def _lock_lines() -> list[str]:
    return _lock_list().read_text().splitlines() if _lock_list().exists() else []
