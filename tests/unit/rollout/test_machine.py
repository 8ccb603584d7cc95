"""The pure machine: from what each step returned to the next step, and to the outcome."""

import ast
import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import machine, results, steps
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import Change, Journal
from hypothesis import given, settings
from hypothesis import strategies as st

SITE = steps.Site()
GATE = "check_after stage_job registration run_job job"
LOST = results.from_task("a step", {"unreachable": True})


def fails(*codes, **more):
    findings = [{"code": code, "severity": "fail", "gpu": None, "message": code, "action": ""} for code in codes]
    return {"passed": False, "findings": findings, **more}


BAD = fails("broken")
OLD, NEW = {**BAD, "regressed": False}, {**BAD, "regressed": True}
BUSY = results.from_task("check", fails("node_busy"))


def travel(answers, adopted=None, site=SITE, journal=None, **driver):
    """`answers` has what a step returns beyond a plain pass: always, or in turn if it is a list."""
    change = Change(
        "driver", "570.1", "580.1", **{"is_needed": True, "can_undo": True, "plan": {"of": "ours"}, **driver}
    )
    journal = machine.take(journal or machine.drain(Journal("n", "n", "580", changes=[change]), adopted), 0)
    taken, boot = [], journal.boot_id or "boot"
    for now in range(1, 60):
        if journal.standing != "taken":
            return " ".join(taken), journal
        journal = machine.begin(journal, now, None)
        if journal.state in ("hold", "give_back"):
            journal = machine.end(journal, now)
            continue
        step = journal.key(journal.state)
        answer = answers(step) if callable(answers) else answers.get(step, {})
        if isinstance(answer, list):
            answer = next(itertools.islice(answer, taken.count(step), None), {})
        taken.append(step)
        boot += "+" if journal.state == "reboot" else ""
        result = {**results.PASSED, "boot_id": boot, "probe_ran": True, "driver_version": journal.wanted_version}
        journal = machine.finish(journal, LOST if answer is LOST else {**result, **answer}, site, now)
    raise AssertionError(f"no end to {taken}")


def outcome(answers, **preflight):
    return travel(answers, **preflight)[1].outcome


@pytest.mark.parametrize(
    ("answers", "preflight", "expected", "failure"),
    [
        ({}, {}, "updated", False),
        ({"check_before": BAD, "mitigate": BAD}, {}, "updated", False),
        ({}, {"is_needed": False}, "validated", False),
        ({"check_before": {**BAD, "could_not_run": True}}, {}, "refused", True),
        ({"check_before": {**BUSY, "could_not_run": True}}, {"adopted": "Kill"}, "updated", False),
        ({"check_before": LOST}, {}, "skipped", False),
        ({"install": BAD}, {}, "rolled_back", True),
        ({"install": fails("package_lock_busy", changed=False)}, {}, "refused", True),
        ({"install": fails("package_lock_busy", changed=True)}, {}, "rolled_back", True),
        ({"check_after": NEW}, {}, "rolled_back", True),
        ({"check_after": {**BAD, "crashed": True}}, {}, "rolled_back", True),
        ({"job": BAD}, {}, "rolled_back", True),
        ({"check_after": NEW}, {"can_undo": False}, "held", True),
        ({"check_after": NEW, "rollback_check_after": OLD}, {}, "held", True),
        ({"install": BAD, "rollback_install": BAD}, {}, "held", True),
        ({"reboot": BAD}, {}, "held", True),
        ({"check_before": BAD, "check_after": OLD}, {}, "held", False),
        ({"check_after": {**NEW, "busy": True}}, {}, "held", True),
        ({"run_job": {**BAD, "inconclusive": True}}, {}, "held", True),
        ({"check_after": fails("python_untrusted", regressed=True)}, {}, "held", True),
        ({"check_after": fails("probe_killed", regressed=True)}, {}, "held", True),
        ({"check_after": fails("probe_killed", "kernel_oops", regressed=True)}, {}, "rolled_back", True),
        ({"job": [fails("probe_killed")]}, {}, "updated", False),
        ({"job": {"boot_id": "later"}}, {}, "held", True),
        ({"check_after": {"boot_id": "boot"}}, {}, "held", True),
    ],
)
def test_the_table_of_outcomes(answers, preflight, expected, failure):
    _taken, journal = travel(answers, **preflight)
    assert (journal.outcome, journal.failure) == (expected, failure)


def test_a_node_at_the_target_is_rebooted_only_if_it_fails_and_only_once():
    assert travel({}, is_needed=False)[0] == f"try_job check_before install {GATE} resume"
    taken, journal = travel({"job": BAD}, is_needed=False)
    assert (taken, journal.outcome) == (f"try_job check_before install {GATE} reboot {GATE}", "held")


@pytest.mark.parametrize(
    ("lack", "cause"),
    [
        ({"probe_ran": False}, "the probe did not run"),
        ({"loading_mode": "EAGER"}, "under EAGER"),
        ({"driver_version": "570.1"}, "did not see driver 580.1"),
        ({"simulated": True}, "not simulated as"),
        ({"boot_id": None}, "names no boot"),
    ],
)
def test_a_check_that_passes_but_proves_nothing_never_releases(lack, cause):
    taken, journal = travel({"check_after": lack})
    assert (taken.split()[-1], journal.state, cause in journal.cause) == ("check_after", "held", True)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.data(), st.booleans(), st.booleans())
def test_no_node_is_released_without_the_whole_gate_and_old_evidence_never_counts(data, is_needed, can_undo):
    kinds = st.sampled_from([{}] * 12 + [OLD, NEW, LOST, {**BAD, "crashed": True}])
    taken, journal = travel(lambda _step: data.draw(kinds), is_needed=is_needed, can_undo=can_undo)
    if journal.outcome in ("updated", "validated", "rolled_back"):
        assert all(journal.result(step)["passed"] for step in GATE.split())
    assert (journal.outcome in ("refused", "skipped")) == ("install" not in taken)
    if journal.state == "held":
        again = travel({}, journal=journal)[0].replace("rollback_", "")
        assert GATE in again


@pytest.mark.parametrize(
    ("lost", "boot_then", "following"),
    [
        ("check_after", "boot+", "check_after"),
        ("check_after", "crashed", None),
        ("install", "crashed", "install"),
        ("job", "boot+", "stage_job"),
        ("job", "crashed", None),
    ],
)
def test_a_lost_step_is_repeated_unless_a_check_may_have_crashed_the_node(lost, boot_then, following):
    taken, journal = travel({lost: [LOST], "reconnect": {"boot_id": boot_then}})
    assert next(iter(taken.partition("reconnect")[2].split()), None) == following
    assert ("rebooted by itself" in journal.cause) == (following is None)


def test_after_a_reboot_that_names_no_boot_the_node_is_asked_for_it_before_its_check():
    answers = {"reboot": {"boot_id": None}, "check_after": [LOST], "reconnect": [{}, {"boot_id": "crashed"}]}
    taken, journal = travel(answers)
    assert (taken, journal.outcome) == ("try_job check_before install reboot reconnect check_after reconnect", "held")


def test_repeats_have_an_end():
    assert [outcome({"check_after": [BUSY] * times}) for times in (3, 4)] == ["updated", "held"]
    assert outcome({"check_after": [LOST], "reconnect": BAD}) == "held"
    _taken, held = travel({"check_after": OLD})
    assert outcome({"check_after": [LOST]}, journal=held) == "held"


def test_a_node_that_does_not_answer_has_until_the_reboot_timeout():
    site, pending = replace(SITE, reboot_timeout=5), {"pending": True, "msg": "no route"}
    assert [outcome({"reboot": [pending] * times}, site=site) for times in (5, 6)] == ["updated", "held"]


@pytest.mark.parametrize(
    "task", [{}, {"skipped": True}, {"passed": "yes"}, {"passed": True, "failed": True}, {"unreachable": True}]
)
@pytest.mark.parametrize("step", ["check_before", "check_after", "job"])
def test_a_check_passes_only_by_saying_so(step, task):
    assert results.from_task(step, task)["passed"] is False


def test_only_the_machine_sets_where_a_node_stands():
    def sets_it(call):
        """A journal is frozen, so another one comes only from these."""
        is_a_maker = isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in ("replace", "Journal")
        return is_a_maker and {word.arg for word in call.keywords} & {"state", "direction", "outcome", "failure"}

    plugins = Path(machine.__file__).parents[2]
    files = [*plugins.glob("module_utils/rollout/*.py"), *plugins.glob("plugin_utils/*/*.py")]
    assert [file.name for file in files if any(map(sets_it, ast.walk(ast.parse(file.read_text()))))] == ["machine.py"]
