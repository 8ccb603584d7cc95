"""Read the journals of format 1, also those of a rollout under way."""

from __future__ import annotations

import re
from typing import Any, Mapping

from .results import explain

_UNCHANGED = (
    *("name", "host", "target", "simulated", "outcome", "cause", "action", "failure", "rechecking", "accepted_version"),
    *("events", "model", "gpus", "kind", "job_partition", "prepared_at", "prepared_with"),
    *("lease", "reasons", "adopted_reason"),
)
_RENAMED = {"boot_id": "old_boot_id", "boot_time": "old_boot_time"}
_IN_THE_GATE = ("stage_job", "registration", "restart_slurmd", "run_job", "job", "unmitigate", "resume")


def journal_from_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    """Raises KeyError or TypeError if it is not one."""
    results = old["results"]
    back = old["rolling_back"]
    failures = (results.get(step) for step in ("install", "check_after", "run_job", "job"))
    failed = next((result for result in failures if result and not result["passed"]), None)
    driver = {
        "name": "driver",
        "before": old["from_version"],
        "after": old["version"],
        "is_needed": old["changes_driver"],
        "can_undo": old["can_roll_back"],
        "plan": old["plan"],
        "packages": old["changes"],
    }
    return {
        **{name: old[name] for name in _UNCHANGED},
        **{new: old[name] for name, new in _RENAMED.items()},
        "results": {key: _with_job_steps(result) for key, result in results.items()},
        "state": _state(old),
        "direction": "back" if back else "forward",
        "boot_under_test": _boot_under_test(old, "rollback_" if back else ""),
        "rollback_cause": f"with {old['version']}, {explain(failed)[0]}" if back and failed else "",
        "blocked_versions": {
            version: dict(zip(("outcome", "cause", "action"), verdict)) for version, verdict in old["barred"].items()
        },
        "changes": [driver],
    }


def _with_job_steps(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The reboot of an adopted node excuses the step daemons that its baseline saw. Only a message named them."""
    busy = (finding["message"] for finding in result["findings"] if finding["code"] == "node_busy")
    named = re.search(r"has Slurm jobs \((.*)\)", next(busy, ""))
    return {**result, "job_steps": named.group(1).split(", ")} if named else result


def _state(old: Mapping[str, Any]) -> str:
    if old["phase"] == "taken":
        # Whichever run claims it finds out from its results how far it had come.
        return "reconnect" if old["touched"] else "check_before"
    if old["phase"] != "in_service":
        return str(old["phase"])
    return "tidy" if old["step"] == "tidy" else "waiting" if old["outcome"] == "waiting" else "in_service"


def _boot_under_test(old: Mapping[str, Any], prefix: str) -> str | None:
    if old["phase"] != "taken" or old["step"] not in ("check_after", *_IN_THE_GATE):
        return None
    latest = old["results"].get(prefix + "check_after") or old["results"].get(prefix + "reboot") or {}
    return latest.get("boot_id")
