"""What the catalogue of findings is made of. `make docs` writes docs/findings.md from the files beside this one.

Ansible ships a module with all that it imports, so no file here imports the whole catalogue.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..findings import Finding, Severity
from ..text import printable

MESSAGE_LIMIT = 1000  # characters

# tools/findings_page.py says what each means.
Class = Literal["environment", "may settle", "will not settle", "diagnosed", "memory fault", "ddp fault", "not begun"]


@dataclass(frozen=True)
class Entry:
    code: str
    severity: Severity
    cause: str  # Markdown
    action: str  # plain text
    classes: tuple[Class, ...] = ()
    only_warns: str = ""  # when a failure is a warning instead: "if ..."


class Section:
    def __init__(self, title: str, *entries: Entry, intro: str = "") -> None:
        self.title, self.entries, self.intro = title, entries, intro


class Catalog:
    def __init__(self, *sections: Section) -> None:
        self.sections = sections
        self.entries = {entry.code: entry for section in sections for entry in section.entries}

    def codes(self, name: Class) -> set[str]:
        return {code for code, entry in self.entries.items() if name in entry.classes}

    def finding(self, code: str, message: str, gpu: str | None = None, subject: str = "") -> Finding:
        entry = self.entries[code]
        return Finding(code, entry.severity, printable(message[:MESSAGE_LIMIT]), entry.action, gpu, subject)
