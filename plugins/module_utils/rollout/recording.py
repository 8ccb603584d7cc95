"""Enter a step's result in the journal, unless it is from the wrong boot or the step was only disturbed."""

from __future__ import annotations

import itertools

from ..findings import Finding
from ..slurm.parse import NodeState
from .context import Context
from .journal import Journal
from .results import Result, explain, failed, has, was_only_killed
from .steps import GATE

_MOST_REPEATS = 3  # for one node in one run
# An install that ends so, having changed nothing, says nothing about the driver.
_COULD_NOT_BEGIN = ("plan_stale", "package_lock_busy", "copies_missing", "disk_space_low", "package_storage_failed")


def record(context: Context, journal: Journal, step: str, result: Result) -> None:
    for key, suffix in (("log", ""), ("nvidia_smi", "_nvidia_smi")):
        text = result.pop(key, None)
        if text:
            context.store.save_log(journal.name, journal.leg + step + suffix, text)
    journal.step = ""
    result = _if_from_this_boot(journal, step, result)
    if _was_disturbed(journal, step, result) and _repeats(journal) < _MOST_REPEATS:
        _repeat(context, journal, step, result)
        return
    journal.results[journal.leg + step] = {**result, "at": context.now}
    if journal.first_install and not result.get("changed") and has(result, *_COULD_NOT_BEGIN):
        journal.touched = False  # a reboot might now bring another kernel


def has_rebooted_since_its_check(node: NodeState, journal: Journal) -> bool:
    """As far as Slurm knows. It is the only witness once the last step on the node is over."""
    check = journal.results.get(journal.leg + "check_after")
    return bool(check and check["passed"] and node.boot_time and node.boot_time > check["at"])


def rebooted_by_itself() -> Result:
    return _wrong_boot("it rebooted by itself during the checks", "Find out why.")


def _if_from_this_boot(journal: Journal, step: str, result: Result) -> Result:
    """Evidence counts only if it comes from after the reboot, and all of it from one boot."""
    boot_id, results = result.get("boot_id"), journal.results
    reboot, check = (results.get(journal.leg + name) for name in ("reboot", "check_after"))
    if not boot_id:
        return result
    if step == "check_after" and reboot and boot_id == journal.boot_id:
        del results[journal.leg + "reboot"]
        return _wrong_boot("it did not reboot", "Find out what keeps it from rebooting.")
    if step == "job" and check and boot_id != check["boot_id"]:
        return rebooted_by_itself()
    if step == "reconnect" and results.get(journal.leg + "reconnect", {}).get("must_be", boot_id) != boot_id:
        results[journal.leg + "check_after"] = rebooted_by_itself()  # the probe may be what crashed it
    return result


def _boot_under_test(journal: Journal) -> str | None:
    """None after the site's own reboot, or one that an earlier run has made."""
    names = (journal.leg + "check_after", journal.leg + "reboot", "check_before")
    latest = next(journal.results[name] for name in names if name in journal.results)
    return latest.get("boot_id")


def _wrong_boot(message: str, action: str) -> Result:
    return failed(Finding("wrong_boot", "fail", message, action), inconclusive=True)


def _was_disturbed(journal: Journal, step: str, result: Result) -> bool:
    if result.get("unreachable") and step != "run_job":
        given_up_on = not journal.results.get(journal.leg + "reconnect", {"passed": True})["passed"]
        may_hide_a_crash = step in GATE and not _boot_under_test(journal)
        # A node that can be given back, or was held already, must not keep the others waiting.
        return journal.touched and not (journal.rechecking or given_up_on or may_hide_a_crash)
    if has(result, "node_busy"):
        return not journal.adopted_reason
    return step == "job" and (has(result, "job_left_nothing") or was_only_killed(result))


def _repeats(journal: Journal) -> int:
    this_claim = itertools.takewhile(lambda event: event["step"] != "taken", reversed(journal.events))
    return sum(event["step"] == "repeat" for event in this_claim)


def _repeat(context: Context, journal: Journal, step: str, result: Result) -> None:
    journal.log(context.now, "repeat", f"repeating a step: {explain(result)[0]}")
    if result.get("unreachable"):
        same_boot = {"must_be": _boot_under_test(journal)} if step in GATE else {}
        journal.step = "reconnect"
        journal.results[journal.leg + "reconnect"] = {"passed": True, "findings": [], **same_boot}
    if step == "job":  # its output can be read only once
        for earlier in ("stage_job", "run_job"):
            del journal.results[journal.leg + earlier]
