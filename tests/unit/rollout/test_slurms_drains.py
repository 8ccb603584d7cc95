"""What Slurm itself says of a node is neither hidden by us nor taken for a stranger's word."""

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, UPDATE, A, B


@pytest.mark.parametrize("then", ["abort", "update"])
@pytest.mark.parametrize("minutes", [0, 60], ids=["a job without a limit", "a job with one"])
def test_a_users_failed_epilog_is_not_lost_while_its_node_empties(new_fleet, release, minutes, then):
    fleet = new_fleet(release=release)
    fleet.submit(A, 10 * MINUTE, minutes)
    fleet.play(wait=False)
    fleet[A].set_fault("epilog")
    fleet.clock.advance(15 * MINUTE)
    fleet.play(then)
    assert (fleet.reason(A), fleet.reservations(), fleet.changes(A)) == ("Epilog error", [], [])


def test_nor_if_its_job_got_in_just_before_our_drain(fleet):
    fleet[A].set_fault("epilog")
    fleet.when("drain", A, lambda: fleet.submit(A, 1))
    assert (fleet.play().outcomes, fleet.reason(A)) == (["skipped"], "Epilog error")


def test_a_job_that_waits_behind_our_reservation_finds_no_gap_when_the_node_is_taken(fleet):
    fleet.submit(A, 10 * MINUTE, 15)
    fleet.when("reserve", A, lambda: fleet.submit(A, 9 * HOUR, 600), delay=1)
    fleet.when("unreserve", A, fleet.slurm.scheduler.run, delay=0)
    fleet.when("reserve", A, fleet.slurm.scheduler.run, nth=2)
    assert fleet.play().outcomes == ["updated"]
    assert len([at for at in fleet.times("start", by="user") if at < fleet.times("reboot")[0]]) == 1


def test_an_updated_node_keeps_no_reason_of_ours_to_hide_slurms_next(new_fleet, release):
    fleet = new_fleet(release=release)
    assert (fleet.play().outcomes, fleet.reason(A)) == (["updated"], "")
    fleet.clock.advance(MINUTE)
    fleet[A].crash()
    fleet.clock.advance(2 * MINUTE)
    assert fleet.reason(A) == "Node unexpectedly rebooted"


def test_a_drain_of_slurms_under_the_reason_that_our_resume_left_is_not_ours(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False, use_reservations=False)
    fleet.play("abort")
    fleet[A].set_fault("epilog")
    fleet.clock.advance(2 * HOUR)
    run = fleet.play(reset=True)
    assert (run.outcomes, "DRAIN" in fleet.state(A)) == (["skipped"], True)
    assert "slurmctld's log" in fleet.reason(A)


@pytest.mark.parametrize("fault", ["few_gpus", "low_memory"])
def test_a_driver_with_which_slurmd_registers_wrongly_is_rolled_back_at_the_canary(new_fleet, release, fault):
    fleet = new_fleet(2, release=release)
    for node in (A, B):
        fleet[node].set_fault(fault, "580")
    run = fleet.play()
    assert (run.outcomes, bool(run.stopped), fleet.in_service(A)) == (["rolled_back", "waiting"], True, True)
    assert fleet.changes(A)[:2] == UPDATE


def test_a_stranger_who_drains_a_node_that_registered_wrongly_keeps_it_and_the_rollout_stops(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("low_memory", "580")
    fleet.when("stage", A, lambda: fleet.drain(A, "replacing a DIMM"))
    run = fleet.play()
    assert (run.outcomes, fleet.reason(A), bool(run.stopped)) == (["held", "waiting"], "replacing a DIMM", True)
