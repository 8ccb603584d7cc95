"""A canary serves real jobs, and is read, before the rest of its kind start."""

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, UPDATE, A, B, C

SOAK = {"soak": "2h", "max_unavailable": 2, "poll_interval": "5m"}


def test_the_rest_start_only_after_the_soak_and_need_none_of_their_own(new_fleet):
    fleet = new_fleet(4)
    assert fleet.play(**SOAK).outcomes == ["updated"] * 4
    [read] = fleet.times("read")
    assert fleet.times("unreserve", A)[-1] + 2 * HOUR <= read <= min(fleet.times("drain", B) + fleet.times("drain", C))
    assert fleet.clock.now < read + HOUR


def test_a_lone_canary_keeps_no_run_waiting_and_is_read_by_a_run_that_leaves_it_out(new_fleet):
    fleet = new_fleet(2)
    began = fleet.clock.now
    assert (fleet.play(limit=[A], **SOAK).outcomes, fleet.clock.now < began + HOUR) == (["updated"], True)
    assert f"the canary {A} serves jobs until" in fleet.play(limit=[B], wait=False).told[B].cause
    fleet.clock.advance(2 * HOUR)
    assert (fleet.play(limit=[B], wait=False).outcomes, len(fleet.times("read", A))) == (["updated"], 1)


def test_a_timer_reads_the_canary_although_no_node_is_empty(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(B, 5 * HOUR, minutes=310)
    fleet.play(wait=False, **SOAK)
    fleet.clock.advance(3 * HOUR)
    assert (fleet.play(wait=False, **SOAK).outcomes, len(fleet.times("read", A))) == (["current", "waiting"], 1)


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (lambda fleet: fleet.drain(A, "NHC: Xid 79"), "NHC: Xid 79"),
        (lambda fleet: fleet[A].set_fault("nvlink_down"), "NVLink"),
        (lambda fleet: fleet[A].set_fault("no_way_in"), "could not be reached"),
        (lambda fleet: fleet[A].crash(), "rebooted"),
    ],
)
def test_a_canary_that_fails_its_soak_stops_the_rollout(new_fleet, trouble, cause):
    fleet = new_fleet(2, return_to_service=2)
    run = fleet.start(**SOAK)
    fleet.clock.advance(30 * MINUTE)
    trouble(fleet)
    fleet.finish(run)
    assert (f"the canary {A} failed its soak" in run.stopped, cause in run.stopped) == (True, True), run.stopped
    assert (fleet.changes(A), fleet.changes(B), fleet.in_service(B)) == (UPDATE, [], True)


def test_after_a_reset_the_next_node_is_the_canary(new_fleet):
    fleet = new_fleet(3)
    fleet.when("read", A, lambda: fleet[A].set_fault("nvlink_down"))
    assert fleet.play(**SOAK).stopped
    assert (fleet.play(reset=True, **SOAK).outcomes[1:], len(fleet.times("read", B))) == (["updated"] * 2, 1)


def test_a_certification_and_a_rollback_do_not_soak(new_fleet):
    fleet = new_fleet(2)
    fleet.play()
    assert fleet.play("certify", **SOAK).outcomes + fleet.play("rollback", **SOAK).outcomes == [
        *["validated"] * 2,
        *["updated"] * 2,
    ]
    assert not fleet.times("read")


def test_a_timer_does_not_wait_for_a_canary_that_other_work_has_left_taken(new_fleet):
    fleet = new_fleet(2)
    fleet.play(wait=False, **SOAK)
    fleet.when("check", A, fleet.kill_runs)
    fleet.play("certify", limit=[A])
    fleet.clock.advance(3 * HOUR)
    assert f"another run has the canary {A}" in fleet.play(limit=[B], wait=False, **SOAK).told[B].cause
