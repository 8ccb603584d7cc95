import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import results, steps
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.journal import Journal, Verdict
from hypothesis import given, settings
from hypothesis import strategies as st

FAULT = {"code": "x", "severity": "fail", "gpu": None, "message": "Broken.", "action": "Mend it."}
OK = {"passed": True, "findings": [], "driver_version": "580.1"}
BAD = {"passed": False, "findings": [FAULT]}
OLD, NEW = {**BAD, "regressed": False}, {**BAD, "regressed": True}
GATE = "check_after stage_job run_job job"


def travel(answer, **preflight):
    """Follow next_step as the Slurm host does. Returns the steps, the verdict and the journal."""
    journal = Journal(
        "n", "n", "580", **{"version": "580.1", "changes_driver": True, "can_roll_back": True, **preflight}
    )
    taken = []
    for _ in range(30):
        step = steps.next_step(journal, site_install=False, job_gate=True)
        if isinstance(step, Verdict):
            return " ".join(taken), step, journal
        if step == steps.ROLL_BACK:
            journal.rolling_back = True
        elif step == steps.REBOOT_AND_RETRY:
            steps.set_first_try_aside(journal)
        else:
            journal.touched = step not in ("check_before", "mitigate")
            taken.append(journal.leg + step)
            journal.results[taken[-1]] = answer(taken[-1])
    raise AssertionError(f"no end to {taken}")


@pytest.mark.parametrize(
    ("answers", "preflight", "outcome", "failure"),
    [
        ({}, {}, "updated", False),
        ({"check_before": BAD, "mitigate": BAD}, {}, "updated", False),
        ({}, {"changes_driver": False}, "validated", False),
        ({"check_before": {**BAD, "could_not_run": True}}, {}, "refused", True),
        ({"check_before": {**BAD, "could_not_run": True, "busy": True}}, {"adopted_reason": "Kill"}, "updated", False),
        ({"check_before": {**BAD, "unreachable": True}}, {}, "skipped", False),
        ({"install": BAD}, {}, "rolled_back", True),
        ({"check_after": NEW}, {}, "rolled_back", True),
        ({"check_after": {**BAD, "crashed": True}}, {}, "rolled_back", True),
        ({"job": BAD}, {}, "rolled_back", True),
        ({"check_after": NEW}, {"can_roll_back": False}, "held", True),
        ({"check_after": NEW, "rollback_check_after": OLD}, {}, "held", True),
        ({"install": BAD, "rollback_install": BAD}, {}, "held", True),
        ({"reboot": BAD}, {}, "held", True),
        ({"check_before": BAD, "check_after": OLD}, {}, "held", False),
        ({"check_after": {**NEW, "busy": True}}, {}, "held", True),
        ({"run_job": {**BAD, "inconclusive": True}}, {}, "held", True),
    ],
)
def test_the_table_of_outcomes(answers, preflight, outcome, failure):
    _taken, verdict, _journal = travel(lambda step: answers.get(step, OK), **preflight)
    assert (verdict.outcome, verdict.failure) == (outcome, failure)


def test_a_node_at_the_target_is_rebooted_only_if_it_fails_and_only_once():
    assert travel(lambda step: OK, changes_driver=False)[0] == f"check_before install {GATE}"
    taken, verdict, _ = travel(lambda step: BAD if step == "job" else OK, changes_driver=False)
    assert (taken, verdict.outcome) == (f"check_before install {GATE} reboot {GATE}", "held")


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.data(), st.booleans(), st.booleans())
def test_no_node_is_released_without_the_whole_gate_and_old_evidence_never_counts(data, changes, can_roll_back):
    kinds = st.sampled_from([OK] * 8 + [OLD, NEW, {**BAD, "unreachable": True}, {**BAD, "crashed": True}])
    _, verdict, journal = travel(lambda step: data.draw(kinds), changes_driver=changes, can_roll_back=can_roll_back)
    if verdict.outcome in ("updated", "validated", "rolled_back"):
        assert all(journal.results[journal.leg + step]["passed"] for step in GATE.split())
    assert (verdict.outcome in ("refused", "skipped")) != journal.touched
    steps.forget_evidence(journal)
    assert steps.next_step(journal, False, True) in ("check_before", "install", "reboot", "check_after")


@pytest.mark.parametrize(
    "task", [{}, {"skipped": True}, {"passed": "yes"}, {"passed": True, "failed": True}, {"unreachable": True}]
)
@pytest.mark.parametrize("step", ["check_before", "check_after", "job"])
def test_a_check_passes_only_by_saying_so(step, task):
    assert results.from_task(step, task)["passed"] is False
