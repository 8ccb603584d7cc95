"""apt and dpkg, by their command lines."""

from __future__ import annotations

import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable, Sequence

from . import apt_output, boot
from .deb_rebuild import rebuild
from .manager import Manager, unsolvable
from .model import Package, Refusal, Transaction, labels
from .selection import Selection

_INSTALL = ("install", "--yes", "--no-install-recommends", "--allow-downgrades", "--allow-change-held-packages")
_ALWAYS = ("-oAPT::Get::AutomaticRemove=false", "-oAPT::Get::Purge=false", "-oAPT::Get::Show-User-Simulation-Note=0")
_KEEP_CONFIGURATION = ("--force-confdef", "--force-confold")
_NAMES_PER_CALL = 2000
_PINNING_PACKAGE = "nvidia-driver-pinning"
_FOR_ONE_KERNEL = re.compile(r"(?!linux-image-).*nvidia")  # DGX's kernels have the flavour nvidia
_NO_UPDATE_HOOKS = "".join(f"#clear APT::Update::{h};\n" for h in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))


class Apt(Manager):
    name = "apt"
    can_recover = True
    verify_command = ("dpkg", "--verify")
    lock_files = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")

    def installed(self) -> list[Package]:
        listing = self.commands.read("dpkg-query", "--show", f"--showformat={apt_output.STATUS_FORMAT}\n")
        return apt_output.parse_installed(listing)

    def traced(self, installed: Sequence[Package]) -> list[Package]:
        entries = {entry.label: entry for entry in self._policy(installed) if entry.installed}
        return [_listed(package, entries.get(package.label)) for package in installed]

    def owners(self, path: Path) -> set[str]:
        lines = self.commands.attempt("dpkg-query", "--search", path).stdout.splitlines()
        return {name.partition(":")[0] for line in lines for name in line.partition(": ")[0].split(", ")}

    def restrictions(self) -> list[str]:
        files = [self._setting("Dir::Etc::preferences/f"), *self._pin_files()]
        return [file.read_text(errors="replace") for file in files if file.is_file()]

    def _fetch_indexes(self) -> str | None:
        """Work on a copy of the indexes: the node's own stay as they are, and their lock stays free."""
        scratch = self.commands.scratch
        skipped = shutil.ignore_patterns("lock", "partial", "auxfiles", "*Contents-*", "*Translation-*", "*dep11*")
        (scratch / "lists").mkdir(mode=0o755)
        if self._setting("Dir::State::lists/d").is_dir():
            shutil.copytree(self._setting("Dir::State::lists/d"), scratch / "lists", True, skipped, dirs_exist_ok=True)
        (scratch / "apt.conf").write_text(_NO_UPDATE_HOOKS)
        only_packages = ("-oAcquire::Languages=none", "-oAcquire::IndexTargets::deb::DEP-11::DefaultEnabled=false")
        result = self.commands.attempt("apt-get", *self._online(), "-c", scratch / "apt.conf", *only_packages, "update")
        trouble = [line for line in result.stderr.splitlines() if line.startswith(("E:", "W: Failed"))]
        return " ".join(trouble)[:400] or (None if result.ok else result.explain())

    def offers(self, is_wanted: Callable[[str], object], kernel: str = "") -> list[Package]:
        known = self.commands.read("apt-cache", *self._online(), "pkgnames").split()
        # Ubuntu keeps module packages for every kernel that it ever shipped, tens of thousands of them.
        kernels = {_abi(package.name) for package in self.installed() if package.name.startswith("linux-")}
        kernels |= {None, _abi(boot.running_kernel()), _abi(kernel)}
        names = [
            name for name in known if is_wanted(name) and (_abi(name) in kernels or not _FOR_ONE_KERNEL.match(name))
        ]
        foreign = self.commands.read("dpkg", "--print-foreign-architectures").split()
        names += [f"{name}:{arch}" for name in names for arch in foreign]
        found = []
        for start in range(0, len(names), _NAMES_PER_CALL):
            result = self.commands.attempt(
                "apt-cache", *self._online(), "show", *names[start : start + _NAMES_PER_CALL]
            )
            if result.rc not in (0, 100):  # it exits 100 when it knows none of the names, which is an answer too
                raise Refusal("package_tool_failed", f"`apt-cache show` {result.explain()}", "Repair what it reports.")
            found += apt_output.parse_offers(result.stdout)
        # Of two builds with one version, apt takes the first.
        entries = {(entry.label, entry.version): entry for entry in reversed(self._policy(found))}
        builds = {package: package for package in reversed(found)}
        return [_listed(package, entries.get((package.label, package.version))) for package in builds.values()]

    def solve(self, selection: Selection) -> Transaction:
        """apt takes the newest version of any dependency unless it is pinned. The first pin to match wins."""
        pins = [f"Package: {p.label}\nPin: version {p.version}\nPin-Priority: 1001\n" for p in selection.pins]
        sites_own = self._setting("Dir::Etc::preferences/f")
        preferences = self.commands.scratch / "preferences"
        preferences.write_bytes(
            "\n".join([*pins, ""]).encode() + (sites_own.read_bytes() if sites_own.exists() else b"")
        )
        wanted = [f"{package.label}={package.version}" for package in selection.install]
        return self._simulate(
            *self._online(), f"-oDir::Etc::preferences={preferences}", *_job(wanted, selection.remove)
        )

    def download(self, packages: Sequence[Package], folder: Path) -> str:
        """One at a time, since apt leaves the half of a file behind when a download breaks off."""
        trouble = ""
        for package in packages:
            with tempfile.TemporaryDirectory(dir=self.commands.scratch) as incoming:
                shutil.chown(incoming, "_apt")  # or apt would talk to the network as root
                wanted = f"{package.label}={package.version}"
                result = self.commands.attempt("apt-get", *self._online(), "download", wanted, cwd=Path(incoming))
                if result.ok:
                    shutil.copyfile(next(Path(incoming).iterdir()), folder / self.file_name(package))
                else:
                    trouble = trouble or f"apt-get {result.explain()}"
        return trouble

    def recover(self, package: Package, file: Path) -> None:
        cached = self._setting("Dir::Cache::archives/d") / self.file_name(package)
        if cached.exists() and self.is_intact(cached):
            shutil.copyfile(cached, file)
        else:
            rebuild(self.commands, package, file)

    def file_name(self, package: Package) -> str:
        return f"{package.name}_{package.version.replace(':', '%3a')}_{package.arch}.deb"

    def is_intact(self, file: Path) -> bool:
        return self.commands.attempt("dpkg-deb", "--contents", file).ok

    def contents(self, file: Path) -> str:
        return self.commands.read("dpkg-deb", "--contents", file)

    def preview(self, files: Sequence[Path], remove: Sequence[Package]) -> Transaction:
        return self._simulate(*self._offline(), *_job(files, remove))

    def apply(self, files: Sequence[Path], remove: Sequence[Package]) -> None:
        options = [f"-oDpkg::Options::={option}" for option in _KEEP_CONFIGURATION]
        options += ["-oDpkg::Use-Pty=0", f"-oDPkg::Lock::Timeout={max(1, int(self.commands.seconds_left()))}"]
        self.commands.change("apt-get", *self._offline(), *options, *_job(files, remove))

    def evict(self, packages: Sequence[Package]) -> None:
        # Triggers wait for the install that follows, when the packages that they belong to are whole again.
        forced = ("--force-depends", "--force-remove-reinstreq", "--no-triggers")
        self._when_free("dpkg", "--remove", *forced, *(f"{package.name}:{package.arch}" for package in packages))

    def resume(self) -> None:
        """Any write folds dpkg's journal in. `dpkg --configure -a` would also retry a build that we mean to drop."""
        self._when_free("dpkg", "--set-selections")

    def holds(self, packages: Iterable[Package]) -> set[str]:
        selections = map(str.split, self.commands.read("dpkg", "--get-selections").splitlines())
        held = (Package(*name.partition(":")[::2], "") for name, selection in selections if selection == "hold")
        return labels(held) & labels(packages)

    def hold_for(self, package: Package) -> str:
        return package.label

    def change_holds(self, release: set[str], add: set[str]) -> None:
        installed = labels(self.installed())  # with no repository, apt knows no others
        for verb, names in (("unhold", release), ("hold", add & installed)):
            if names:
                self._when_free("apt-mark", *self._offline(), verb, *sorted(names))

    def automatic(self) -> set[str]:
        return set(self.commands.read("apt-mark", *self._offline(), "showauto").split())

    def mark_automatic(self, labels: set[str]) -> None:
        self._when_free("apt-mark", *self._offline(), "auto", *sorted(labels))

    def mark_manual(self, labels: set[str]) -> None:
        self._when_free("apt-mark", *self._offline(), "manual", *sorted(labels))

    def _policy(self, packages: Sequence[Package]) -> list[apt_output.Listed]:
        if not packages:
            return []
        policy = ("apt-cache", *(self._online() if self._refreshed else self._own_indexes()), "policy")
        origins = apt_output.parse_origins(self.commands.read(*policy))
        return apt_output.parse_policy(self.commands.read(*policy, *sorted(labels(packages))), origins)

    def _pin_files(self) -> list[Path]:
        """Without that of NVIDIA's pinning package, which names the old branch and is replaced with the driver."""
        files = sorted(file for file in self._setting("Dir::Etc::preferencesparts/d").glob("*") if file.is_file())
        return [file for file in files if not any(name.startswith(_PINNING_PACKAGE) for name in self.owners(file))]

    def _site_pins(self) -> str:
        folder = self.commands.scratch / "preferences.d"
        if not folder.exists():
            folder.mkdir()
            for file in self._pin_files():
                shutil.copyfile(file, folder / file.name)
        return f"-oDir::Etc::preferencesparts={folder}"

    def _when_free(self, *argv: str) -> None:
        self.wait_until_free()
        self.commands.change(*argv)

    def _simulate(self, *arguments: str) -> Transaction:
        result = self.commands.attempt("apt-get", "--simulate", "-oDir::Log::Planner=", *arguments)
        if not result.ok:
            raise unsolvable(result.stdout.partition("unmet dependencies:")[2] + result.stderr)
        return Transaction.of(self.installed(), *apt_output.parse_simulation(result.stdout))

    def _setting(self, name: str) -> Path:
        return Path(self.commands.read("apt-config", "shell", "value", name).partition("=")[2].strip("'\n"))

    def _online(self) -> list[str]:
        scratch = self.commands.scratch
        return [
            f"-oDir::State::lists={scratch}/lists",
            f"-oDir::Cache::pkgcache={scratch}/pkgcache.bin",
            f"-oDir::Cache::srcpkgcache={scratch}/srcpkgcache.bin",
            self._site_pins(),
        ]

    def _own_indexes(self) -> list[str]:
        cache = self.commands.scratch / "own-pkgcache.bin"
        return [f"-oDir::Cache::pkgcache={cache}", "-oDir::Cache::srcpkgcache=", self._site_pins()]

    def _offline(self) -> list[str]:
        nothing = (
            "Dir::Etc::sourcelist",
            "Dir::Etc::sourceparts",
            "Dir::Etc::preferences",
            "Dir::Etc::preferencesparts",
        )
        return [*(f"-o{name}=/dev/null" for name in nothing), "-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]


def _listed(package: Package, entry: apt_output.Listed | None) -> Package:
    return replace(package, origins=entry.origins, priority=entry.priority) if entry else package


def _job(install: Iterable[str | Path], remove: Iterable[Package]) -> list[str]:
    """Given only files, apt refuses while any package lacks the evicted driver. `?false` is a name for nothing."""
    return [*_ALWAYS, *_INSTALL, "?false", *map(str, install), *(f"{package.label}-" for package in remove)]


def _abi(name: str) -> str | None:
    """The kernel build that a package is for, such as 6.8.0-60."""
    match = re.search(r"(?<![\d.])\d{1,2}\.\d+\.\d+-\d+", name)
    return match[0] if match else None
