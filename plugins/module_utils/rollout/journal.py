"""What is stored about a rollout and each of its nodes. Times are seconds since the epoch, on the Slurm host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1
# The step of a node that is back in service, until a run says that it has tidied up there.
TIDY = "tidy"

Outcome = Literal["updated", "validated", "current", "refused", "rolled_back", "held", "skipped", "waiting", "updating"]
# in_service: we keep nothing on it but, perhaps, a reservation that expires by itself.
Phase = Literal["in_service", "draining", "taken", "held"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: str = ""
    action: str = ""
    failure: bool = False


@dataclass
class Journal:
    name: str  # in Slurm
    host: str  # in the inventory
    target: str  # as asked for: a branch or a full version
    simulated: bool = False
    phase: Phase = "in_service"
    outcome: Outcome = "waiting"
    cause: str = ""
    action: str = ""
    failure: bool = False  # counts against the failure budget
    # Versions not to be tried here until a reset, each with the outcome, cause and action to report.
    barred: dict[str, list[str]] = field(default_factory=dict)

    # From preflight.
    version: str | None = None
    from_version: str | None = None
    model: str = ""
    gpus: int = 0
    kind: str = ""
    job_partition: str | None = None
    prepared_at: int = 0
    prepared_with: str = ""  # a digest of the settings
    plan: dict[str, Any] | None = None
    changes: list[dict[str, Any]] = field(default_factory=list)  # {name, from, to}
    changes_driver: bool = False
    can_roll_back: bool = False

    # What each finished step returned, less its log; all have `passed` and `findings`. The keys are preflight,
    # first_try and the steps' names, which on the way back start with rollback_.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    step: str = ""  # the step under way
    step_started: int = 0
    touched: bool = False  # it is past its baseline, and can no longer be given back as it was
    first_install: bool = False  # the install under way found the node untouched
    rolling_back: bool = False
    rechecking: bool = False  # it was held, and nothing new has been tried on it since
    boot_id: str | None = None  # the last one seen before the reboot
    boot_time: int | None = None  # the same, as Slurm knew it
    accepted_version: str | None = None

    lease: dict[str, Any] | None = None  # {run, process, until}
    reasons: list[str] = field(default_factory=list)  # drain reasons of ours that the node may carry
    adopted_reason: str | None = None
    # {at, step, text}, one when each step begins. Also: reserved, draining, released, taken, repeat and the outcome.
    events: list[dict[str, Any]] = field(default_factory=list)

    @property
    def leg(self) -> str:
        """The prefix of this direction's keys in `results`."""
        return "rollback_" if self.rolling_back else ""

    @property
    def wanted_version(self) -> str | None:
        return self.from_version if self.rolling_back else self.version

    def log(self, now: int, step: str, text: str) -> None:
        self.events.append({"at": now, "step": step, "text": text})

    def bar_version(self, verdict: Verdict) -> None:
        for version in filter(None, (self.target, self.version)):
            self.barred[version] = [verdict.outcome, verdict.cause, verdict.action]

    def decide(self, verdict: Verdict) -> None:
        self.outcome, self.cause, self.action = verdict.outcome, verdict.cause, verdict.action


@dataclass
class Rollout:
    started: int = 0
    stopped: str | None = None  # why
    resolved: dict[str, str] = field(default_factory=dict)  # OS, source and branch -> full version
    proven_kinds: list[str] = field(default_factory=list)
    # By node: GPU time that stood idle under our reservation or drain, before the node was taken.
    idle_gpu_seconds: dict[str, int] = field(default_factory=dict)
    polled_at: int = 0
