"""The only code that moves a node between its states. Each function gives the next journal, and does no I/O."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, Literal, Mapping, cast

from ..versions import satisfies
from . import baselines, results
from .model import BEFORE_THE_CHANGE, PREVIOUS, Journal, Purpose, State, StepName, Verdict
from .results import Result, explain, has
from .steps import STEPS, Site

MOST_REPEATS = 3  # for one node in one run
GATE = (
    *("after_reboot", "check_after", "keep_eager", "stage_job", "registration", "restart_slurmd", "run_job", "job"),
    *("unmitigate", "keep_kernel"),
)
_CHANGING = ("undo_change", "install", "change")
_FIRST_CHANGE: StepName = "undo_change"
# An install that ends so, having changed nothing, says nothing about the driver.
_COULD_NOT_BEGIN = ("plan_stale", "package_lock_busy", "copies_missing", "disk_space_low", "package_storage_failed")
_RUN_AGAIN = "Then run again: it is resumed if it passes."
_NEEDS_EAGER = "it serves with EAGER, without which DDP fails"
_AFTER_A_ROLLBACK = "Choose another version, or remove the cause. Then run with driver_update_reset=true."


# Before and between journeys.


def note(journal: Journal, now: int, step: str, text: str) -> Journal:
    return replace(journal, events=[*journal.events, {"at": now, "step": step, "text": text}])


def decide(journal: Journal, verdict: Verdict) -> Journal:
    """Say where the node stands. One that we keep out of service stays in its state."""
    state = journal.state
    if journal.standing == "in_service":
        state = "waiting" if verdict.outcome == "waiting" else "in_service"
    return replace(journal, state=state, outcome=verdict.outcome, cause=verdict.cause, action=verdict.action)


def begin_anew(journal: Journal, host: str, target: str, simulated: bool) -> Journal:
    """A node that never left our hands keeps its baseline, or what it has lost would be forgotten."""
    fresh = Journal(
        journal.name,
        host,
        target,
        simulated,
        turn=journal.turn,
        failure=journal.failure and journal.target == target,
        blocked_versions=journal.blocked_versions,
        accepted_version=journal.accepted_version if journal.simulated == simulated else None,
        accepted_evidence=_accepted_evidence(journal) if journal.simulated == simulated else None,
        certified_at=journal.certified_at,
        has_our_eager=journal.has_our_eager,
        mitigated=journal.mitigated,
        site_change=journal.site_change,
        earlier_update=journal.last_update,
        events=journal.events if journal.standing != "in_service" or journal.target == target else (),
    )
    if journal.standing == "in_service":
        return fresh
    fresh = replace(fresh, state="draining", reasons=journal.reasons, adopted_reason=journal.adopted_reason)
    return (
        replace(fresh, state="held", results={"check_before": _baseline_of_held(journal)}) if journal.touched else fresh
    )


def _accepted_evidence(journal: Journal) -> Mapping[str, Any] | None:
    is_accepted = (journal.result("resume") or {}).get("passed")
    return (journal.result("check_after") or {}).get("evidence") if is_accepted else journal.accepted_evidence


def _baseline_of_held(journal: Journal) -> Result:
    """The faults that it is held for still fail it, but are not the next driver's doing."""
    before = journal.results["check_before"]
    checks = [before, journal.result("check_after") or {}]
    faults = {fault for check in checks for fault in check.get("evidence", {}).get("faults", ())}
    return {**before, "passed": False, "evidence": {**before["evidence"], "faults": sorted(faults)}}


def with_new_hardware(journal: Journal) -> Journal:
    update, kept = journal.earlier_update, dict(journal.results)
    if "check_before" in kept:
        before = kept["check_before"]
        kept["check_before"] = {**before, "evidence": baselines.without_hardware(before.get("evidence", {}))}
    update = update and replace(update, baseline=baselines.without_hardware(update.baseline))
    return replace(journal, results=kept, accepted_evidence=None, earlier_update=update)


def prepared(journal: Journal, preflight: Result) -> Journal:
    return replace(journal, results={**journal.results, "preflight": preflight})


def reset(journal: Journal, purpose: Purpose) -> Journal:
    """Only the update's reset lets a node have the update again."""
    if purpose == "update":
        return replace(journal, failure=False, blocked_versions={})
    if purpose != journal.purpose:
        return journal
    blocked = {version: verdict for version, verdict in journal.blocked_versions.items() if version != journal.target}
    return replace(journal, failure=False, blocked_versions=blocked)


def keep_from(journal: Journal, target: str) -> Journal:
    """rollback.yml has been run for it, so a timer must not update it again."""
    verdict = Verdict("skipped", f"rollback.yml was run to take it off {target}", _AFTER_A_ROLLBACK)
    return _block(journal, verdict, target, journal.driver.before if journal.driver.is_needed else None)


def send_back(journal: Journal, now: int) -> Journal:
    """A node that was left in the middle of its update goes back when a run next takes it."""
    how = f"it was held ({journal.cause})" if journal.state == "held" else "its update was unfinished"
    return _turned_back(replace(journal, lease=None), f"{how}, and rollback.yml was run", now)


def drain(journal: Journal, adopted_reason: str | None) -> Journal:
    if journal.state == "draining":
        return journal
    return replace(journal, state="draining", reasons=(), adopted_reason=adopted_reason)


def abandoned(journal: Journal) -> Journal:
    """Its run has died before changing it, so the window, the stop and the canary apply afresh."""
    journal = replace(journal, state="draining", lease=None)
    return decide(journal, Verdict("waiting", "an earlier run left it drained and untouched"))


def release(journal: Journal, now: int, text: str, verdict: Verdict | None = None) -> Journal:
    """It is no longer out of service by our doing."""
    if text and journal.events and journal.events[-1]["step"] != "released":
        journal = note(journal, now, "released", text)
    return decide(replace(journal, state="in_service", ending=None, lease=None), verdict or journal.verdict)


def let_go_by_others(journal: Journal, now: int, text: str, verdict: Verdict | None = None) -> Journal:
    return release(replace(journal, reasons=(), adopted_reason=None), now, text, verdict)


def resumed_by_hand(journal: Journal, now: int) -> Journal:
    cause = f"resumed by hand while held ({journal.cause})"
    verdict = Verdict("skipped", cause, "To check it again, run with driver_update_reset=true.")
    return let_go_by_others(_block_its_target(journal, verdict), now, "resumed by hand", verdict)


def tidied(journal: Journal) -> Journal:
    return replace(journal, state="in_service") if journal.state == "tidy" else journal


# The journey.


def take(journal: Journal, now: int) -> Journal:
    """Only what this run sees may release the node. Work that was done stays done, and what failed is tried again."""
    text = "carrying on from an earlier run" if journal.touched else "drained and empty, so its turn has come"
    taken = decide(note(journal, now, "taken", text), Verdict("updating"))
    if journal.state == "hold":
        return _go_to(taken, "hold")
    if not journal.touched:
        return _go_to(_forget(replace(taken, begun=[]), "try_job", "check_before", *_CHANGING), "try_job")
    if journal.state == "held":
        taken = replace(taken, rechecking=not journal.awaits_its_start)
    failed = (step for step in (*_CHANGING, "reboot") if _must_be_redone(journal, step))
    kernel = journal.change("kernel").after
    was_up = journal.kernel_was_up or bool(kernel and (journal.result("check_after") or {}).get("kernel") == kernel)
    taken = replace(taken, under_eager=False, kernel_was_up=was_up, short_checks=[])
    taken = _forget(taken, *GATE, "boot_once", "resume", *failed)
    if taken.result("reboot"):  # it may have come back late; its boot id will tell
        taken = replace(taken, results={**taken.results, taken.key("reboot"): results.PASSED})
    return replace(_go_to(taken, "reconnect"), came_from=None, return_to=_FIRST_CHANGE)


def _must_be_redone(journal: Journal, step: str) -> bool:
    result = journal.result(step) or results.PASSED
    return not result["passed"] and (step in _CHANGING or bool(result.get("busy")))


def begin(journal: Journal, now: int, boot_time: int | None) -> Journal:
    """The node has been made sure of. `boot_time` is what Slurm knows now."""
    if journal.began is not None:
        return journal
    kernel = journal.change("kernel")
    text = STEPS[journal.state].text.format(
        version=journal.wanted_version,
        kernel=f" and kernel {journal.wanted(kernel)}" if kernel.is_needed else "",
        before="" if journal.purpose == "certify" else f" before the {journal.purpose}",
        eager="with" if journal.under_eager else "without",
    )
    journal = replace(note(journal, now, journal.key(journal.state), text) if text else journal, began=now)
    if journal.state in ("mitigate", "keep_eager"):
        return replace(journal, has_our_eager=True)
    if journal.state in _CHANGING:
        site_change = journal.site_change if journal.state == "install" else None
        return replace(journal, begun=sorted({*journal.begun, journal.key(journal.state)}), site_change=site_change)
    if journal.state == "reboot" and not journal.leaving:
        return replace(journal, old_boot_id=journal.boot_id, old_boot_time=boot_time)
    if journal.state == "check_after":
        return replace(journal, boot_under_test=journal.boot_under_test or journal.boot_id)
    return journal


def finish(journal: Journal, result: Result, site: Site, now: int) -> Journal:
    """The step under way has ended so."""
    step = journal.state
    if result.get("pending"):
        impatient = journal.rechecking and step == "reconnect"  # a node that was held must not keep the others waiting
        if now - (journal.began or now) < site.reboot_timeout and not impatient:
            return replace(journal, tried=now, turn=journal.turn + 1, leaving=result.get("leaving") or journal.leaving)
        result = results.not_back(step, result)
    journal, result = _with_its_boot(journal, result)
    if _was_disturbed(journal, result) and _repeats(journal) < MOST_REPEATS:
        return _repeat(journal, result, site, now)
    if result.get("measure_again"):
        journal = note(journal, now, "measure_again", f"measuring again: {explain(result)[0]}")
        return _go_to(replace(journal, short_checks=[*journal.short_checks, result]), "check_after")
    journal = replace(journal, short_checks=[]) if step == "check_after" else journal
    if step == "check_after" and _wrong_kernel(journal, result):
        if journal.kernel_was_up and journal.direction == "forward":  # a repair may have cycled its power
            return _enter(_forget(replace(journal, kernel_was_up=False), "reboot"), "boot_once", site)
        result = results.wrong_kernel(result["kernel"], journal.wanted(journal.change("kernel")))
    if step == "check_after" and result["passed"]:
        result = _if_it_is_proof(journal, result)
    if step != "reconnect" or not result["passed"]:
        journal = replace(journal, results={**journal.results, journal.key(step): {**result, "at": now}})
    if not result["passed"]:
        return _after_failure(journal, result, site, now)
    if step == "unmitigate":
        journal = replace(journal, has_our_eager=False)
    if step == "reconnect":
        return _enter(_forget(journal, "reconnect"), journal.return_to or _FIRST_CHANGE, site)
    return _accept(journal, now) if step == "resume" else _enter(journal, STEPS[step].passed, site)


def would_pass(journal: Journal, check: Result) -> bool:
    """As the result of check_after."""
    journal, check = _with_its_boot(journal, check)
    return bool(check["passed"] and not _wrong_kernel(journal, check) and _if_it_is_proof(journal, check)["passed"])


def end(journal: Journal, now: int) -> Journal:
    """Slurm has been told to hold the node, or to give it back."""
    verdict = cast("Verdict", journal.ending)
    if journal.state == "give_back":
        journal = release(journal, now, "given back untouched", verdict)
    else:
        journal = decide(replace(journal, state="held", ending=None, lease=None, boot_under_test=None), verdict)
    return note(journal, now, verdict.outcome, verdict.cause)


def closed_by_others(journal: Journal, now: int, how: str, is_invalid: bool) -> Journal:
    if not journal.touched:
        verdict = Verdict("skipped", how, "Run again once whoever closed it has resumed it.")
        return _ending(journal, "give_back", verdict)
    # While the node is resumed, it is most likely the site's Prolog, Epilog or health check that objects.
    failure = journal.failure or is_invalid or (journal.state in ("run_job", "resume") and journal.began is not None)
    cause = f"somebody else closed it during the update: {how}"
    return end(_ending(journal, "hold", Verdict("held", cause, "Once they have resumed it, run again.", failure)), now)


def _go_to(journal: Journal, state: State) -> Journal:
    return replace(journal, state=state, came_from=journal.state, turn=journal.turn + 1, began=None, tried=None)


def _enter(journal: Journal, state: State, site: Site) -> Journal:
    """The first step from `state` on that the node needs."""
    while not STEPS[state].is_needed(journal, site):
        state = STEPS[state].passed
    if state in _CHANGING:
        journal = replace(journal, leaving=None)
    if state in (*_CHANGING, "boot_once", "reboot"):
        journal = replace(journal, boot_under_test=None)
    if state == "check_after" and not journal.boot_id:  # or a crash under the check could not be told
        return replace(_go_to(journal, "reconnect"), return_to="check_after")
    return _go_to(journal, state)


def _forget(journal: Journal, *steps: str) -> Journal:
    keys = {journal.key(step) for step in steps}
    return replace(journal, results={key: result for key, result in journal.results.items() if key not in keys})


def _with_its_boot(journal: Journal, result: Result) -> tuple[Journal, Result]:
    """Evidence counts only if it comes from after the reboot, and all of it from one boot."""
    step, boot_id = journal.state, result.get("boot_id")
    if step == "reboot" and not result.get("busy"):
        journal = replace(journal, leaving=None)
    if boot_id or step in ("reboot", "after_reboot"):  # the site's tasks give none
        journal = replace(journal, boot_id=boot_id)
    if boot_id and journal.boot_under_test not in (None, boot_id):
        return journal, results.rebooted_by_itself()  # the probe may be what crashed it
    if boot_id and boot_id == journal.old_boot_id and journal.result("reboot"):
        if step == "check_after":
            return _forget(journal, "reboot"), results.did_not_reboot()
        if step == "reconnect" and journal.return_to == _FIRST_CHANGE:  # an earlier run's request never got through
            return _forget(journal, "reboot"), result
    return journal, result


def _wrong_kernel(journal: Journal, check: Result) -> bool:
    wanted = journal.wanted(journal.change("kernel"))
    return bool(wanted) and check.get("kernel", wanted) != wanted


def _if_it_is_proof(journal: Journal, check: Result) -> Result:
    """The tasks that run the check can be edited, or given other variables."""
    version, kernel = journal.wanted_version, journal.wanted(journal.change("kernel"))
    lacks = {
        "the probe did not run": not check.get("probe_ran"),
        "it ran under EAGER": check.get("loading_mode") == "EAGER" and not journal.under_eager,
        "it was not simulated as the journey is": bool(check.get("simulated")) != journal.simulated,
        f"it did not see kernel {kernel}": bool(kernel) and check.get("kernel") != kernel,
        "it names no boot": not check.get("boot_id"),
        f"it did not see driver {version}": bool(version) and not satisfies(check.get("driver_version"), version or ""),
    }
    return next((results.no_proof(lack) for lack, is_so in lacks.items() if is_so), check)


def _was_disturbed(journal: Journal, result: Result) -> bool:
    step = journal.state
    if result.get("unreachable"):
        # A node that can be given back, or was held already, must not keep the others waiting.
        return journal.touched and not journal.rechecking and step != "reconnect"
    if has(result, "node_busy"):
        return not (journal.adopted_reason and step == "check_before")
    if step in ("check_before", "check_after", "job"):  # a site's health check may kill the probe as a stray
        return has(result, "job_left_nothing") or results.was_only_killed(result)
    return step == "run_job" and has(result, "slurm_registration")


def _repeats(journal: Journal) -> int:
    this_claim = itertools.takewhile(lambda event: event["step"] != "taken", reversed(journal.events))
    return sum(event["step"] == "repeat" for event in this_claim)


def _repeat(journal: Journal, result: Result, site: Site, now: int) -> Journal:
    journal = note(journal, now, "repeat", f"repeating a step: {explain(result)[0]}")
    # A job's output can be read only once.
    again = cast("StepName", {"job": "stage_job", "run_job": "registration"}.get(journal.state, journal.state))
    if result.get("unreachable"):
        return replace(_go_to(journal, "reconnect"), return_to=again)
    return _enter(journal, again, site)


def _after_failure(journal: Journal, result: Result, site: Site, now: int) -> Journal:
    step, (cause, action) = journal.state, explain(result)
    if step == "check_before" and result.get("unreachable"):
        return _ending(journal, "give_back", Verdict("skipped", cause, action))
    if step == "try_job":
        return _ending(journal, "give_back", Verdict("refused", cause, action))
    if _has_changed_nothing(journal, result):
        failure = not results.was_only_killed(result)  # that is the site's rule, and the next node may escape it
        return _ending(journal, "give_back", Verdict("refused", cause, action, failure))
    if result.get("behind_peers"):  # they have had the same change, so it is the node's own fault
        return _ending(journal, "hold", Verdict("held", cause, f"{action} {_RUN_AGAIN}"))
    following = STEPS[step].failed
    if following == "restart_slurmd" and journal.result("restart_slurmd"):
        following = "undo"
    elif step == "restart_slurmd" and result.get("unreachable"):
        following = "hold"
    if following not in ("undo", "hold"):
        return _enter(journal, following, site)
    if following == "undo" and _is_news(journal, result):
        return _undo(journal, result, site, now)
    if site.accepts_eager and _needs_eager(journal, result):
        return _enter(replace(journal, under_eager=True), "keep_eager", site)
    return _hold(journal, result)


def _is_old_fault(journal: Journal, result: Result) -> bool:
    return journal.state == "check_after" and result.get("regressed") is False and not result.get("busy")


def _is_news(journal: Journal, result: Result) -> bool:
    """About the change."""
    is_excused = _is_old_fault(journal, result) or results.says_nothing(result) or has(result, "eager_not_in_jobs")
    return journal.direction == "forward" and journal.purpose != "certify" and not is_excused


def _needs_eager(journal: Journal, result: Result) -> bool:
    return journal.state == "check_after" and has(result, "cause_lazy_loading") and not journal.under_eager


def _undo(journal: Journal, result: Result, site: Site, now: int) -> Journal:
    cause, action = explain(result)
    if journal.needs_change and journal.can_undo:
        return _enter(_turned_back(journal, f"with {_changes(journal)}, {cause}", now), _FIRST_CHANGE, site)
    if journal.has_met_site_change and not journal.change("site").can_undo:
        cause = f"with {_changes(journal)}, {cause}; it was not rolled back, since the site's change has no undo"
        action = f"Undo it by hand, and set driver_update_undo_tasks for the next time. {_RUN_AGAIN}"
        return _ending(replace(journal, is_in_doubt=True), "hold", Verdict("held", cause, action, failure=True))
    if journal.state not in _CHANGING and not {"reboot", "first_try"} & set(journal.results):
        journal = replace(journal, results={**journal.results, "first_try": result}, under_eager=False)
        return _enter(_forget(journal, *GATE), "reboot", site)
    return _hold(journal, result)


def _hold(journal: Journal, result: Result) -> Journal:
    (cause, action), is_old = explain(result), _is_old_fault(journal, result)
    if _needs_eager(journal, result):
        action = "It works under EAGER. To let it serve that way, set driver_update_accept_eager=true."
    elif journal.purpose == "certify" and result.get("regressed"):
        action = f"{action} If its hardware was changed on purpose, set driver_update_hardware_changed=true."
    if journal.under_eager:
        cause = f"it fails without EAGER, and with it: {cause}"
    if journal.direction == "back":
        cause = f"{journal.rollback_cause}; back on {journal.driver.before}, {cause}"
    elif is_old and journal.purpose != "certify" and not journal.under_eager:
        cause = f"as before the update, {cause}"
    lacks_eager = journal.state == "keep_eager" or has(result, "eager_not_in_jobs")
    is_excused = is_old or lacks_eager or journal.purpose == "certify" or result.get("never_started")
    failure = journal.direction == "back" or not is_excused
    return _ending(journal, "hold", Verdict("held", cause, f"{action} {_RUN_AGAIN}", failure))


def _has_changed_nothing(journal: Journal, result: Result) -> bool:
    """And has shown nothing either, so that the node can go back as it was."""
    if journal.state == "install":
        return journal.came_from in BEFORE_THE_CHANGE and not result.get("changed") and has(result, *_COULD_NOT_BEGIN)
    adopted_for_it = result.get("busy") and journal.adopted_reason
    proves_nothing = result.get("could_not_run") or result.get("crashed")
    return journal.state == "check_before" and bool(proves_nothing) and not adopted_for_it


def _changes(journal: Journal) -> str:
    site = "the site's change" if journal.purpose == "update" else "the site's change undone"
    words = {"driver": "{}", "kernel": "kernel {}", "site": site}
    return " and ".join(words[change.name].format(change.after) for change in journal.changes_begun)


def _turned_back(journal: Journal, cause: str, now: int) -> Journal:
    journal = _block_its_target(journal, Verdict("rolled_back", cause, _AFTER_A_ROLLBACK))
    journal = replace(journal, direction="back", rollback_cause=cause, failure=True, rechecking=False)
    journal = replace(journal, under_eager=False)
    return note(journal, now, "roll_back", f"rolling back: {cause}")


def _block_its_target(journal: Journal, verdict: Verdict) -> Journal:
    targets = {"update": (journal.target, journal.driver.after), "rollback": (PREVIOUS,), "certify": ()}
    return _block(journal, verdict, *targets[journal.purpose])


def _block(journal: Journal, verdict: Verdict, *targets: str | None) -> Journal:
    blocked = dict.fromkeys(filter(None, targets), verdict)
    return replace(journal, blocked_versions={**journal.blocked_versions, **blocked})


def _count(journal: Journal, verdict: Verdict) -> Journal:
    """Finding a held node's fault again is no new failure, or no reset could get past that node."""
    return replace(journal, failure=verdict.failure and (journal.failure or not journal.rechecking))


def _ending(journal: Journal, state: Literal["hold", "give_back"], verdict: Verdict) -> Journal:
    return replace(_go_to(_count(journal, verdict), state), ending=verdict)


def _accept(journal: Journal, now: int) -> Journal:
    verdict = Verdict("updated" if journal.needs_change else "validated")
    if journal.direction == "back":
        verdict = Verdict("rolled_back", journal.rollback_cause, _AFTER_A_ROLLBACK, failure=True)
    elif journal.is_in_doubt:
        cause = "it got worse with the site's change, and passes again, so that change counts as undone"
        verdict = Verdict("rolled_back", cause, _AFTER_A_ROLLBACK, failure=True)
        journal = _block(journal, verdict, journal.target)
    if journal.under_eager:
        verdict = replace(verdict, cause="; ".join(filter(None, (verdict.cause, _NEEDS_EAGER))))
    journal = replace(decide(_count(_with_what_lasts(journal, now), verdict), verdict), state="tidy")
    journal = replace(journal, lease=None, adopted_reason=None, boot_under_test=None)
    return note(journal, now, verdict.outcome, verdict.cause or f"in service on {journal.accepted_version}")


def _with_what_lasts(journal: Journal, now: int) -> Journal:
    update, site = journal.earlier_update, journal.change("site")
    has_site_change = journal.result("change") is not None and not journal.is_in_doubt
    return replace(
        journal,
        accepted_version=(journal.result("check_after") or {})["driver_version"],
        certified_at=now if journal.purpose == "certify" else journal.certified_at,
        mitigated=journal.under_eager,
        site_change=journal.wanted(site) if has_site_change else journal.site_change,
        earlier_update=update if journal.is_changed or not update else replace(update, is_accepted=True),
    )
