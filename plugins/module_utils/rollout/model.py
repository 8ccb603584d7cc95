"""What is stored about a rollout and each of its nodes. Times are seconds since the epoch, on the Slurm host."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Mapping, Sequence, TypedDict, get_args

from ..planner.model import Standing
from ..versions import satisfies
from .results import Result

FORMAT = 2

# A node in one of these is taken. steps.STEPS says what each does, and what follows it.
StepName = Literal[
    "try_job",
    "check_before",
    "mitigate",
    "undo_change",
    "install",
    "change",
    "boot_once",
    "reboot",
    "after_reboot",
    "reconnect",
    "check_after",
    "keep_eager",
    "stage_job",
    "registration",
    "restart_slurmd",
    "run_job",
    "job",
    "unmitigate",
    "keep_kernel",
    "resume",
    "hold",
    "give_back",
]
# waiting: it serves, perhaps under our reservation. tidy: it serves again, and a run has yet to tidy up on it.
State = Literal["waiting", "draining", StepName, "tidy", "in_service", "held"]
Purpose = Literal["update", "certify", "rollback"]
Direction = Literal["forward", "back"]
Outcome = Literal["updated", "validated", "current", "refused", "rolled_back", "held", "skipped", "waiting", "updating"]

# An update's target starts with a version. These are the targets of the other two purposes.
RUNNING, PREVIOUS = "running", "previous"
WORK: dict[Purpose, str] = {"update": "rollout", "certify": "certification", "rollback": "rollback"}
ACCEPTED = ("updated", "validated", "current")
BEFORE_THE_CHANGE = ("try_job", "check_before", "mitigate")
_STEP_NAMES = frozenset(get_args(StepName))
_PURPOSES: dict[str, Purpose] = {RUNNING: "certify", PREVIOUS: "rollback"}
_STANDINGS: dict[str, Standing] = {"draining": "draining", "held": "held"}


class Event(TypedDict):
    at: int
    step: str  # a step that begins; or reserved, draining, released, taken, repeat, measure_again or the outcome
    text: str


class Lease(TypedDict):
    """One run's claim on a node."""

    run: str
    process: str
    until: int


class Soak(TypedDict):
    node: str
    since: int
    until: int
    accepted: Result  # of the check that it passed
    devices: Sequence[str]  # gpu_check_devices, since the run that reads it may not have its settings
    tries: int  # to read it


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    cause: str = ""
    action: str = ""
    failure: bool = False


@dataclass(frozen=True)
class Change:
    """One thing that the maintenance changes on a node. A node with nothing to change only goes through the gate."""

    name: Literal["driver", "kernel", "site"]
    before: str | None
    after: str | None
    is_needed: bool = False  # the node does not have it yet
    can_undo: bool = False
    plan: Mapping[str, Any] | None = None  # for the module that applies it; None if the site's tasks do
    packages: Sequence[Mapping[str, Any]] = ()  # {name, from, to}


@dataclass(frozen=True)
class Update:
    """One that has changed a node."""

    target: str
    at: int
    before: str | None  # the driver
    after: str | None
    changed: Sequence[str]  # the names of its changes
    baseline: Mapping[str, Any]  # the evidence from before it
    is_accepted: bool = True  # until then, the node's next update continues it
    is_undone: bool = False

    def is_to(self, target: str) -> bool:
        return self.target == target or satisfies(self.after, target)


@dataclass(frozen=True)
class Journal:
    name: str  # in Slurm
    host: str  # in the inventory
    target: str  # RUNNING, PREVIOUS, or as asked for: "580", "580.105.08 with kernel latest"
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
    begun: Sequence[str] = field(default_factory=list)  # keys of changing steps, which may have acted unheard
    kernel_was_up: bool = False  # an earlier check saw the new kernel, so it boots
    is_in_doubt: bool = False  # it got worse, and the operator was asked to undo the site's change
    under_eager: bool = False  # it failed without EAGER, and is going through the gate with it
    short_checks: Sequence[Result] = field(default_factory=list)  # that fell short, while it is measured again

    outcome: Outcome = "waiting"
    cause: str = ""
    action: str = ""
    failure: bool = False  # counts against the failure budget
    rollback_cause: str = ""

    # These outlast a journey.
    blocked_versions: Mapping[str, Verdict] = field(default_factory=dict)  # not to be tried here until a reset
    accepted_version: str | None = None
    accepted_evidence: Mapping[str, Any] | None = None  # from before this journey
    certified_at: int = 0
    has_our_eager: bool = False
    mitigated: bool = False  # it was accepted under EAGER, and serves that way
    site_change: str | None = None  # the one that it is known to have
    earlier_update: Update | None = None  # the last one before this journey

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
    def purpose(self) -> Purpose:
        return _PURPOSES.get(self.target, "update")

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

    def change(self, name: Literal["driver", "kernel", "site"]) -> Change:
        return next((change for change in self.changes if change.name == name), None) or Change(name, None, None)

    @property
    def driver(self) -> Change:
        return self.change("driver")

    @property
    def other_changes(self) -> list[dict[str, Any]]:
        """In the shape of the driver's packages."""
        others = (change for change in self.changes if change.name != "driver" and change.is_needed)
        return [{"name": change.name, "from": change.before, "to": change.after} for change in others]

    @property
    def needs_change(self) -> bool:
        return any(change.is_needed for change in self.changes)

    @property
    def can_undo(self) -> bool:
        return all(change.can_undo for change in self.changes_begun)

    @property
    def changes_begun(self) -> list[Change]:
        return [each for each in self.changes if each.is_needed and (each.name != "site" or self.has_met_site_change)]

    def has_begun(self, *steps: str) -> bool:
        """On its way forward."""
        return any(step in self.begun or step in self.results for step in steps)

    @property
    def has_met_site_change(self) -> bool:
        return self.has_begun("change", "undo_change")

    @property
    def is_changed(self) -> bool:
        """By this journey, which has not taken that back."""
        is_begun = self.has_begun("undo_change", "install", "change") and self.outcome != "refused"
        return self.needs_change and is_begun and self.direction == "forward"

    @property
    def heads_for_the_old(self) -> bool:
        """It is being rolled back, or takes rollback.yml's way forward."""
        return (self.direction == "back") != (self.purpose == "rollback")

    def wanted(self, change: Change) -> str | None:
        return change.before if self.direction == "back" else change.after

    @property
    def wanted_version(self) -> str | None:
        return self.wanted(self.driver)

    @property
    def last_update(self) -> Update | None:
        earlier = self.earlier_update
        if not self.is_changed:
            return earlier
        if self.purpose == "rollback":
            return earlier and replace(earlier, is_undone=True)
        before = self.results.get("check_before", {})
        changed = {change.name for change in self.changes if change.is_needed and change.before != change.after}
        changed |= {"driver"} if self.driver.is_needed else set()
        at, evidence = before.get("at", 0), before.get("evidence", {})
        is_accepted = self.outcome in ACCEPTED
        update = Update(self.target, at, self.driver.before, self.driver.after, sorted(changed), evidence, is_accepted)
        if earlier and not (earlier.is_accepted or earlier.is_undone):
            both = sorted({*changed, *earlier.changed})
            return replace(update, before=earlier.before, baseline=earlier.baseline, changed=both)
        return update

    def has_had(self, target: str) -> bool:
        update = self.last_update
        return satisfies(self.accepted_version, target) or bool(
            update and update.is_to(target) and not update.is_undone
        )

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
    certifying_since: int = 0
    proven_kinds: list[str] = field(default_factory=list)
    soaks: dict[str, Soak] = field(default_factory=dict)  # by kind: a canary that has yet to prove it
    job_starts: dict[str, bool] = field(default_factory=dict)  # by a job's shape: whether Slurm started the last one
    # These outlast a rollout: the first until a reset, the second for good.
    stopped: str | None = None  # why
    resolved: dict[str, str] = field(default_factory=dict)  # OS, source and branch -> full version
    # By node: GPU time that stood idle under our reservation or drain, before the node was taken.
    idle_gpu_seconds: dict[str, int] = field(default_factory=dict)
    polled_at: int = 0
    kept_awake: list[str] = field(default_factory=list)  # nodes that we have added to SuspendExcNodes
    stopped_others: dict[str, str] = field(default_factory=dict)  # by purpose, as `stopped` is for the update

    def why_stopped(self, purpose: Purpose) -> str | None:
        return self.stopped if purpose == "update" else self.stopped_others.get(purpose)

    def stop(self, purpose: Purpose, why: str | None) -> None:
        """With None, let it go on."""
        if purpose == "update":
            self.stopped = why
        elif why:
            self.stopped_others[purpose] = why
        else:
            self.stopped_others.pop(purpose, None)

    @property
    def soaking(self) -> set[str]:
        return {soak["node"] for soak in self.soaks.values()}

    def includes(self, journal: Journal) -> bool:
        return journal.purpose != "update" or self.targets.get(journal.name, journal.target) == journal.target


def driver_of(target: str | None) -> str | None:
    """Of an update."""
    return target and target.split()[0]


def in_words(target: str) -> str:
    return {RUNNING: "a certification", PREVIOUS: "a rollback"}.get(target, f"an update to {target}")


def journal_to_record(journal: Journal) -> dict[str, Any]:
    """Unlike dataclasses.asdict, it does not copy every result."""
    return {
        **vars(journal),
        "ending": journal.ending and vars(journal.ending),
        "earlier_update": journal.earlier_update and vars(journal.earlier_update),
        "blocked_versions": {version: vars(verdict) for version, verdict in journal.blocked_versions.items()},
        "changes": [vars(change) for change in journal.changes],
    }


def journal_from_record(record: Mapping[str, Any]) -> Journal:
    """Raises TypeError if it is not one."""
    typed = {
        "ending": record.get("ending") and Verdict(**record["ending"]),
        "earlier_update": record.get("earlier_update") and Update(**record["earlier_update"]),
        "blocked_versions": {version: Verdict(**each) for version, each in record.get("blocked_versions", {}).items()},
        "changes": [Change(**change) for change in record.get("changes", ())],
    }
    journal = Journal(**{**record, **typed})
    if journal.state not in get_args(State):
        raise TypeError(f"there is no state {journal.state!r}")
    return journal
