"""What is stored about a rollout and each of its nodes. Times are seconds since the epoch, on the Slurm host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Mapping, Sequence, TypedDict, get_args

from ..planner.model import Standing
from .results import Result

FORMAT = 2

# A node in one of these is taken. machine.STEPS says what each does, and what follows it.
StepName = Literal[
    "try_job",
    "check_before",
    "mitigate",
    "install",
    "reboot",
    "after_reboot",
    "reconnect",
    "check_after",
    "stage_job",
    "registration",
    "restart_slurmd",
    "run_job",
    "job",
    "unmitigate",
    "resume",
    "hold",
    "give_back",
]
# waiting: it serves, perhaps under our reservation. tidy: it serves again, and a run has yet to tidy up on it.
State = Literal["waiting", "draining", StepName, "tidy", "in_service", "held"]
Direction = Literal["forward", "back"]
Outcome = Literal["updated", "validated", "current", "refused", "rolled_back", "held", "skipped", "waiting", "updating"]

ACCEPTED = ("updated", "validated", "current")
BEFORE_THE_CHANGE = ("try_job", "check_before", "mitigate")
_STEP_NAMES = frozenset(get_args(StepName))
_STANDINGS: dict[str, Standing] = {"draining": "draining", "held": "held"}


class Event(TypedDict):
    at: int
    step: str  # a step that begins; or reserved, draining, released, taken, repeat or the outcome
    text: str


class Lease(TypedDict):
    """One run's claim on a node."""

    run: str
    process: str
    until: int


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: str = ""
    action: str = ""
    failure: bool = False


@dataclass(frozen=True)
class Change:
    """One thing that the maintenance changes on a node. A node with nothing to change only goes through the gate."""

    name: str
    before: str | None
    after: str | None
    is_needed: bool = False  # the node does not have it yet
    can_undo: bool = False
    plan: Mapping[str, Any] | None = None  # for the module that applies it; None if the site's tasks do
    packages: Sequence[Mapping[str, Any]] = ()  # {name, from, to}


_NO_DRIVER_CHANGE = Change("driver", None, None)


@dataclass(frozen=True)
class Journal:
    name: str  # in Slurm
    host: str  # in the inventory
    target: str  # as asked for: a branch or a full version
    simulated: bool = False

    # Only machine.py sets the fields from here to the events.
    state: State = "waiting"
    direction: Direction = "forward"
    came_from: State | None = None
    return_to: StepName | None = None  # after reconnect
    turn: int = 0  # counts the steps, so that no result can be taken for another step's
    began: int | None = None  # None until the node has been made sure of for this step
    tried: int | None = None  # when it last failed to answer in this step
    ending: Verdict | None = None  # what hold or give_back leads to
    rechecking: bool = False  # it was held, and nothing new has been tried on it since

    outcome: Outcome = "waiting"
    cause: str = ""
    action: str = ""
    failure: bool = False  # counts against the failure budget
    rollback_cause: str = ""
    blocked_versions: Mapping[str, Verdict] = field(default_factory=dict)  # not to be tried here until a reset
    accepted_version: str | None = None
    mitigated: bool = False  # it was accepted under EAGER, and serves that way

    boot_id: str | None = None  # None if the node may have rebooted since it last gave one
    boot_under_test: str | None = None  # the one in which its check began
    old_boot_id: str | None = None  # the one before our reboot
    old_boot_time: int | None = None  # the same, as Slurm knew it
    leaving: str | None = None  # the one that the node has been told to end

    # What each finished step returned, less its log. The keys are preflight, first_try and the steps' names, which
    # on the way back start with rollback_.
    results: Mapping[str, Result] = field(default_factory=dict)
    events: Sequence[Event] = ()

    # From preflight.
    changes: Sequence[Change] = ()
    model: str = ""
    gpus: int = 0
    kind: str = ""
    job_partition: str | None = None
    job_user: str | None = None
    job_command: str | None = None
    job_shape: str = ""  # the same for all nodes whose jobs meet the same rules
    job_is_certain: bool = True  # that Slurm will start it, so that it needs no trial
    prepared_at: int = 0
    prepared_with: str = ""  # a digest of the settings

    lease: Lease | None = None
    reasons: Sequence[str] = ()  # drain reasons of ours that the node may carry
    adopted_reason: str | None = None

    @property
    def standing(self) -> Standing:
        return "taken" if self.state in _STEP_NAMES else _STANDINGS.get(self.state, "in_service")

    @property
    def touched(self) -> bool:
        """It is past its baseline, and can no longer be given back as it was."""
        untouched = self.state in (*BEFORE_THE_CHANGE, "give_back")
        not_begun = self.came_from in BEFORE_THE_CHANGE and self.began is None
        return self.standing in ("taken", "held") and not (untouched or not_begun)

    @property
    def awaits_its_start(self) -> bool:
        return set(self.results) <= {"preflight", *BEFORE_THE_CHANGE}

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.outcome, self.cause, self.action)

    @property
    def driver(self) -> Change:
        return next((change for change in self.changes if change.name == "driver"), _NO_DRIVER_CHANGE)

    @property
    def needs_change(self) -> bool:
        return any(change.is_needed for change in self.changes)

    @property
    def can_undo(self) -> bool:
        return all(change.can_undo for change in self.changes if change.is_needed)

    @property
    def wanted_version(self) -> str | None:
        return self.driver.before if self.direction == "back" else self.driver.after

    def key(self, step: str) -> str:
        return f"rollback_{step}" if self.direction == "back" else step

    def result(self, step: str) -> Result | None:
        """In this direction."""
        return self.results.get(self.key(step))


@dataclass
class Rollout:
    """A new one begins when a node is given another target. It has its own canaries and failures."""

    number: int = 1
    started: int = 0
    targets: dict[str, str] = field(default_factory=dict)  # by node
    proven_kinds: list[str] = field(default_factory=list)
    job_starts: dict[str, bool] = field(default_factory=dict)  # by a job's shape: whether Slurm started the last one
    # These outlast a rollout: the first until a reset, the second for good.
    stopped: str | None = None  # why
    resolved: dict[str, str] = field(default_factory=dict)  # OS, source and branch -> full version
    # By node: GPU time that stood idle under our reservation or drain, before the node was taken.
    idle_gpu_seconds: dict[str, int] = field(default_factory=dict)
    polled_at: int = 0
    kept_awake: list[str] = field(default_factory=list)  # nodes that we have added to SuspendExcNodes

    def includes(self, journal: Journal) -> bool:
        return self.targets.get(journal.name, journal.target) == journal.target


def journal_to_record(journal: Journal) -> dict[str, Any]:
    """Unlike dataclasses.asdict, it does not copy every result."""
    return {
        **vars(journal),
        "ending": journal.ending and vars(journal.ending),
        "blocked_versions": {version: vars(verdict) for version, verdict in journal.blocked_versions.items()},
        "changes": [vars(change) for change in journal.changes],
    }


def journal_from_record(record: Mapping[str, Any]) -> Journal:
    """Raises TypeError if it is not one."""
    typed = {
        "ending": record.get("ending") and Verdict(**record["ending"]),
        "blocked_versions": {version: Verdict(**each) for version, each in record.get("blocked_versions", {}).items()},
        "changes": [Change(**change) for change in record.get("changes", ())],
    }
    journal = Journal(**{**record, **typed})
    if journal.state not in get_args(State):
        raise TypeError(f"there is no state {journal.state!r}")
    return journal
