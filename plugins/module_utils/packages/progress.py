"""How far an install has come on this node, and the settings that a rollback puts back."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from .. import storage
from . import copies
from .plan import Plan

_FILE = copies.FOLDER / "progress.json"
_FORMAT = 1


@dataclass(frozen=True)
class Progress:
    """Written before the first change."""

    plan: str
    holds: list[str]
    automatic: list[str]
    services: list[str]
    stream: str | None
    edited_files: dict[str, str]
    unfinished: bool = False  # the package manager was started, and was not seen to succeed
    rolled_back: bool = False
    whole_plan: dict[str, Any] | None = None
    dependents: list[list[str]] = field(default_factory=list)  # DKMS's name and version of each
    dependents_stale: bool = False  # the driver has changed since they were built
    kernel_stage: Literal["", "ready", "accepted"] = ""  # ready: it has its modules, and may be booted
    loaded_modules: list[str] = field(default_factory=list)
    kernel_automatic: list[str] = field(default_factory=list)  # the old kernel's packages, which autoremove could take

    @classmethod
    def load(cls) -> Progress | None:
        record = storage.load(_FILE, _FORMAT)
        return cls(**record) if record else None

    @classmethod
    def of(cls, plan: Plan) -> Progress | None:
        progress = cls.load()
        return progress if progress and progress.plan == plan.identity else None

    def recorded_plan(self) -> Plan | None:
        """Earlier releases kept only its identity here, and the plan itself in a file beside this one."""
        if self.whole_plan:
            return Plan.from_dict(self.whole_plan)
        files = (*copies.FOLDER.glob("prepared.json"), *copies.FOLDER.glob("plan-*.json"))
        plans = (Plan.from_dict(record["plan"]) for record in (storage.load(file, 1) for file in files) if record)
        return next((plan for plan in plans if plan.identity == self.plan), None)

    def save(self) -> Progress:
        storage.trusted_folder(copies.FOLDER, 0o700)
        storage.save(_FILE, _FORMAT, asdict(self))
        return self
