"""What a step returned.

`inconclusive` marks a failure that says nothing about the driver, and `never_started` a job that Slurm did not start.
"""

from __future__ import annotations

from typing import Any, Dict, Mapping

from ..findings import Finding

Result = Dict[str, Any]
PASSED: Result = {"passed": True, "findings": []}
_JUDGING = (
    *("preflight", "check", "check_before", "check_after", "job"),
    *("mitigate", "keep_eager", "unmitigate", "keep_kernel"),
)


def failed(finding: Finding, inconclusive: bool = False) -> Result:
    return {"passed": False, "findings": [finding.to_dict()], "inconclusive": inconclusive}


def from_task(step: str, task: Mapping[str, Any]) -> Result:
    """An Ansible task's result, as a step's. A step that judges passes only by saying so."""
    said = " ".join(str(task.get("msg") or task.get("module_stderr") or "no reason given").split())[:400]
    if task.get("unreachable"):
        finding = Finding("unreachable", "fail", f"it could not be reached for {step}: {said}", "Look at its console.")
        return {**failed(finding), "unreachable": True}
    if task.get("failed") or task.get("skipped") or (step in _JUDGING and not isinstance(task.get("passed"), bool)):
        finding = Finding("step_crashed", "fail", f"{step} failed: {said}", "Run with -v to see the task's output.")
        return {**failed(finding), "crashed": True}
    result = {"passed": True, "findings": [], **task}
    if has(result, "node_busy", "gpu_in_use"):
        result["busy"] = True
    return result


def not_back(step: str, last_try: Result) -> Result:
    said = " ".join(str(last_try.get("msg")).split())[:400]
    what = "did not come back from its reboot" if step == "reboot" else "could not be reached"
    code = "not_back" if step == "reboot" else "unreachable"
    return failed(Finding(code, "fail", f"it {what}: {said}", "Look at its console."))


def rebooted_by_itself() -> Result:
    return failed(Finding("wrong_boot", "fail", "it rebooted by itself during the checks", "Find out why."), True)


def did_not_reboot() -> Result:
    return failed(Finding("wrong_boot", "fail", "it did not reboot", "Find out what keeps it from rebooting."), True)


def wrong_kernel(running: str | None, wanted: str | None) -> Result:
    message = f"it runs kernel {running}, so {wanted} did not boot, or did not stay up"
    return failed(Finding("wrong_kernel", "fail", message, "Read its console's log, and the log of the boot before."))


def no_proof(lack: str) -> Result:
    action = "Run the role as it was released, with no gpu_check_ variable that changes what the check does."
    return failed(Finding("no_proof", "fail", f"its check passed, but {lack}", action), True)


def has(result: Result, *codes: str) -> bool:
    return any(finding["code"] in codes for finding in result["findings"])


def was_only_killed(result: Result) -> bool:
    """Something else on the node killed the probe, and the check found nothing new."""
    new = (found for found in result["findings"] if found["severity"] == "fail" and not found.get("preexisting"))
    return {found["code"] for found in new} == {"probe_killed"}


def says_nothing(result: Result) -> bool:
    """About the change."""
    flagged = any(result.get(flag) for flag in ("inconclusive", "unreachable", "busy"))
    return flagged or has(result, "python_untrusted") or was_only_killed(result)


def explain(result: Result) -> tuple[str, str]:
    """The cause of a failure, and what to do. A new fault matters more than an old one."""
    failures = sorted(
        (finding for finding in result["findings"] if finding["severity"] == "fail"),
        key=lambda finding: bool(finding.get("preexisting")),
    )
    if not failures:
        return "it did not pass", "Read its findings in the report."
    more = f" (and {len(failures) - 1} more)" if len(failures) > 1 else ""
    where = f"GPU {failures[0]['gpu']}: " if failures[0]["gpu"] else ""
    return where + failures[0]["message"].rstrip(".") + more, failures[0]["action"]
