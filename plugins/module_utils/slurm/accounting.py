"""What sacctmgr prints of a user's accounts, and of the limits on one job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

from .parse import mebibytes, minutes, names

ASSOCIATION_COLUMNS = (
    *("Account", "Partition", "ParentName", "QOS", "DefaultQOS"),
    *("MaxWall", "MaxJobs", "MaxTRES", "MaxTRESPerNode", "GrpJobs", "GrpTRES"),
)
QOS_COLUMNS = (
    *("Name", "Flags", "MaxWall", "MaxJobsPU", "MaxTRES", "MaxTRESPerNode", "GrpJobs", "GrpTRES"),
    *("MaxJobsPA", "MaxTRESPU", "MaxTRESPA"),
)
# A job of ours is one job on one node, so the limits for a user, an account or a group bind it as those for a job do.
_RESOURCES = {
    **dict.fromkeys(("MaxJobs", "MaxJobsPU", "MaxJobsPA", "GrpJobs"), "jobs"),
    "MaxWall": "minutes",
}
# By the limit's name and its resource, such as ("MaxTRESPU", "gres/gpu"). Memory is in MiB.
Limits = Mapping["tuple[str, str]", int]


@dataclass(frozen=True)
class Association:
    account: str
    partition: str
    parent: str
    qos: tuple[str, ...]
    default_qos: str
    limits: Limits


@dataclass(frozen=True)
class Qos:
    name: str
    flags: tuple[str, ...]
    limits: Limits


@dataclass(frozen=True)
class Accounting:
    default_account: str
    of_user: Sequence[Association]
    accounts: Mapping[str, Association]
    qos: Mapping[str, Qos]

    def lineage(self, account: str) -> list[Association]:
        """The account and those above it."""
        found = self.accounts.get(account)
        return [found, *self.lineage(found.parent)] if found else []


def parse_associations(text: str) -> list[Association]:
    return [
        Association(row["Account"], row["Partition"], row["ParentName"], names(row["QOS"]), row["DefaultQOS"], limits)
        for row, limits in _rows(text, ASSOCIATION_COLUMNS)
    ]


def parse_qos(text: str) -> dict[str, Qos]:
    return {row["Name"]: Qos(row["Name"], names(row["Flags"]), limits) for row, limits in _rows(text, QOS_COLUMNS)}


def _rows(text: str, columns: Sequence[str]) -> list[tuple[dict[str, str], Limits]]:
    cells = [line.split("|") for line in text.splitlines() if line]
    if any(len(row) != len(columns) for row in cells):
        raise ValueError(f"a line does not have {len(columns)} columns")
    rows = [dict(zip(columns, row)) for row in cells]
    return [(row, _limits(row)) for row in rows]


def _limits(row: Mapping[str, str]) -> Limits:
    limits = {}
    for name, text in row.items():
        if "TRES" in name:
            for resource, _sign, amount in (item.partition("=") for item in names(text)):
                if resource == "mem":
                    limits[name, resource] = mebibytes(amount)
                elif amount.isdecimal():
                    limits[name, resource] = int(amount)
        elif name in _RESOURCES and text:
            limits[name, _RESOURCES[name]] = minutes(text) or 0 if name == "MaxWall" else int(text)
    return limits
