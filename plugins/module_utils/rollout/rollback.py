"""What rollback.yml takes back: the latest update that changed any of the selected nodes, and no other."""

from __future__ import annotations

from typing import Collection

from .. import times
from .context import Context, RolloutError
from .model import Journal, Update, Verdict
from .survey import Survey

BY_ROLLBACK = "rollback.yml was run"


def latest_update(context: Context, journals: Collection[Journal]) -> Update:
    """Raises RolloutError if there is none, or if the operator may have a later one in mind."""
    latest = max(filter(None, (each.last_update for each in journals)), key=lambda update: update.at, default=None)
    if latest is None:
        raise RolloutError("No update has changed these nodes, so there is nothing to take back. abort.yml stops one.")
    for journal in journals:
        is_later = journal.purpose == "update" and journal.needs_change and journal.prepared_at > latest.at
        if is_later and not latest.is_to(journal.target) and not context.settings.reset:
            raise RolloutError(
                f"The update to {journal.target} has changed no node for good, and abort.yml stops it. "
                f"To take back the update before it, to {latest.target}, run with driver_update_reset=true."
            )
    return latest


def nothing_to_take_back(journal: Journal, latest: Update) -> Verdict | None:
    """A node that the latest update never reached must not lose the one before."""
    update = journal.last_update
    if update is None:
        return Verdict("current", f"the update to {latest.target} has not changed it")
    if update.is_undone:
        return Verdict("current", "it has been taken back already")
    if update.target != latest.target and (update.after, update.changed) != (latest.after, latest.changed):
        cause = f"its last update was another, to {update.target}, on {times.local(update.at)}"
        return Verdict("current", cause, "To take that one back too, select only the nodes that have it.")
    return None


def foreseen_hold(journal: Journal, accepts_eager: bool) -> str | None:
    update = journal.earlier_update if journal.purpose == "rollback" else None
    if accepts_eager or not update or "info cause_lazy_loading" not in update.baseline.get("faults", ()):
        return None
    return f"it needed EAGER on {update.before}, and will be held there unless driver_update_accept_eager=true"


def is_in_mid_update(context: Context, journal: Journal) -> bool:
    """It has some of an update and was never accepted, and no run is working on it."""
    is_left = journal.standing in ("taken", "held") and not context.is_another_runs(journal)
    return is_left and journal.purpose == "update" and journal.is_changed


def stop_the_update(survey: Survey) -> None:
    """What its canaries proved no longer holds."""
    rollout, ours = survey.rollout, {each.kind for each in survey.journals.values() if each.purpose == "rollback"}
    rollout.stop("update", rollout.stopped or BY_ROLLBACK)
    rollout.proven_kinds, rollout.soaks = [kind for kind in rollout.proven_kinds if kind in ours], {}
