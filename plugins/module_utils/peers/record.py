"""What is kept about one kind of hardware, so that a verdict reads no journals. Its size is limited."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Mapping

from .sample import Sample

SIMULATED = "simulated"
MOST_NODES = 100  # in a table; the latest stay
MOST_TABLES = 12  # of each sort; those last added to stay
MOST_COLUMNS = 16
_LONGEST_NAME = 64  # of a rate


class RecordError(Exception):
    pass


@dataclass
class Table:
    """A row for each node, held by column. The key says what the nodes have in common."""

    key: list[str]
    nodes: list[str] = field(default_factory=list)
    columns: dict[str, list[float | None]] = field(default_factory=dict)

    def put(self, node: str, row: Mapping[str, float]) -> None:
        if node not in self.nodes:
            if len(self.nodes) >= MOST_NODES:
                self.drop(self.nodes[0])
            self.nodes.append(node)
            for column in self.columns.values():
                column.append(None)
        for name in sorted(row.keys() - self.columns.keys()):
            if len(self.columns) < MOST_COLUMNS and len(name) <= _LONGEST_NAME:
                self.columns[name] = [None] * len(self.nodes)
        place = self.nodes.index(node)
        for name, column in self.columns.items():
            column[place] = row.get(name)

    def drop(self, node: str) -> None:
        if node in self.nodes:
            place = self.nodes.index(node)
            del self.nodes[place]
            for name, column in list(self.columns.items()):
                del column[place]
                if all(value is None for value in column):
                    del self.columns[name]

    def values(self, name: str, without: str | None = None) -> list[float]:
        column = self.columns.get(name, [])
        if without in self.nodes:
            column = [value for node, value in zip(self.nodes, column) if node != without]
        return [value for value in column if value is not None]


@dataclass
class Record:
    changes: list[Table] = field(default_factory=list)  # the logarithm of each rate's after over its before
    rates: list[Table] = field(default_factory=list)  # of each accepted node's slowest device
    links: list[Table] = field(default_factory=list)

    def add_accepted(self, node: str, after: Sample) -> None:
        _put(self.rates, _rates_key(after), node, {name: rate.slowest for name, rate in after.rates.items()})
        _put(self.links, _links_key(after), node, {name: link.value for name, link in after.links.items()})

    def add_change(self, node: str, before: Sample, after: Sample) -> None:
        """A node with no rates to pair still gets a row, so that the verdict can say how many had none."""
        if before.software != after.software:
            row = {name: round(change, 5) for name, change in changes_between(before, after).items()}
            _put(self.changes, _change_key(before, after), node, row)

    def drop_change(self, node: str, before: Sample, after: Sample) -> None:
        self.changes_like(before, after).drop(node)

    def forget_changes(self) -> None:
        self.changes = []

    def changes_like(self, before: Sample, after: Sample) -> Table:
        return _find(self.changes, _change_key(before, after))

    def rates_like(self, after: Sample) -> Table:
        return _find(self.rates, _rates_key(after))

    def links_like(self, after: Sample) -> Table:
        return _find(self.links, _links_key(after))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def load_record(stored: Mapping[str, Any] | None) -> Record:
    """From what Record.to_dict gave. None is a kind of which no node has been seen."""
    if stored is None:
        return Record()
    try:
        return Record(
            changes=[_load_table(table, -math.inf) for table in stored["changes"]],
            rates=[_load_table(table, 0) for table in stored["rates"]],
            links=[_load_table(table, -1) for table in stored["links"]],
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise RecordError(f"The record of accepted nodes is damaged ({error!r}).") from error


def changes_between(before: Sample, after: Sample) -> dict[str, float]:
    """Of the rates that both checks measured in the same way."""
    if any(getattr(before, name) != getattr(after, name) for name in ("hardware", "torch", "probed")):
        return {}
    return {
        name: math.log(rate.mean) - math.log(before.rates[name].mean)
        for name, rate in after.rates.items()
        if name in before.rates and before.rates[name].devices == rate.devices
    }


def _change_key(before: Sample, after: Sample) -> list[str]:
    return [before.runs, after.runs, SIMULATED if after.simulated else "real"]


def _links_key(after: Sample) -> list[str]:
    """Only nodes on the same software are compared, or what a driver does would be blamed on the first to get it."""
    return [after.slots, after.software]


def _rates_key(after: Sample) -> list[str]:
    return [after.slots, after.runs, f"torch {after.torch}", f"{after.probed} probed"]


def _find(tables: list[Table], key: list[str]) -> Table:
    return next((table for table in tables if table.key == key), None) or Table(key)


def _put(tables: list[Table], key: list[str], node: str, row: Mapping[str, float]) -> None:
    table = _find(tables, key)
    table.put(node, row)
    tables[:] = [*(other for other in tables if other is not table), table][-MOST_TABLES:]


def _load_table(stored: Mapping[str, Any], above: float) -> Table:
    table = Table(
        list(stored["key"]), list(stored["nodes"]), {name: list(each) for name, each in stored["columns"].items()}
    )
    if len(table.key) < 2 or not all(isinstance(text, str) for text in (*table.key, *table.nodes)):
        raise ValueError("a table has no key, or a name is not text")
    for name, column in table.columns.items():
        if len(column) != len(table.nodes) or not all(above < value < math.inf for value in table.values(name)):
            raise ValueError(f"{name} lacks a value, or has an impossible one")
    return table
