"""What `prepared` decided, in the form that travels to the later states."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Iterable, Sequence

from .driver import Driver, in_family, members
from .model import Package, Transaction, labels, release_in
from .names import Names

FORMAT = 1
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+:~^-]*")


@dataclass(frozen=True)
class Plan:
    driver: Driver
    previous: Driver | None
    kernel: str
    names: dict[str, Any]  # the site's overrides
    members: frozenset[Package]  # the driver's packages beforehand
    transaction: Transaction = field(default_factory=Transaction)
    checksums: dict[Package, str] = field(default_factory=dict)
    stream: str | None = None
    goes_back: bool = False  # to what the node had before its last accepted change
    old_kernel: str | None = None  # the one that the node leaves for `kernel`, if that was asked for
    kernel_packages: frozenset[Package] = frozenset()  # what the newer kernel brings, or brought, by itself
    loaded_modules: tuple[str, ...] = ()  # those that `kernel` must have, besides the driver

    @property
    def can_roll_back(self) -> bool:
        return self.transaction.outgoing.issubset(self.checksums)

    @property
    def identity(self) -> str:
        """The same for two plans that make the same change."""
        kernels = [self.old_kernel, self.kernel] if self.old_kernel else []
        return fingerprint([asdict(self.driver), self.transaction.changes(), *kernels])

    def without_kernel_packages(self) -> Plan:
        """They fit either driver, so they can stay while the rest goes back."""
        apart, whole = labels(self.kernel_packages), self.transaction
        sides = (frozenset(p for p in side if p.label not in apart) for side in (whole.incoming, whole.outgoing))
        return replace(self, transaction=Transaction(*sides))

    def reversed(self, previous: Driver) -> Plan:
        """Whatever the change brought counts among the members, since all of it must leave again."""
        afterwards = (self.members - self.transaction.outgoing) | self.transaction.incoming
        backwards = self.transaction.reversed()
        return replace(self, driver=previous, previous=self.driver, members=afterwards, transaction=backwards)

    def members_afterwards(self, names: Names) -> frozenset[Package]:
        arriving = (package for package in self.transaction.incoming if in_family(package, names))
        return (self.members - self.transaction.outgoing).union(arriving)

    def differences(self, installed: Sequence[Package], names: Names, done: bool) -> set[str]:
        """The labels of the packages that are not as they should be before the change, or when it is done."""
        expected = self.members | self.transaction.outgoing
        if done:
            expected = (expected - self.transaction.outgoing) | self.transaction.incoming
        touched = labels(self.members | self.transaction.packages)
        found = {*members(installed, names, None), *(package for package in installed if package.label in touched)}
        return labels(found ^ expected)

    def to_dict(self) -> dict[str, Any]:
        def lines(packages: Iterable[Package]) -> list[str]:
            return [f"{p.name} {p.arch} {p.version} {self.checksums.get(p, '')}".strip() for p in sorted(packages)]

        return {
            "plan_format": FORMAT,
            "driver": asdict(self.driver),
            "previous": asdict(self.previous) if self.previous else None,
            "kernel": self.kernel,
            "names": self.names,
            "unchanged": lines(self.members - self.transaction.outgoing),
            "outgoing": lines(self.members & self.transaction.outgoing),
            "outgoing_others": lines(self.transaction.outgoing - self.members),
            "incoming": lines(self.transaction.incoming),
            "stream": self.stream,
            "goes_back": self.goes_back,
            "old_kernel": self.old_kernel,
            "kernel_packages": lines(self.kernel_packages),
            "loaded_modules": list(self.loaded_modules),
        }

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Plan:
        if record.get("plan_format") != FORMAT:
            raise ValueError(f"plan: this release reads plans of format {FORMAT}, as state=prepared returns them.")
        checksums: dict[Package, str] = {}

        def packages(key: str) -> frozenset[Package]:
            rows = [[_word(word) for word in line.split(" ")] for line in record[key]]
            checksums.update({Package(row[0], row[1], row[2]): row[3] for row in rows if row[3:]})
            return frozenset(Package(row[0], row[1], row[2], release_in(row[2])) for row in rows)

        def driver(fields: dict[str, str]) -> Driver:
            return Driver(**{key: _word(value) for key, value in fields.items()})

        try:
            return cls(
                driver(record["driver"]),
                driver(record["previous"]) if record["previous"] else None,
                _word(record["kernel"]),
                dict(record["names"]),
                packages("unchanged") | packages("outgoing"),
                Transaction(packages("incoming"), packages("outgoing") | packages("outgoing_others")),
                checksums,
                _word(record["stream"]) if record["stream"] else None,
                record.get("goes_back") is True,
                _word(record["old_kernel"]) if record.get("old_kernel") else None,
                packages("kernel_packages") if "kernel_packages" in record else frozenset(),
                tuple(map(_word, record.get("loaded_modules", ()))),
            )
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"plan: it is not as state=prepared returned it ({error!r}).") from error


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):
        raise ValueError(f"plan: {text!r} is not a name or a version.")
    return text
