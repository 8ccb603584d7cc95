"""Driver versions. They stay text, since 580.105.08 has a leading zero and 570.10 is not 570.1."""

from __future__ import annotations

import re

_TARGET = re.compile(r"[RrVv]?([1-9][0-9]{2,3}(?:\.[0-9]{2,3}){0,2})")
# As apt and dnf print it: 3:580.105.08-1.el9. The source decides which of its builds is installed.
_OF_A_PACKAGE = re.compile(r"(?:[0-9]:)?([1-9][0-9]{2,3}(?:\.[0-9]{2,3}){1,2})(?:-[0-9][0-9A-Za-z.+~_]*)?")


def parse_target(value: object) -> str:
    """A branch or a full version, as people type it."""
    if isinstance(value, float):
        raise ValueError(f"YAML read the version as the number {value}, which drops a final zero. Put it in quotes.")
    text = str(value).strip()
    match = _TARGET.fullmatch(text) or _OF_A_PACKAGE.fullmatch(text)
    if not match:
        raise ValueError(f'{value!r} is not a driver branch like "580" or a full version like "580.105.08".')
    return match[1]


def is_branch(target: str) -> bool:
    return "." not in target


def branch_of(version: str) -> int:
    return int(version.split(".")[0])


def satisfies(version: str | None, target: str) -> bool:
    return version is not None and (version.split(".")[0] if is_branch(target) else version) == target
