"""Where the rollout stands: each node's group, and one line for the whole."""

from __future__ import annotations

from typing import Any

from ...module_utils.rollout.model import ACCEPTED, WORK, Journal, Purpose, Rollout

# Each GPU node is in exactly one.
GROUPS = {
    "accepted": "accepted",
    "mitigated": "mitigated with EAGER",
    "attention": "in need of attention",
    "skipped": "skipped",
    "unfinished": "still to finish",
    "unselected": "not selected",
}
_PLAYBOOKS = {"update": "validate_driver_update.yml", "certify": "certify.yml", "rollback": "rollback.yml"}
_AGAIN = "run {playbook} again to carry on."
STATUSES = {
    "not_begun": ("No rollout has begun.", ""),
    "stopped": (
        "The rollout is stopped:",
        "To go on, find the cause, then run {playbook} with driver_update_reset=true.",
    ),
    "running": ("The rollout is running.", f"If the run has been interrupted since, {_AGAIN}"),
    "interrupted": ("A run has not ended, and gives no sign of life.", f"If it was interrupted, {_AGAIN}"),
    "waiting": ("The rollout is not done, and no run is under way.", f"Unless a timer does so, {_AGAIN}"),
    "incomplete": (
        "The rollout has ended, but not on every node.",
        "Deal with the nodes that are left, and run again.",
    ),
    "done": ("The rollout is done.", ""),
}


def group_of(journal: Journal, rollout: Rollout, last_seen_version: str | None, purpose: Purpose) -> str:
    if journal.state == "held":
        return "attention"
    if journal.purpose != purpose:
        return _group_by_other_work(journal, rollout, purpose)
    if journal.outcome in ("waiting", "updating") or not rollout.includes(journal):
        return "unfinished"
    if journal.outcome in ACCEPTED and not has_moved(journal, last_seen_version):
        return "mitigated" if journal.mitigated else "accepted"
    # One that was resumed by hand while it was held is skipped too, but it serves without having passed.
    return "skipped" if journal.outcome == "skipped" and journal.target not in journal.blocked_versions else "attention"


def _group_by_other_work(journal: Journal, rollout: Rollout, purpose: Purpose) -> str:
    """A node that has been certified has not thereby been updated."""
    target = rollout.targets.get(journal.name)
    if purpose != "update" or not target:
        return "mitigated" if journal.mitigated else "unselected"
    if journal.purpose == "rollback":
        return "skipped"
    if not journal.has_had(target):
        return "unfinished"
    return "mitigated" if journal.mitigated else "accepted"


def has_moved(journal: Journal, last_seen_version: str | None) -> bool:
    """It has been seen on another driver than it was accepted on."""
    known = journal.outcome in ACCEPTED and journal.accepted_version and last_seen_version
    return bool(known) and journal.accepted_version != last_seen_version


def group_of_other(node: dict[str, Any], purpose: Purpose) -> str:
    return "unfinished" if node["selected"] and purpose == "update" else "unselected"


def status_of(groups: dict[str, int], stopped: bool, finished: bool, interrupted: bool) -> str:
    if stopped:
        return "stopped"
    if not finished:
        return "interrupted" if interrupted else "running"
    if groups["unfinished"]:
        return "waiting"
    if groups["attention"] or groups["skipped"]:
        return "incomplete"
    return "done" if groups["accepted"] or groups["mitigated"] else "not_begun"


def status_line(report: dict[str, Any], with_counts: bool) -> tuple[str, str]:
    """Its first words, and the rest."""
    headline, advice = STATUSES[report["status"]]
    groups = report["groups"]
    if report["status"] == "done" and groups["unselected"]:
        headline = "The rollout is done on the nodes that were selected."
    counts = ", ".join(f"{groups[group]:,} {words}" for group, words in GROUPS.items() if groups[group])
    headline = headline.replace("rollout", WORK[report.get("purpose", "update")])
    advice = advice.format(playbook=_PLAYBOOKS[report.get("purpose", "update")])
    if report["status"] == "waiting" and groups["attention"]:
        advice = f"Deal with the nodes that need attention, since held ones use up the budget. {advice}"
    whose = "" if report["status"] == "stopped" else "The update is blocked until it is reset: "
    parts = (
        report["stopped"] and f"{whose}{report['stopped'].rstrip('.')}.",
        with_counts and report["status"] != "not_begun" and counts and f"GPU nodes: {counts}.",
        advice,
    )
    return headline, " ".join(part for part in parts if part)
