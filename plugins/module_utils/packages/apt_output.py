"""Parse what dpkg and apt print."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator, Mapping

from .model import RELEASE, Package, release_in

_ABSENT = ("not-installed", "config-files")
_SETTLED = ("installed", "triggers-pending", "triggers-awaited")
# Ubuntu's precompiled modules have their kernel's version; the driver's shows only in this dependency.
_BUILT_FOR = re.compile(rf"nvidia-kernel-common\S* \(>?= ({RELEASE})")
_INSTALL = re.compile(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+) .*?\[([\w-]+)\]\)", re.MULTILINE)
_REMOVE = re.compile(r"^(?:Remv|Purg) (\S+)", re.MULTILINE)
_TABLE_ENTRY = re.compile(r"^ (\*\*\*|   ) (\S+) (-?\d+).*((?:\n {6,}.*)*)", re.MULTILINE)

STATUS_FORMAT = "".join(
    f"{name}: ${{{name}}}\n"
    for name in ("Package", "Architecture", "Version", "Status", "Maintainer", "Installed-Size", "Depends")
)


@dataclass(frozen=True)
class Listed:
    """One entry of a package's version table."""

    label: str
    version: str
    installed: bool
    priority: int
    origins: tuple[str, ...]


def parse_origins(text: str) -> dict[str, str]:
    """From `apt-cache policy`: the Origin of each index, or its address if its repository declares none."""
    origins = {}
    for index, release in re.findall(r"^ *-?\d+ (\S+ .*)(?:\n +release (.*))?", text, re.MULTILINE):
        origin = re.search(r"(?:^|,)o=(.+?)(?=,[a-z]=|$)", release)
        origins[index.strip()] = origin[1] if origin else index.split()[0]
    return origins


def parse_policy(text: str, origins: Mapping[str, str]) -> list[Listed]:
    """From `apt-cache policy NAME...`. Two builds with one version have an entry each."""
    entries = []
    for label, table in re.findall(r"^(\S+):\n((?: .*\n?)*)", text, re.MULTILINE):
        for mark, version, priority, lines in _TABLE_ENTRY.findall(table):
            indexes = (line.strip().partition(" ")[2] for line in lines.splitlines())
            found = sorted({origins[index] for index in indexes if index in origins})
            entries.append(Listed(label, version, mark == "***", int(priority), tuple(found)))
    return entries


def stanzas(text: str) -> Iterator[dict[str, str]]:
    for block in text.split("\n\n"):
        fields = re.findall(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", block, re.MULTILINE)
        if fields:
            yield dict(fields)


def parse_installed(text: str) -> list[Package]:
    return [_package(s) for s in stanzas(text) if s.get("Version") and _state(s) not in _ABSENT]


def parse_offers(text: str) -> list[Package]:
    """apt-cache also shows an installed version that no repository has, but without a file."""
    return [_package(stanza) for stanza in stanzas(text) if "Filename" in stanza]


def parse_simulation(text: str) -> tuple[list[Package], list[str]]:
    """What would be installed, and the labels of what would be removed."""
    incoming = [Package(name, arch, version) for name, version, arch in _INSTALL.findall(text)]
    return incoming, _REMOVE.findall(text)


def _state(stanza: dict[str, str]) -> str:
    return stanza.get("Status", "installed").rpartition(" ")[2]


def _package(stanza: dict[str, str]) -> Package:
    name, version = stanza.get("Package", ""), stanza.get("Version", "")
    built_for = _BUILT_FOR.search(stanza.get("Depends", "")) if name.startswith("linux-") else None
    return Package(
        name,
        stanza.get("Architecture", ""),
        version,
        release=built_for[1] if built_for else release_in(version),
        maintainer=stanza.get("Maintainer", ""),
        download_bytes=_number(stanza.get("Size", "")),
        installed_bytes=_number(stanza.get("Installed-Size", "")) * 1024,
        settled=_state(stanza) in _SETTLED and "reinstreq" not in stanza.get("Status", ""),
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
