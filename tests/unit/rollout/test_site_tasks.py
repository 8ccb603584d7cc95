"""The site's own tasks within a journey."""

from tests.unit.rollout.words import THERE_AND_BACK, UPDATE, A, B


def test_the_sites_reboot_gets_the_nodes_last_look_for_jobs(fleet):
    fleet.when("log_in_to_reboot", A, lambda: (fleet.unreserve(A), fleet.resume(A), fleet[A].job_steps.add("7")))
    fleet.when("log_in_to_reboot", A, fleet[A].job_steps.clear, nth=2)
    assert (fleet.play(reboot_tasks=True).outcomes, fleet.changes(A)) == (["updated"], UPDATE)
    assert len(fleet.times("log_in_to_reboot")) == 2


def test_a_crash_under_the_check_is_seen_after_the_sites_reboot_too(fleet):
    fleet.when("check", A, fleet[A].crash, delay=1)
    run = fleet.play(reboot_tasks=True)
    assert (run.outcomes, "rebooted by itself" in run.told[A].cause) == (["held"], True)


def test_a_node_that_the_site_refuses_has_one_outcome(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("site_objects")
    run = fleet.play(before_take_tasks=True)
    assert (run.outcomes, fleet.play("status").told[A]) == (["refused", "updated"], run.told[A])
    assert (fleet.times("drain", A), fleet.changes(B)) == ([], UPDATE)


def test_the_tasks_after_a_reboot_run_before_the_check_on_both_ways(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    assert fleet.play(after_reboot_tasks=True).outcomes == ["rolled_back"]
    order = [event.kind for event in fleet.record.events if event.kind in ("boot", "site_tasks", "check")]
    assert order == ["boot", "site_tasks", "check"] * 2


def test_tasks_that_fail_after_the_reboot_roll_the_driver_back(fleet):
    fleet[A].set_fault("site_objects", "580")
    run = fleet.play(after_reboot_tasks=True)
    assert (run.outcomes, fleet.changes(A)) == (["rolled_back"], THERE_AND_BACK)
    assert "the site objects" in run.told[A].cause


def test_the_site_cannot_refuse_a_node_that_is_only_left_to_tidy(fleet):
    fleet.when("clean", A, fleet.kill_runs)
    fleet.play()
    fleet[A].set_fault("site_objects")
    assert fleet.play(before_take_tasks=True).outcomes == fleet.play("status").outcomes == ["updated"]
