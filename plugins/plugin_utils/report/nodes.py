"""A node's journal as its entry in the report. Only what is named here gets out, so settings never do."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.machine import GATE
from ...module_utils.rollout.model import ACCEPTED, Journal, Rollout
from ...module_utils.rollout.seen import Seen, latest
from .names import natural
from .progress import group_of, has_moved

CHECKS = {"before": "check_before", "after": "check_after", "rollback": "rollback_check_after"}
_ONE_WAY = ("undo_change", "install", "change", "boot_once", "reboot", *GATE, "resume")
STEPS = ("preflight", "check_before", "mitigate", "first_try", *_ONE_WAY, *(f"rollback_{step}" for step in _ONE_WAY))
_OF_A_NODE = (
    *("name", "host", "simulated", "model", "gpus"),
    *("outcome", "failure", "cause", "action", "target", "mitigated"),
)
_FREE_TEXT = ("cause", "action", "message", "text")
_OF_A_FINDING = ("code", "severity", "gpu", "message", "action", "preexisting")
_OF_A_GPU = (
    *("uuid", "bus_id", "name", "ecc", "mig", "persistence", "ecc_uncorrected_aggregate"),
    *("remapped_rows_uncorrectable", "pcie_width_current", "nvlinks_active", "fabric_state"),
)


def describe_node(journal: Journal, redactor: Redactor, seen: Seen | None = None) -> dict[str, Any]:
    def pick(record: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
        values = ((key, record.get(key)) for key in keys)
        return {key: redactor.text(value) if value and key in _FREE_TEXT else value for key, value in values}

    results = journal.results
    # Stored journals have their keys sorted, which loses the order in which the steps ran.
    steps = [*(step for step in STEPS if step in results), *(step for step in results if step not in STEPS)]
    checks = {check: _check(results[step]) for check, step in CHECKS.items() if step in results}
    return {
        **pick(vars(journal), _OF_A_NODE),
        "phase": journal.standing,
        "from_version": journal.driver.before,
        "version": journal.driver.after,
        **_last_seen(journal, seen or {}),
        "simulated": journal.simulated or any(result.get("simulated") for result in results.values()),
        "changes": [pick(change, ("name", "from", "to")) for each in journal.changes for change in each.packages],
        "other_changes": journal.other_changes,
        "events": [pick(event, ("at", "step", "text")) for event in journal.events],
        "steps": [{"step": step, "passed": results[step]["passed"]} for step in steps],
        "findings": [
            {"step": step, **pick(finding, _OF_A_FINDING), "cured": _is_cured(journal, step, finding)}
            for step in steps
            for finding in results[step]["findings"]
        ],
        "checks": checks,
    }


def describe_nodes(state: dict[str, Any], journals: Iterable[Journal], redactor: Redactor) -> list[dict[str, Any]]:
    rollout, nodes = Rollout(**state["rollout"]), []
    for journal in journals:
        node = describe_node(journal, redactor, state.get("seen", {}).get(journal.name))
        expected = state.get("forecast", {}).get(journal.name, {}).get("expected") or (None, None)
        node["expected_start"], node["expected_end"] = expected
        node["group"] = group_of(journal, rollout, node["last_seen_version"], state.get("purpose", "update"))
        if has_moved(journal, node["last_seen_version"]) and not journal.cause:
            node["cause"] = f"it was accepted on {journal.accepted_version}, and has since had another driver"
            node["action"] = "Run the update again."
        nodes.append(node)
    return nodes


def _is_cured(journal: Journal, step: str, finding: Mapping[str, Any]) -> bool:
    """It failed before the change or the reboot, and the node has since passed that check without EAGER."""
    after = journal.result("check_after")
    if finding["severity"] != "fail" or step not in ("check_before", "first_try") or not (after and after["passed"]):
        return False
    is_accepted = journal.outcome in (*ACCEPTED, "rolled_back") and not journal.mitigated
    return is_accepted and all(each["code"] != finding["code"] for each in after["findings"])


def other_nodes(state: dict[str, Any]) -> list[dict[str, Any]]:
    """Slurm's GPU nodes that have no journal. While Slurm is away, those of them that we have heard of."""
    seen, targets = state.get("seen", {}), state["rollout"].get("targets", {})
    known = {*seen, *targets} if state.get("slurm_error") else set(state.get("gpu_nodes", ()))
    return [
        {"name": name, "selected": name in targets, **_last_seen(None, seen.get(name, {}))}
        for name in sorted(known - {journal["name"] for journal in state["journals"]}, key=natural)
    ]


def _last_seen(journal: Journal | None, stored: Seen) -> dict[str, Any]:
    seen = latest(journal, stored)
    unknown = {"value": None, "at": None}
    # Earlier releases kept only this of a preflight.
    prepared = {"value": journal.driver.before, "at": journal.prepared_at or None} if journal else unknown
    driver, eager = seen.get("driver", prepared), seen.get("eager", unknown)
    return {
        "last_seen_version": driver["value"],
        "last_seen_at": driver["at"],
        "eager": eager["value"],
        "eager_seen_at": eager["at"],
    }


def _check(result: dict[str, Any]) -> dict[str, Any]:
    """A check that crashed, or never reached the node, has no evidence."""
    evidence = result.get("evidence") or {}
    return {
        **{key: result.get(key) for key in ("passed", "driver_version", "loading_mode")},
        "torch": evidence.get("torch"),
        "gpus": [{key: gpu.get(key) for key in _OF_A_GPU} for gpu in evidence.get("gpus", [])],
        "rates": evidence.get("rates", {}),
    }
