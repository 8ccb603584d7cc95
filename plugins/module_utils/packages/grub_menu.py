"""Read GRUB's configuration, its environment block and grubby's list, and pick an entry as GRUB would."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator, Sequence

_ENTRY = re.compile(r"""(menuentry|submenu)\s+(['"])(.*?)\2(.*)\{$""")
_ENTRY_ID = re.compile(r"""(?:\$menuentry_id_option|--id)[\s=]+['"]?([^\s'"]+)""")
_IMAGE = re.compile(r"linux\w*\s+\S*vmlinu[xz]-(\S+)")
_DEFAULT = re.compile(r"""^\s*set default=["']?(.*?)["']?\s*$""", re.MULTILINE)
# EL has this in every configuration. It sets the default only on systems that count their boots.
_BOOT_COUNTING = re.compile(r"^### BEGIN (\S*_fallback_counting) ###$.*?^### END \1 ###$", re.MULTILINE | re.DOTALL)


@dataclass
class Entry:
    title: str = ""
    id: str = ""
    kernel: str | None = None
    children: list[Entry] = field(default_factory=list)


class Menu:
    def __init__(self, configuration: str, environment: str, bls_entries: Sequence[Entry] = ()) -> None:
        self.variables: dict[str, str] = dict(re.findall(r"^(\w+)=(.*)$", environment, re.MULTILINE))
        self._top = _tree(configuration, bls_entries)
        defaults = _DEFAULT.findall(_BOOT_COUNTING.sub("", configuration))
        usual = [value for value in defaults if not re.search("next_entry|prev_entry", value)]
        self._setting = usual[-1] if usual else "0"
        self.follows_saved_entry = "saved_entry" in self._setting
        # The stock header sets the default in an `if` and its `else`. A later line would override both.
        self.follows_next_entry = any("next_entry" in value for value in defaults[-2:])

    def default(self) -> Entry:
        return self.chosen_by(self.variables.get("saved_entry", "") if self.follows_saved_entry else self._setting)

    def next(self) -> Entry:
        once = self.variables.get("next_entry")
        return self.chosen_by(once) if once and self.follows_next_entry else self.default()

    def paths(self) -> Iterator[tuple[str, Entry]]:
        """Each entry, with a name for it that does not move when kernels come and go."""
        return _paths(self._top, "")

    def chosen_by(self, choice: str) -> Entry:
        entry = self._top
        for step in (choice or "0").split(">"):
            named = (child for index, child in enumerate(entry.children) if step in (str(index), child.title, child.id))
            # GRUB starts the first entry when the default names none.
            entry = next(named, entry.children[0] if entry.children else entry)
        while entry.children:
            entry = entry.children[0]
        return entry


def parse_grubby(text: str) -> list[Entry]:
    """The output of `grubby --info=ALL`, which is in the menu's order."""
    entries = []
    for block in re.split(r"^index=.*$", text, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r'^(\w+)="(.*)"$', block, re.MULTILINE))
        image = _IMAGE.match(f"linux {fields.get('kernel', '')}")
        entries.append(Entry(fields.get("title", ""), fields.get("id", ""), image[1] if image else None))
    return entries


def _paths(parent: Entry, prefix: str) -> Iterator[tuple[str, Entry]]:
    for entry in parent.children:
        if entry.id and entry.children:
            yield from _paths(entry, f"{prefix}{entry.id}>")
        elif entry.id:
            yield prefix + entry.id, entry


def _tree(configuration: str, bls_entries: Sequence[Entry]) -> Entry:
    open_blocks = [Entry()]
    for line in map(str.strip, configuration.splitlines()):
        if heading := _ENTRY.match(line):
            entry = Entry(heading[3], next(iter(_ENTRY_ID.findall(heading[4])), ""))
            open_blocks[-1].children.append(entry)
            open_blocks.append(entry)
        elif line == "}" and len(open_blocks) > 1:
            open_blocks.pop()
        elif line == "blscfg":
            open_blocks[-1].children += bls_entries
        elif image := _IMAGE.match(line):
            open_blocks[-1].kernel = image[1]
    return open_blocks[0]
