"""Text from a node or a user, on its way to a terminal, a page or a file."""

from __future__ import annotations


def printable(text: str) -> str:
    """It must not steer the terminal, or fake a line of ours."""
    return "".join(character if character.isprintable() else " " for character in text)
