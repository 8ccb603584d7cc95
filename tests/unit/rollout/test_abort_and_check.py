"""abort.yml, and the reservation under which check.yml probes a node."""

import pytest

from tests.unit.rollout.words import EMPTYING, HOUR, UPDATE, A, B, C


def test_abort_gives_back_reserved_and_draining_nodes_and_stops_the_timer(new_fleet):
    fleet = new_fleet(3)
    timer = {"wait": False, "max_unavailable": "100%"}
    fleet.play(limit=[C])
    fleet.submit(A, HOUR, 60)
    fleet.submit(B, HOUR, 0)
    fleet.play(**timer)
    assert (len(fleet.reservations(A)), fleet.state(B)) == (1, EMPTYING)
    assert fleet.play("abort", check_mode=True).writes == 0
    assert fleet.play("abort").outcomes == ["waiting", "waiting", "updated"]
    assert fleet.play("abort").writes == 0
    fleet.clock.advance(2 * HOUR)
    assert (fleet.play(**timer).stopped, fleet.in_service(A), fleet.in_service(B)) == ("it was aborted", True, True)
    assert fleet.play(reset=True).outcomes == ["updated", "updated", "current"]


def test_abort_does_not_stop_a_rollout_that_is_finished(fleet):
    fleet.play()
    assert (fleet.play("abort").stopped, fleet.play(version="590").outcomes) == (None, ["updated"])


@pytest.mark.parametrize(("moment", "given_back"), [("baseline", True), ("install", False)])
def test_abort_gives_back_a_dead_runs_node_only_if_it_is_unchanged(fleet, moment, given_back):
    fleet.when(moment, A, fleet.kill_runs)
    fleet.play()
    fleet.play("abort")
    assert fleet.in_service(A) == given_back
    assert fleet.play().outcomes == ["waiting" if given_back else "updated"]


def test_abort_lets_a_live_run_finish_its_node_and_take_no_other(new_fleet):
    fleet = new_fleet(2)
    fleet.when("baseline", A, lambda: fleet.start("abort"))
    assert (fleet.play().outcomes, fleet.changes(A), fleet.changes(B)) == (["updated", "waiting"], UPDATE, [])


def test_abort_leaves_a_drain_that_has_replaced_ours(fleet):
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False)
    fleet.drain(A, "fan")
    fleet.play("abort")
    assert (fleet.state(A), fleet.reason(A)) == ("MIXED+DRAIN", "fan")


def test_check_probes_an_idle_node_with_jobs_kept_off_and_leaves_nothing(fleet):
    fleet.when("baseline", A, lambda: fleet.submit(A))
    run = fleet.play("check")
    assert (run.outcomes, fleet.times("start", by="user"), fleet.in_service(A)) == (["passed"], [], True)
    assert (fleet.times("drain"), fleet.play("status").told) == ([], {})


@pytest.mark.parametrize(
    ("arrange", "settings", "why"),
    [
        (lambda fleet: fleet.submit(A), {}, "job 1 is on it"),
        (lambda fleet: fleet.when("reserve", A, lambda: fleet.submit(A)), {}, "job 1 is on it"),
        (lambda fleet: fleet.reserve("course", A, start=300), {}, "reservation course"),
        (lambda fleet: None, {"use_reservations": False}, "a job could start"),
        (lambda fleet: None, {"check_mode": True}, "a job could start"),
    ],
    ids=["busy", "a job got in first", "reserved", "no reservations", "check mode"],
)
def test_check_only_reads_a_node_that_it_cannot_have_to_itself(fleet, arrange, settings, why):
    arrange(fleet)
    run = fleet.play("check", **settings)
    assert (run.outcomes, why in run.told[A].cause, fleet.times("baseline")) == (["read only"], True, [])
    assert set(fleet.reservations()) <= {"course"}


def test_check_needs_no_reservation_on_a_drained_node(fleet):
    fleet.drain(A, "fan")
    assert (fleet.play("check", use_reservations=False).outcomes, fleet.reason(A)) == (["passed"], "fan")


def test_the_reservation_of_a_killed_check_ends_by_itself(fleet):
    fleet.when("baseline", A, fleet.kill_runs)
    fleet.play("check")
    assert not fleet.in_service(A)
    fleet.clock.advance(HOUR)
    assert fleet.in_service(A)


def test_check_names_the_setting_for_a_host_that_slurm_does_not_know(fleet):
    assert "driver_update_slurm_name" in fleet.play("check", slurm_name="typo").error
