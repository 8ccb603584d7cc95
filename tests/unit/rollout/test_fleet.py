"""Whose turn it is: jobs, budgets, the canary, windows and timers."""

import pytest

from lab.inprocess.scheduler import Refusal
from tests.unit.rollout.words import EMPTYING, HOUR, MINUTE, NEW, OLD, UPDATE, A, B, C, D

ALL_AT_ONCE = {"max_unavailable": "100%", "max_reserved": "100%"}


def test_the_canary_goes_alone_and_then_the_budget_is_used(new_fleet):
    fleet = new_fleet(4)
    assert fleet.play(max_unavailable=2).outcomes == ["updated"] * 4
    canary, second, third, _last = fleet.times("baseline")
    assert (canary < fleet.times("collect")[0] < second == third, fleet.observer.most_out) == (True, 2)


def test_each_kind_of_node_has_a_canary_of_its_own(new_fleet):
    fleet = new_fleet(3)
    fleet.play(limit=[A])
    for node in (B, C):
        fleet[node].model = "A100"
        fleet[node].set_fault("nvlink_down", "580")
    assert fleet.play(**ALL_AT_ONCE).outcomes == ["current", "rolled_back", "waiting"]


def test_a_node_that_only_had_to_be_validated_is_no_canary(new_fleet):
    fleet = new_fleet(3)
    fleet[A].installed = fleet[A].driver = NEW
    fleet.play(limit=[A])
    for node in (B, C):
        fleet[node].set_fault("build_fails", "580")
    assert fleet.play(**ALL_AT_ONCE).outcomes == ["current", "rolled_back", "waiting"]


def test_a_bad_driver_stops_at_the_canary_and_nothing_stays_on_the_others(new_fleet):
    fleet = new_fleet(3)
    fleet.submit(B, 10 * MINUTE, 60)
    for node in (A, B, C):
        fleet[node].set_fault("nvlink_down", "580")
    for _run in range(2):
        run = fleet.play(**ALL_AT_ONCE)
        assert (run.outcomes, "stopped" in run.told[B].cause) == (["rolled_back", "waiting", "waiting"], True)
        assert (fleet.changes(B), fleet.changes(C), fleet.reservations()) == ([], [], [])
    assert len(fleet.times("reboot")) == 2


def test_a_rollback_proves_nothing_and_the_rollout_stops_at_its_failure_budget(new_fleet):
    fleet = new_fleet(4)
    for node in fleet.machines:
        fleet[node].set_fault("nvlink_down", "580")
    run = fleet.play(max_failures=2, **ALL_AT_ONCE)
    assert (sorted(run.outcomes), fleet.observer.most_out) == (["rolled_back"] * 2 + ["waiting"] * 2, 1)


def test_a_failure_counts_from_the_start_of_its_rollback(new_fleet):
    fleet = new_fleet(3)
    fleet.play(limit=[C])
    fleet[A].set_fault("nvlink_down", "580")
    job = fleet.submit(B, HOUR, 90)
    fleet.when("reboot", A, lambda: fleet.command(f"scancel {job.id}", "user"), nth=2)
    assert fleet.play(**ALL_AT_ONCE).outcomes == ["rolled_back", "waiting", "current"]


def test_a_held_node_uses_the_budget(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("unhealthy")
    fleet.play(limit=[A])
    run = fleet.play(limit=[B])
    assert (run.outcomes, run.told[B].cause) == (["waiting"], "held nodes use up the budget")
    fleet.drain(A, "sent for repair")  # now it is their outage
    assert fleet.play(limit=[B]).outcomes == ["updated"]


def test_a_partition_has_a_budget_too(new_fleet):
    fleet = new_fleet(8)
    for node in (A, B):
        fleet.slurm.nodes[node].partitions = ("small",)
    fleet.play(limit=[C])
    assert fleet.play(limit=[A, B], max_unavailable=4).outcomes == ["updated"] * 2
    assert fleet.observer.most_out == 1


def test_a_busy_node_is_reserved_and_goes_on_starting_short_jobs(fleet):
    first = fleet.submit(A, 8 * MINUTE, 10)
    run = fleet.start()
    fleet.clock.advance(MINUTE)
    long, short = fleet.submit(A, MINUTE, 60), fleet.submit(A, MINUTE, 5)
    assert (long.state, short.state) == ("PENDING", "RUNNING")
    assert fleet.finish(run).outcomes == ["updated"]
    assert (first.state, short.state) == ("COMPLETED", "COMPLETED")


def test_a_reservation_is_pulled_forward_when_a_job_ends_early(fleet):
    long = fleet.submit(A, 20 * HOUR, 24 * 60)
    fleet.submit(A, HOUR, 70)
    fleet.play(wait=False)
    fleet.command(f"scancel {long.id}", "user")
    fleet.clock.advance(MINUTE)
    fleet.play(wait=False)
    assert (len(fleet.times("move")), fleet.submit(A, MINUTE, 120).state) == (1, "PENDING")


@pytest.mark.parametrize(("minutes", "use_reservations", "state"), [(0, True, EMPTYING), (10, False, "MIXED+DRAIN")])
def test_a_node_that_backfill_cannot_empty_is_closed_to_all_jobs(fleet, minutes, use_reservations, state):
    job = fleet.submit(A, 5 * MINUTE, minutes)
    run = fleet.start(use_reservations=use_reservations)
    fleet.clock.advance(MINUTE)
    assert (fleet.state(A), fleet.submit(A, 1, 1).state) == (state, "PENDING")
    assert (fleet.finish(run).outcomes, job.state) == (["updated"], "COMPLETED")


@pytest.mark.parametrize(("use_reservations", "state"), [(True, EMPTYING), (False, "MIXED+DRAIN")])
def test_a_node_is_closed_again_if_somebody_opens_it_while_it_empties(fleet, use_reservations, state):
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False, use_reservations=use_reservations)
    (fleet.unreserve if use_reservations else fleet.resume)(A)
    fleet.clock.advance(MINUTE)
    assert (fleet.play(wait=False, use_reservations=use_reservations).outcomes, fleet.state(A)) == (["waiting"], state)


@pytest.mark.parametrize("how", ["suspended", "in its epilog", "over its limit"])
def test_a_job_that_is_easy_to_miss_keeps_its_node_from_being_taken(fleet, how):
    fleet.slurm.scheduler.over_time_limit = HOUR
    job = fleet.submit(A, 5 if how == "in its epilog" else HOUR, 1)
    if how == "suspended":
        fleet.command(f"scontrol suspend {job.id}")
    fleet[A].set_fault("epilog_hangs")
    for _pass in range(3):
        fleet.clock.advance(15 * MINUTE)
        assert (fleet.play(wait=False).outcomes, fleet.times("baseline")) == (["waiting"], [])


def test_timer_passes_finish_a_fleet_whose_queue_is_never_empty(new_fleet):
    fleet = new_fleet(4)
    for node in fleet.machines:
        for _job in range(12):
            fleet.submit(node, 50 * MINUTE, 60)
    for _pass in range(20):
        run = fleet.play(wait=False, max_unavailable=2)
        if "waiting" not in run.outcomes:
            break
        fleet.clock.advance(15 * MINUTE)
    assert [fleet.changes(node) for node in fleet.machines] == [UPDATE] * 4
    assert fleet.reservations() == []


def test_reservations_keep_the_budget_and_end_when_no_run_comes_back(new_fleet):
    fleet = new_fleet(4)
    for node in fleet.machines:
        fleet.submit(node, HOUR, 60)
    fleet.play(wait=False, max_unavailable=2, max_reserved=3)
    assert len(fleet.reservations()) == 3
    fleet.clock.advance(6 * HOUR)
    assert (all(map(fleet.in_service, fleet.machines)), fleet.observer.most_out) == (True, 1)


def test_a_lowered_budget_gives_nodes_back(new_fleet):
    fleet = new_fleet(4)
    fleet.play(limit=[D])
    for node in (A, B, C):
        fleet.submit(node, HOUR, 0)
    for budget, drained in (("100%", 3), (1, 1)):
        fleet.play(wait=False, max_unavailable=budget)
        assert sum(fleet.state(node) == EMPTYING for node in fleet.machines) == drained


def test_a_run_before_the_window_reserves_inside_it_and_starts_when_it_opens(fleet):
    start = fleet.clock.now + 72 * HOUR
    window = {"window_start": start, "window_end": start + 6 * HOUR, "wait": False}
    assert "not opened" in fleet.play(**window).told[A].cause
    [reservation] = fleet.slurm.reservations.values()
    assert (start <= reservation.start < reservation.end <= start + 6 * HOUR, fleet.times("drain")) == (True, [])
    fleet.clock.advance(72 * HOUR)
    assert fleet.play(**window).outcomes == ["updated"]


def test_what_misses_the_window_is_left_with_nothing_on_it(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(A, HOUR, 60)
    fleet.submit(B, HOUR, 0)
    run = fleet.play(window_end=fleet.clock.now + 70 * MINUTE, **ALL_AT_ONCE)
    assert [run.told[node].cause for node in (A, B)] == ["it could not finish inside the window"] * 2
    assert fleet.in_service(A) and fleet.in_service(B)


def test_it_works_inside_the_sites_reservation_and_leaves_other_ones_alone(new_fleet):
    fleet = new_fleet(3)
    fleet.reserve("maint", f"{A},{B}")
    fleet.reserve("course", B, start=20 * MINUTE)
    run = fleet.play(reservation="maint")
    assert (run.outcomes, fleet.reservations()) == (["updated", "waiting", "skipped"], ["maint", "course"])
    assert "the reservation course has it until" in run.told[B].cause
    assert "no reservation named 'typo'" in fleet.play(reservation="typo").error


def test_without_reservations_of_ours_the_probes_job_runs_in_the_sites(fleet):
    fleet.reserve("maint", A)
    assert fleet.play(reservation="maint", use_reservations=False).outcomes == ["updated"]
    assert (len(fleet.times("start")), fleet.times("reserve")) == (1, [])


def test_a_node_that_slurm_will_not_reserve_does_not_stall_the_others(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(A, HOUR, 60)
    fleet.submit(B, 5 * MINUTE, 10)

    def refuse():
        raise Refusal("Requested nodes are busy")

    fleet.when("reserve", A, refuse)
    run = fleet.play(**ALL_AT_ONCE)
    assert (run.outcomes, "nodes are busy" in run.told[A].cause, fleet[A].driver) == (["refused", "updated"], True, OLD)


def test_a_return_to_an_earlier_version_has_a_canary(new_fleet):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    fleet.play(version="590")
    for node in (A, B):
        fleet[node].set_fault("nvlink_down", "580")
    assert fleet.play(**ALL_AT_ONCE).outcomes == ["rolled_back", "waiting"]


def test_a_fleet_with_the_incidents_fault_uses_its_budget_after_the_canary(new_fleet):
    fleet = new_fleet(3)
    for node in (A, B, C):
        fleet[node].set_fault("ddp_lazy", "570")
    assert (fleet.play(**ALL_AT_ONCE).outcomes, fleet.observer.most_out) == (["updated"] * 3, 2)


def test_a_job_without_a_limit_closes_its_node_also_if_backfill_has_started_it(fleet):
    fleet.submit(A, HOUR, 365 * 24 * 60)  # what backfill makes of no limit
    fleet.play(wait=False)
    assert fleet.state(A) == EMPTYING


def test_a_fleet_with_the_incidents_fault_stops_at_the_canary_of_a_driver_with_another(new_fleet):
    fleet = new_fleet(3)
    for node in (A, B, C):
        fleet[node].set_fault("ddp_lazy", "570")
        fleet[node].set_fault("nvlink_down", "580")
    run = fleet.play(**ALL_AT_ONCE)
    assert (run.outcomes, A in run.stopped, "NVLink" in run.told[A].cause) == (
        ["held", "waiting", "waiting"],
        True,
        True,
    )
    assert (fleet.changes(B), fleet.changes(C), fleet[A].driver, fleet[A].eager) == ([], [], OLD, True)


def test_a_held_node_uses_the_budget_also_when_slurm_has_replaced_our_reason(new_fleet):
    fleet = new_fleet(2, release="24.11")
    fleet[A].set_fault("few_gpus")
    fleet.play(limit=[A])
    fleet[A].start_slurmd()
    fleet.clock.advance(MINUTE)
    assert fleet.reason(A).startswith("gres/")
    assert fleet.play(reset=True).told[B].cause == "held nodes use up the budget"
