"""One node's journey as a pure function: from what its steps returned to the next step, or to its outcome."""

from __future__ import annotations

from ..versions import satisfies
from .journal import Journal, Verdict
from .results import Result, explain, has, was_only_killed

ROLL_BACK = "roll_back"
REBOOT_AND_RETRY = "reboot_and_retry"
GATE = ("check_after", "stage_job", "restart_slurmd", "run_job", "job", "unmitigate")
_RUN_AGAIN = "Then run again: it is resumed if it passes."


def next_step(journal: Journal, site_install: bool, job_gate: bool) -> str | Verdict:
    before = journal.results.get("check_before")
    if before is None:
        return "check_before"
    if not journal.touched:
        if before.get("unreachable"):
            return Verdict("skipped", *explain(before))
        if _proves_nothing(before, journal):
            return Verdict("refused", *explain(before), failure=True)
        if "install" in journal.results:
            return Verdict("refused", *explain(journal.results["install"]), failure=True)
        if not before["passed"] and "mitigate" not in journal.results:
            return "mitigate"
    for step in _steps(journal, before, site_install, job_gate):
        result = journal.results.get(journal.leg + step)
        if result is None:
            return step
        if not result["passed"]:
            return _after_failure(journal, step, result)
    if journal.rolling_back:
        return rollback_verdict(journal)
    return Verdict("updated" if journal.changes_driver else "validated")


def rollback_verdict(journal: Journal) -> Verdict:
    action = "Choose another version, or remove the cause and run with driver_update_reset=true."
    return Verdict(
        "rolled_back", f"with {journal.version}, {explain(_failed_result(journal))[0]}", action, failure=True
    )


def forget_evidence(journal: Journal) -> None:
    """Only what this run sees may release a node. Work that was done stays done, and what failed is tried again."""
    for step in (*GATE, "reconnect"):
        journal.results.pop(journal.leg + step, None)
    if not journal.touched:
        journal.results.pop("check_before", None)
        journal.results.pop("install", None)
    if not journal.results.get(journal.leg + "install", {"passed": True})["passed"]:
        del journal.results[journal.leg + "install"]
    if journal.leg + "reboot" in journal.results:
        # It may have come back late. The check's boot id tells.
        journal.results[journal.leg + "reboot"] = {"passed": True, "findings": []}


def baseline_of_held(journal: Journal) -> Result:
    """For a new target. The faults that it is held for still fail it, but are not that driver's doing."""
    before = journal.results["check_before"]
    checks = [before, journal.results.get(journal.leg + "check_after", {})]
    faults = {fault for check in checks for fault in check.get("evidence", {}).get("faults", ())}
    return {**before, "passed": False, "evidence": {**before["evidence"], "faults": sorted(faults)}}


def awaits_its_start(journal: Journal) -> bool:
    return set(journal.results) <= {"preflight", "check_before", "mitigate"}


def set_first_try_aside(journal: Journal) -> None:
    journal.results["first_try"] = _failed_result(journal)
    forget_evidence(journal)


def _proves_nothing(before: Result, journal: Journal) -> bool:
    # Processes that Slurm could not kill are why such a node is adopted: the reboot ends them.
    if before.get("busy") and journal.adopted_reason:
        return False
    return bool(before.get("could_not_run") or before.get("crashed"))


def _steps(journal: Journal, before: Result, site_install: bool, job_gate: bool) -> list[str]:
    running_well = before["passed"] and satisfies(before.get("driver_version"), journal.version or "")
    mitigated = "mitigate" in journal.results or journal.results.get("check_after", {}).get("mitigated")
    needed = {
        "install": journal.changes_driver or not site_install,  # ours also puts the holds in place
        "reboot": journal.changes_driver or not running_well or "first_try" in journal.results,
        "check_after": True,
        "stage_job": job_gate,
        "run_job": job_gate,
        "job": job_gate,
        "unmitigate": mitigated and not journal.rolling_back,
    }
    return [step for step, is_needed in needed.items() if is_needed]


def _after_failure(journal: Journal, step: str, result: Result) -> str | Verdict:
    cause, action = explain(result)
    only_old_faults = step == "check_after" and result.get("regressed") is False and not result.get("busy")
    says_nothing = result.get("inconclusive") or result.get("unreachable") or result.get("busy")
    says_nothing = says_nothing or has(result, "python_untrusted") or was_only_killed(result)
    if journal.rolling_back:
        cause = (
            f"with {journal.version}, {explain(_failed_result(journal))[0]}; back on {journal.from_version}, {cause}"
        )
    elif only_old_faults:
        return Verdict("held", f"as before the update, {cause}", f"{action} {_RUN_AGAIN}")
    elif not says_nothing and step not in ("reboot", "stage_job", "unmitigate"):
        if journal.changes_driver and journal.can_roll_back:
            return ROLL_BACK
        if step != "install" and not {"reboot", "first_try"} & set(journal.results):
            return REBOOT_AND_RETRY
    return Verdict("held", cause, f"{action} {_RUN_AGAIN}", failure=True)


def _failed_result(journal: Journal) -> Result:
    """The one that ended the way forward."""
    results = (journal.results.get(step) for step in ("install", "check_after", "run_job", "job"))
    return next(result for result in results if result and not result["passed"])
