from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import recording, results, steps
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.journal import Journal

CONTEXT = SimpleNamespace(now=1000)
LOST = {"unreachable": True}
REBOOTED = {"check_before": "old", "install": None, "reboot": "new"}
JOB_RAN = {**REBOOTED, "check_after": "new", "stage_job": None, "run_job": None}


def passes(boot_id):
    return {"passed": True, "findings": [], "boot_id": boot_id}


def fails(code, **more):
    finding = {"code": code, "severity": "fail", "gpu": None, "message": code, "action": ""}
    return {"passed": False, "findings": [finding], **more}


def after(done, *reports, **fields):
    """What comes next for a node that has passed the steps `done`, in these boots, and then gives these reports."""
    fields = {"touched": True, "changes_driver": True, "can_roll_back": True, "boot_id": "old", **fields}
    journal = Journal("n", "n", "580", results={step: passes(boot) for step, boot in done.items()}, **fields)
    for step, task in reports:
        recording.record(CONTEXT, journal, step, results.from_task(step, task))
    following = steps.next_step(journal, site_install=False, job_gate=True)
    return following if isinstance(following, str) else following.outcome


@pytest.mark.parametrize(
    ("done", "lost", "boot_then", "following"),
    [
        (REBOOTED, "check_after", "new", "check_after"),
        (REBOOTED, "check_after", "crashed", "held"),
        ({**REBOOTED, "reboot": None}, "check_after", "any", "held"),  # nothing could tell a crash from a lost line
        ({"check_before": "old"}, "install", "crashed", "install"),
        (JOB_RAN, "job", "new", "stage_job"),
        (JOB_RAN, "job", "crashed", "held"),
    ],
)
def test_a_lost_step_is_repeated_unless_a_check_may_have_crashed_the_node(done, lost, boot_then, following):
    assert after(done, (lost, LOST), ("reconnect", passes(boot_then))) == following


def test_repeats_have_an_end():
    busy = ("check_after", fails("node_busy"))
    assert [after(REBOOTED, *[busy] * times) for times in (3, 4)] == ["check_after", "held"]
    assert after(REBOOTED, ("check_after", LOST), ("reconnect", {"failed": True}), ("check_after", LOST)) == "held"
    assert after(REBOOTED, ("check_after", LOST), rechecking=True) == "held"


@pytest.mark.parametrize(("boot_id", "following"), [("new", "updated"), ("later", "held")])
def test_the_job_must_be_from_the_boot_that_was_checked(boot_id, following):
    assert after(JOB_RAN, ("job", passes(boot_id))) == following


@pytest.mark.parametrize(("changed", "following"), [(False, "refused"), (True, steps.ROLL_BACK)])
def test_a_busy_package_lock_is_no_reason_to_roll_back_what_never_began(changed, following):
    report = ("install", fails("package_lock_busy", changed=changed))
    assert after({"check_before": "old"}, report, first_install=True) == following


def test_a_python_that_root_may_not_run_does_not_bar_the_driver():
    assert after(REBOOTED, ("check_after", fails("python_untrusted", regressed=True))) == "held"


def test_a_killed_probe_is_no_reason_to_roll_back_unless_something_else_is_new():
    killed = fails("probe_killed", regressed=True)
    assert after(REBOOTED, ("check_after", killed)) == "held"
    killed["findings"] += fails("kernel_oops")["findings"]
    assert after(REBOOTED, ("check_after", killed)) == steps.ROLL_BACK
    assert after(JOB_RAN, ("job", fails("probe_killed"))) == "stage_job"
