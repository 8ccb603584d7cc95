"""Which nodes a run has business with, and what it finds out before it takes one."""

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, NEW, OLD, UPDATE, A, B


def test_a_finished_fleet_is_left_alone(new_fleet):
    fleet = new_fleet(2)
    fleet.play()
    events = len(fleet.record.events)
    run = fleet.play()
    assert (run.outcomes, run.writes, fleet.record.events[events:]) == (["current"] * 2, 0, [])
    assert (fleet.play(version=NEW).outcomes, len(fleet.times("baseline"))) == (["current"] * 2, 2)


def test_a_node_that_has_lost_its_driver_since_is_updated_again(fleet):
    fleet.play()
    fleet[A].installed = fleet[A].driver = OLD
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE * 2)


def test_the_record_of_an_update_outlasts_a_run_that_has_to_skip_the_node(fleet):
    fleet.play()
    fleet.drain(A, "fan")
    assert (fleet.play().outcomes, fleet.play("status").outcomes) == (["skipped"], ["updated"])


@pytest.mark.parametrize(
    ("fault", "settings", "outcome", "cause"),
    [
        (None, {"version": "575"}, "refused", "no driver 575"),
        ("no_torch", {}, "refused", "no torch"),
        (None, {"job_partition": "nope"}, "refused", "no such partition"),
        (None, {"user": "stranger"}, "refused", "no user stranger"),
        (None, {"slurm_name": "typo"}, "refused", "no node of this name"),
        ("no_way_in", {}, "skipped", "could not be reached"),
    ],
)
def test_what_preflight_can_know_is_known_before_the_node_is_taken(fleet, fault, settings, outcome, cause):
    if fault:
        fleet[A].set_fault(fault)
    run = fleet.play(**settings)
    assert (run.outcomes, cause in run.told[A].cause, run.stopped) == ([outcome], True, None)
    assert fleet.times("drain") == fleet.times("reserve") == []


def test_another_machine_under_the_nodes_name_is_refused_unless_the_site_says_so(fleet):
    fleet[A].hostname = "login1"
    assert "calls itself login1" in fleet.play().told[A].cause
    assert fleet.play(slurm_name=A).outcomes == ["updated"]


def test_two_hosts_cannot_be_one_node(new_fleet):
    assert f"both the Slurm node {A}" in new_fleet(2).play(slurm_name=A).error


def test_nodes_that_are_silent_or_have_no_gpu_are_skipped(new_fleet):
    fleet = new_fleet(2)
    fleet[A].stop_slurmd()
    fleet.slurm.nodes[B].gpus = 0
    fleet.clock.advance(200)
    run = fleet.play()
    assert (run.outcomes, fleet.times("prepare")) == (["skipped"] * 2, [])
    assert ("NOT_RESPONDING" in run.told[A].cause, "no GPU" in run.told[B].cause) == (True, True)


def test_a_node_that_is_refused_in_a_later_pass_loses_its_reservation(fleet):
    fleet.submit(A, 10 * MINUTE, 60)
    fleet.play(wait=False)
    fleet[A].set_fault("no_torch")
    assert (fleet.play().outcomes, fleet.reservations()) == (["refused"], [])


def test_a_branch_keeps_the_version_that_it_first_resolved_to(new_fleet):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    assert (fleet.play(offered={"580": "580.126.09"}).outcomes, fleet[B].driver) == (["current", "updated"], NEW)


def test_a_repository_that_disagrees_with_the_rollout_is_refused_once(new_fleet):
    fleet = new_fleet(2)
    runs = [fleet.start(limit=[A]), fleet.start(limit=[B], offered={"580": "580.126.09"})]
    assert [fleet.finish(run).outcomes for run in runs] == [["updated"], ["refused"]]
    assert (fleet.play(offered={"580": "580.126.09"}).outcomes, fleet[B].driver) == (["current", "updated"], NEW)


def test_a_timer_repeats_the_preflight_of_a_busy_node_only_when_it_is_stale(fleet):
    fleet.submit(A, 20 * HOUR, 24 * 60)
    for pause, settings, preflights in ((0, {}, 1), (HOUR, {}, 1), (7 * HOUR, {}, 2), (0, {"timeout": "9m"}, 3)):
        fleet.clock.advance(pause)
        fleet.play(wait=False, **settings)
        assert len(fleet.times("prepare")) == preflights


def test_check_mode_changes_nothing(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(A, HOUR, 60)
    fleet.drain(B, "fan")
    run = fleet.play(check_mode=True)
    assert (run.outcomes, run.writes) == (["planned", "skipped"], 0)


def test_check_mode_does_not_use_up_a_reset(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    fleet.play()
    run = fleet.play(check_mode=True, reset=True)
    assert (run.outcomes, run.writes, fleet.play().outcomes) == (["planned"], 0, ["rolled_back"])


def test_a_held_node_gets_a_new_target_only_after_a_reset(fleet):
    fleet[A].set_fault("ddp_broken_in_jobs")
    assert fleet.play().outcomes == ["held"]
    fleet[A].repair("ddp_broken_in_jobs")
    run = fleet.play(version="590")
    assert (run.outcomes, "stopped" in run.told[A].action, fleet[A].driver) == (["held"], True, OLD)
    assert (fleet.play(version="590", reset=True).outcomes, fleet.in_service(A)) == (["updated"], True)
    assert len(fleet.times("baseline")) == 1


def test_the_fault_that_a_node_is_held_for_does_not_count_against_its_next_target(fleet):
    fleet.when("reboot", A, lambda: fleet[A].set_fault("nvlink_down"))
    assert fleet.play().outcomes == ["held"]
    run = fleet.play(version="590", reset=True)
    assert (run.outcomes, run.stopped, fleet[A].driver[:3]) == (["held"], None, "590")


def test_a_held_node_stays_held_when_its_next_preflight_fails(fleet):
    fleet[A].set_fault("unhealthy")
    fleet.play()
    run = fleet.play(version="575")
    assert (run.outcomes, "/scratch" in run.told[A].cause, "575" in run.told[A].cause) == (["held"], True, True)
    fleet[A].repair("unhealthy")
    assert fleet.play().outcomes == ["updated"]


def test_a_simulation_does_not_release_a_node_that_real_checks_have_held(fleet):
    fleet[A].set_fault("unhealthy")
    fleet.play()
    fleet[A].repair("unhealthy")
    assert (fleet.play(simulate=True).outcomes, fleet.in_service(A)) == (["refused"], False)


def test_a_simulated_pass_does_not_make_a_node_current(fleet):
    assert fleet.play(simulate=True).outcomes == ["updated"]
    assert fleet.play().outcomes == ["validated"]
