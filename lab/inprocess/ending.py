"""The promises that only a whole sequence can be held to. Like the observer, it never reads a journal."""

from __future__ import annotations

from typing import Any, Collection, Mapping

from .fleet import Fleet
from .observer import HANDED_OVER, INVALID
from .record import Event
from .run import Run, Told

# The faults that may last, and the words of which a true cause has one.
CAUSES = {
    "ddp_lazy": ("DDP",),
    "nvlink_down": ("NVLink",),
    "unhealthy": ("/scratch",),
    "check_crashes": ("MODULE FAILURE",),
    "ddp_broken_in_jobs": ("DDP",),
    "job_is_silent": ("wrote nothing",),
    "build_fails": ("did not build",),
    "no_boot": ("did not come back", "could not be reached", "NOT_RESPONDING"),
    "low_memory": ("INVALID_REG", "Low RealMemory"),
    "few_gpus": ("INVALID_REG", "gres/gpu count"),
    "prolog": ("Prolog", "somebody else closed it", "Slurm shows"),  # 24.11 may show an old reason for Slurm's own
    "epilog": ("Epilog", "somebody else closed it", "Slurm shows"),
}
_ACCEPTED = ("updated", "validated", "current")


class Ending:
    def __init__(self, fleet: Fleet, faulty: Collection[str]) -> None:
        self._fleet, self._faulty = fleet, faulty
        self._targets: set[str] = set()
        self._was_reset = False
        self._proven = False
        self._on_trial: set[str] = set()
        self._rolled_back: set[str] = set()
        fleet.record.listeners.append(self._on_event)

    def note_run(self, options: Mapping[str, Any]) -> None:
        self._targets.add(options.get("version", "580"))
        self._was_reset |= bool(options.get("reset"))

    def _on_event(self, event: Event) -> None:
        """The canary, for as long as there has been one rollout."""
        objections, name = self._fleet.observer.objections, event.node
        if event.kind == "install" and event.detail.startswith("570"):
            self._rolled_back.add(name)
            if name not in self._faulty:
                objections.append(f"{name}: it was rolled back, and never had a fault")
        if len(self._targets) > 1 or self._was_reset:
            return
        if event.kind == "baseline" and self._rolled_back - {name}:
            objections.append(f"{name}: it was taken after the update had failed on {self._rolled_back}")
        elif event.kind == "passed" and event.detail == "job" and name not in self._rolled_back:
            self._proven = True
        elif event.kind in ("drain", "down") and not event.detail.startswith("gpufleet: NVIDIA"):
            self._on_trial.discard(name)  # it is held, or somebody else's
        elif event.kind == "install" and event.detail.startswith("580"):
            if not self._proven and self._on_trial - {name}:
                objections.append(f"{name}: it was changed beside the canary {self._on_trial}")
            if self._fleet.slurm.nodes[name].closed_by == "product":
                self._on_trial.add(name)

    def judge(self, run: Run) -> None:
        """What an undisturbed run says of each node is so."""
        assert not run.error, run.error
        for name in self._fleet.machines:
            untruth = self._untruth(name, run.told[name])
            assert not untruth, f"{name}: {untruth}, with {run.told[name]}"

    def _untruth(self, name: str, told: Told) -> str | None:
        fleet, node = self._fleet, self._fleet.slurm.nodes[name]
        if told.outcome == "updating":
            return "it is left under way"
        if told.outcome == "held":
            is_kept = node.is_closed or fleet.reservations(name)
            is_named = node.closed_by != "product" or node.reason.startswith(("gpufleet: held: ", *INVALID))
            return None if is_kept and is_named else f"Slurm shows {fleet.state(name)} '{node.reason}'"
        # With too few GPUs the drain is Slurm's own, whoever was first.
        not_ours = (*fleet.observer.adoptable, *INVALID, HANDED_OVER)
        has_our_drain = node.closed_by == "product" and not node.reason.startswith(not_ours)
        if has_our_drain or fleet.reservations(name) or (not node.is_closed and not fleet.in_service(name)):
            return f"something of ours is left: {fleet.state(name)} '{node.reason}'"
        machine = fleet[name]
        if told.outcome in _ACCEPTED and not (machine.driver.startswith("580") and machine.installed == machine.driver):
            return f"it runs {machine.driver}, and has {machine.installed}"
        if told.outcome in _ACCEPTED and (machine.eager or any(map(machine.has, machine.lasting))):
            return "it has EAGER, or its fault"
        return None

    def is_all_accepted(self, run: Run) -> bool:
        return set(run.outcomes) <= set(_ACCEPTED) and all(map(self._fleet.in_service, run.told))

    def is_explained(self, run: Run) -> bool:
        """By the faults that last. The incident's fault explains nothing, since the new driver cures it."""
        # A held node that has been given a new target keeps the cause of its hold, and waits like any other.
        waits = {
            name: told.cause if told.outcome == "waiting" else told.action
            for name, told in run.told.items()
            if told.outcome == "waiting" or told.action.startswith("Its update waits")
        }
        failed = {name: told for name, told in run.told.items() if told.outcome not in _ACCEPTED and name not in waits}
        for name, told in failed.items():
            words = [word for fault in self._fleet[name].lasting - {"ddp_lazy"} for word in CAUSES[fault]]
            if not any(word in told.cause for word in words):
                return False
        blame = {"the rollout is stopped": run.stopped, "held nodes use up the budget": "held" in run.outcomes}
        true = [cause for cause, is_so in blame.items() if is_so]
        return bool(failed) and all(any(cause in said for cause in true) for said in waits.values())

    def judge_that_nothing_changes(self, settings: Mapping[str, Any]) -> None:
        events = self._fleet.record.events
        before = len(events)
        run = self._fleet.play(**settings)
        done = [event.kind for event in events[before:] if event.by == "product"]
        assert (done, set(run.outcomes)) == ([], {"current"}), f"on a finished fleet: {done}, {run.told}"
