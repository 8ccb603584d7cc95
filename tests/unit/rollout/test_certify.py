"""certify.yml: the whole gate, with no change."""

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, OLD, UPDATE, A, B, C


def sick(fleet, *names):
    for name in names:
        fleet[name].set_fault("ddp_lazy", "570")
    return fleet


def test_a_busy_node_is_emptied_probed_and_resumed_with_no_change(fleet):
    job = fleet.submit(A, 10 * MINUTE, minutes=20)
    assert (fleet.play("certify").outcomes, fleet.changes(A), job.state) == (["validated"], [], "COMPLETED")
    assert (len(fleet.times("collect")), fleet.in_service(A)) == (1, True)


def test_it_looks_again_each_time_even_after_an_update(fleet):
    fleet.play()
    assert fleet.play("certify").outcomes == ["validated"]
    fleet[A].set_fault("nvlink_down")
    assert (fleet.play().outcomes, fleet.play("certify").outcomes) == (["current"], ["held"])
    assert fleet.changes(A) == UPDATE


def test_a_rerun_carries_on_and_does_not_empty_a_node_twice(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(B, HOUR, minutes=70)
    assert fleet.play("certify", wait=False).outcomes == ["validated", "waiting"]
    assert (fleet.play("certify").outcomes, len(fleet.times("baseline", A))) == (["current", "validated"], 1)


def test_sick_nodes_are_held_within_the_budget_and_no_stop(new_fleet):
    fleet = sick(new_fleet(4), A, B, C)
    run = fleet.play("certify", max_unavailable=2)
    assert (run.outcomes, run.stopped) == (["held", "held", "waiting", "waiting"], None)
    assert ("driver_update_accept_eager" in run.told[A].action, fleet.changes(A)) == (True, [])
    assert len(set(fleet.times("baseline"))) == 1, "a certification needs no canary"
    assert fleet.play("certify", max_unavailable=2, accept_eager=True).outcomes == ["validated"] * 4
    assert [machine.eager for machine in fleet.machines.values()] == [True, True, True, False]


def test_a_node_serves_with_eager_until_its_update(fleet):
    run = sick(fleet, A).play("certify", accept_eager=True)
    assert (run.outcomes, "with EAGER" in run.told[A].cause, fleet.in_service(A)) == (["validated"], True, True)
    assert (fleet.play().outcomes, fleet[A].eager) == (["updated"], False)


@pytest.mark.parametrize("fault", ["no_hook", "ddp_broken_in_jobs", "nvlink_down"])
def test_eager_is_accepted_only_if_the_whole_gate_passes_that_way(fleet, fault):
    sick(fleet, A)[A].set_fault(fault)
    run = fleet.play("certify", accept_eager=True)
    assert (run.outcomes, "fails without EAGER, and with it" in run.told[A].cause) == (["held"], True)


def test_eager_never_excuses_a_fault_that_the_new_driver_brought(fleet):
    fleet[A].set_fault("ddp_lazy", "580")
    assert (fleet.play(accept_eager=True).outcomes, fleet[A].eager) == (["rolled_back"], False)


def test_a_node_that_is_rolled_back_into_its_old_fault_may_serve_with_eager(fleet):
    sick(fleet, A)[A].set_fault("nvlink_down", "580")
    run = fleet.play(accept_eager=True)
    assert (run.outcomes, bool(run.stopped), fleet[A].eager, fleet.in_service(A)) == (["rolled_back"], True, True, True)


def test_only_our_own_eager_is_taken_from_a_node_that_passes(new_fleet):
    fleet = sick(new_fleet(2), A)
    fleet[B].eager = True
    fleet.play("certify", accept_eager=True)
    fleet[A].repair("ddp_lazy")
    assert (fleet.play("certify").outcomes, fleet[A].eager, fleet[B].eager) == (["validated"] * 2, False, True)


def test_an_update_takes_a_node_that_a_certification_holds(fleet):
    assert (sick(fleet, A).play("certify").outcomes, fleet.play().outcomes) == (["held"], ["updated"])


def test_the_operators_own_drain_is_taken_over_only_when_they_say_so(fleet):
    fleet.drain(A, "RMA 4711")
    run = fleet.play("certify")
    assert (run.outcomes, "driver_update_adoptable_reasons=RMA " in run.told[A].action) == (["skipped"], True)
    assert (fleet.play("certify", adoptable_reasons=["RMA"]).outcomes, fleet.in_service(A)) == (["validated"], True)


def test_a_stopped_update_neither_blocks_it_nor_is_reset_by_it(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("nvlink_down", "580")
    fleet.play()
    assert fleet.play("certify", reset=True).outcomes == ["validated"] * 2
    run = fleet.play()
    assert (run.outcomes, bool(run.stopped)) == (["rolled_back", "waiting"], True)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_the_updates_timer_does_not_disturb_it(new_fleet, is_stopped):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    if is_stopped:
        fleet[B].set_fault("nvlink_down", "580")
    fleet.play()
    fleet.submit(A, HOUR, minutes=70)
    waiting = fleet.start("certify", limit=[A])
    fleet.clock.advance(5 * MINUTE)
    released = len(fleet.times("unreserve", A))
    fleet.play(wait=False)
    assert (len(fleet.times("unreserve", A)), fleet.finish(waiting).outcomes) == (released, ["validated"])


def test_abort_stops_it_and_not_the_next_update(fleet):
    fleet.submit(A, HOUR, minutes=70)
    fleet.play("certify", wait=False)
    fleet.play("abort")
    assert (fleet.in_service(A), fleet.play("certify").stopped) == (True, "it was aborted")
    assert fleet.play().outcomes == ["updated"]


def test_a_node_that_is_held_in_mid_update_finishes_that(fleet):
    fleet[A].set_fault("no_boot", "580")
    assert fleet.play().outcomes == ["held"]
    fleet[A].repair("no_boot")
    fleet.clock.advance(5 * MINUTE)
    assert (fleet.play("certify").outcomes, fleet.changes(A)) == (["updated"], UPDATE)


def test_a_pass_is_not_carried_on_for_weeks(new_fleet):
    fleet = new_fleet(2)
    fleet.submit(B, HOUR, minutes=70)
    fleet.play("certify", wait=False)
    fleet.clock.advance(20 * 24 * HOUR)
    fleet[A].set_fault("nvlink_down")
    assert fleet.play("certify").outcomes[0] == "held"


def test_a_timer_does_not_begin_it_again_and_again(fleet):
    fleet.play()
    runs = [fleet.play(playbook, wait=False).outcomes for playbook in ("certify", "update", "certify")]
    assert runs == [["validated"], ["current"], ["current"]]
    assert fleet.play("certify", wait=False, reset=True).outcomes == ["validated"]


def test_a_stopped_update_does_not_take_a_node_from_it(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("nvlink_down", "580")
    fleet.play()
    fleet.submit(B, HOUR, minutes=70)
    waiting = fleet.start("certify", limit=[B])
    fleet.clock.advance(5 * MINUTE)
    fleet.play(wait=False)
    assert fleet.finish(waiting).outcomes == ["validated"]


def test_an_update_with_nothing_to_change_neither_reboots_a_node_that_it_holds_nor_stops(fleet):
    fleet.play()
    fleet[A].set_fault("ddp_broken_in_jobs")
    fleet.play("certify")
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.changes(A)) == (["held"], None, UPDATE)


def test_it_hides_from_the_update_neither_a_failure_nor_an_abort(new_fleet):
    fleet = new_fleet(3)
    for name in (A, B):
        fleet[name].set_fault("nvlink_down", "580")
        stopped = fleet.play(limit=[name], max_failures=2).stopped
        fleet.play("certify", limit=[name])
    assert stopped == f"the update failed on {A}, {B}"

    fleet = new_fleet()
    fleet.submit(A, HOUR, minutes=70)
    for playbook in ("update", "certify", "abort"):
        fleet.play(playbook, wait=False)
    assert fleet.play().stopped == "it was aborted"


def test_a_canary_that_needs_eager_proves_nothing(new_fleet):
    fleet = new_fleet(3)
    for name, driver in ((A, ""), (B, "580"), (C, "580")):
        fleet[name].set_fault("ddp_lazy", driver)
    assert fleet.play(accept_eager=True, max_unavailable=2).outcomes == ["updated", "rolled_back", "waiting"]


def test_a_new_fault_that_shows_only_under_eager_is_rolled_back(fleet):
    fleet[A].set_fault("ddp_lazy")
    fleet[A].set_fault("ddp_broken_in_jobs", "580")
    assert (fleet.play(accept_eager=True).outcomes, fleet[A].driver) == (["rolled_back"], OLD)


def test_eager_from_a_failed_try_goes_when_the_node_passes_without(fleet):
    sick(fleet, A)[A].set_fault("ddp_broken_in_jobs")
    fleet.play("certify", accept_eager=True)
    fleet[A].repair_all()
    assert (fleet.play("certify").outcomes, fleet[A].eager) == (["validated"], False)
