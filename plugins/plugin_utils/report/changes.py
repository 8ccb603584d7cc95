"""What the update changes, once for all the nodes that share it."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence

Row = tuple[str, str, str]  # the name, before and after


def change_rows(changes: Sequence[Mapping[str, Any]]) -> tuple[Row, ...]:
    """The site's own change has no versions."""
    unversioned = ("as it is", "changed")
    return tuple(
        (
            each["name"],
            *((each["from"] or "absent", each["to"] or "absent") if each["from"] or each["to"] else unversioned),
        )
        for each in changes
    )


def shared_changes(nodes: Iterable[tuple[str, Sequence[Mapping[str, Any]]]]) -> dict[tuple[Row, ...], list[str]]:
    shared: dict[tuple[Row, ...], list[str]] = {}
    for name, changes in nodes:
        shared.setdefault(change_rows(changes), []).append(name)
    return shared
