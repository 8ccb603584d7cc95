"""What rollback.yml takes back on a node, and what the node is compared with afterwards."""

from __future__ import annotations

from typing import Any, Collection, Mapping

from .model import Journal, Rollout, Verdict

# The site may have changed these since the update, and no driver does.
_NOT_THE_DRIVERS = ("gpus", "mounts", "infiniband", "cdi")


def latest_targets(rollout: Rollout, names: Collection[str]) -> set[str]:
    """Those that any of these nodes was given last."""
    since = {rollout.targets[name]: 0 for name in names if name in rollout.targets}
    since.update((target, at) for target, at in rollout.target_since.items() if target in since)
    return {target for target, at in since.items() if at == max(since.values())}


def nothing_to_take_back(journal: Journal, rollout: Rollout, latest: Collection[str]) -> Verdict | None:
    """A node that the latest update never reached must not lose the one before."""
    update, target = journal.last_update, rollout.targets.get(journal.name)
    if not (update and target and target in latest and update.is_to(target)):
        return Verdict("current", f"the update to {' or '.join(sorted(latest))} has not changed it")
    return Verdict("current", "it has been taken back already") if update.is_undone else None


def is_held_in_mid_update(journal: Journal) -> bool:
    is_changed = journal.needs_change and ("install" in journal.results or journal.has_met_site_change)
    return (journal.state, journal.purpose, journal.direction) == ("held", "update", "forward") and is_changed


def baseline(journal: Journal) -> Mapping[str, Any]:
    """An old driver is compared with itself, so that no fault which it had then counts as new."""
    now: Mapping[str, Any] = journal.results["check_before"]["evidence"]
    if (journal.purpose, journal.direction) != ("rollback", "forward") or not journal.earlier_update:
        return now
    then = journal.earlier_update.baseline
    faults = sorted({*then.get("faults", ()), *now.get("faults", ())})
    return {**now, **then, **{part: now[part] for part in _NOT_THE_DRIVERS if part in now}, "faults": faults}
