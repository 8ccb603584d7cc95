"""rollback.yml: back to what each node ran before its last update."""

import pytest

from lab.inprocess.machine import OLD_KERNEL
from tests.unit.rollout.words import HOUR, MINUTE, NEW, OLD, THERE_AND_BACK, UPDATE, A, B, C


def test_each_node_goes_back_to_its_own_version_once(new_fleet):
    fleet = new_fleet(2)
    fleet[B].driver = fleet[B].installed = "565.57.01"
    fleet.play()
    assert (fleet.play("rollback").outcomes, fleet[A].driver, fleet[B].driver) == (["updated"] * 2, OLD, "565.57.01")
    assert (fleet.play("rollback").outcomes, fleet.changes(A)) == (["current"] * 2, THERE_AND_BACK)


def test_a_timer_does_not_update_the_nodes_again_until_a_reset(fleet):
    fleet.play()
    fleet.play("rollback", reset=True)
    run = fleet.play(wait=False)
    assert (run.outcomes, run.stopped, fleet[A].driver) == (["skipped"], "rollback.yml was run", OLD)
    assert (fleet.play("status").outcomes, fleet.play(reset=True).outcomes) == (["updated"], ["updated"])
    assert (fleet[A].driver, fleet.play("rollback").outcomes, fleet[A].driver) == (NEW, ["updated"], OLD)


def test_a_timer_does_not_disturb_a_rollback_that_waits(fleet):
    fleet.play()
    fleet.submit(A, HOUR, minutes=70)
    waiting = fleet.start("rollback")
    fleet.clock.advance(5 * MINUTE)
    fleet.play(wait=False)
    assert (bool(fleet.reservations(A)), fleet.finish(waiting).outcomes) == (True, ["updated"])


def test_a_node_that_the_latest_update_never_reached_keeps_the_one_before(new_fleet):
    fleet = new_fleet(3)
    fleet.play()
    fleet.submit(B, HOUR, minutes=70)
    fleet.play(version="590", wait=False, limit=[A, B])
    assert fleet.reservations(B)
    assert fleet.play("rollback").outcomes == ["updated", "current", "current"]
    assert ([fleet[name].driver for name in (A, B, C)], fleet.reservations()) == ([NEW] * 3, [])


def test_a_stopped_rollout_does_not_block_it(new_fleet):
    fleet = new_fleet(2)
    fleet[B].set_fault("nvlink_down", "580")
    assert fleet.play().outcomes == ["updated", "rolled_back"]
    run = fleet.play("rollback")
    assert (run.outcomes, run.stopped, fleet[A].driver) == (["updated", "current"], None, OLD)


def test_with_no_update_it_is_refused_and_stops_nothing(fleet):
    assert "nothing to take back" in fleet.play("rollback").error
    assert fleet.play().outcomes == ["updated"]


@pytest.mark.parametrize(("accept_eager", "outcome"), [(False, "held"), (True, "updated")])
def test_a_fault_that_it_had_on_that_driver_does_not_send_it_forward(fleet, accept_eager, outcome):
    fleet[A].set_fault("ddp_lazy", "570")
    fleet.play()
    fleet.play("certify")
    assert fleet.play("rollback", check_mode=True, accept_eager=accept_eager).warned == ([] if accept_eager else [A])
    run = fleet.play("rollback", accept_eager=accept_eager)
    assert (run.outcomes, run.stopped, fleet[A].driver, fleet[A].eager) == ([outcome], None, OLD, accept_eager)
    assert (fleet.play("rollback", accept_eager=True).stopped, fleet.in_service(A)) == (None, True)


def test_a_new_fault_on_the_old_driver_stops_at_the_canary(new_fleet):
    fleet = new_fleet(2)
    fleet.play()
    fleet[A].set_fault("nvlink_down", "570")
    run = fleet.play("rollback")
    assert (run.outcomes, run.stopped) == (["rolled_back", "waiting"], f"the rollback failed on {A}")
    assert (fleet[A].driver, fleet.changes(B)) == (NEW, UPDATE)
    fleet[A].repair("nvlink_down")
    assert fleet.play("rollback", reset=True).outcomes == ["updated"] * 2


def test_a_node_that_is_held_on_the_new_driver_goes_back_by_its_own_plan(fleet):
    fleet[A].set_fault("nvlink_down")
    assert fleet.play().outcomes == ["held"]
    fleet[A].repair("nvlink_down")
    assert (fleet.play("rollback").outcomes, fleet[A].driver, fleet.in_service(A)) == (["rolled_back"], OLD, True)


def test_the_kernel_and_the_sites_change_go_back_too(fleet):
    site = {"change_tasks": True, "undo_tasks": True}
    fleet.play(kernel="latest", **site)
    assert fleet.play("rollback", change_tasks=True).outcomes == ["refused"]
    assert fleet.play("rollback", **site).outcomes == ["updated"]
    assert fleet.changes(A)[3:] == ["flash old", "install 570", "reboot"]
    assert (fleet[A].kernel, fleet[A].default_kernel) == (OLD_KERNEL, OLD_KERNEL)


def test_an_update_that_was_only_the_sites_change_keeps_the_driver(fleet):
    site = {"change_tasks": True, "undo_tasks": True}
    fleet.play()
    fleet.play(**site)
    assert (fleet.play("rollback", **site).outcomes, fleet[A].driver, fleet[A].firmware) == (["updated"], NEW, "old")


def test_a_driver_that_the_site_installed_goes_back_by_its_tasks(fleet):
    fleet.play(install_tasks=True, allow_no_rollback=True)
    assert "driver_update_rollback_tasks" in fleet.play("rollback", install_tasks=True).told[A].action
    assert fleet.play("rollback", install_tasks=True, rollback_tasks=True).outcomes == ["updated"]
    assert fleet.changes(A) == THERE_AND_BACK


@pytest.mark.parametrize("write", range(0, 70, 3))
def test_a_killed_rollback_is_carried_on(fleet, write):
    fleet[A].set_fault("ddp_lazy", "570")
    fleet.play()
    fleet.play("rollback", accept_eager=True, kill_at_write=write)
    fleet.play("rollback", accept_eager=True)
    assert (fleet[A].driver, fleet[A].eager, fleet.in_service(A)) == (OLD, True, True)
    assert fleet.play("rollback").outcomes == ["current"]


def test_a_node_that_no_update_has_met_is_not_emptied(new_fleet):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    assert (fleet.play("rollback").outcomes, fleet.times("drain", B)) == (["updated", "current"], [])


def test_the_latest_update_is_the_last_one_made_and_not_the_last_one_asked_for(new_fleet):
    fleet = new_fleet(2)
    fleet.play()
    fleet.play(version="590", limit=[A])
    fleet.play(version="599")
    run = fleet.play("rollback")
    assert ([fleet[A].driver, fleet[B].driver], "its last update was another" in run.told[B].cause) == ([NEW] * 2, True)


@pytest.mark.parametrize("has_failed", [False, True])
def test_after_an_update_that_changed_nothing_the_one_before_needs_a_reset(new_fleet, has_failed):
    fleet = new_fleet(2)
    fleet.play()
    fleet[A].set_fault("nvlink_down", "590")
    for name in () if has_failed else (A, B):
        fleet.submit(name, HOUR, minutes=70)
    fleet.play(version="590", wait=False)
    assert ("has changed no node" in fleet.play("rollback").error, fleet[B].driver) == (True, NEW)
    assert fleet.play("rollback", reset=True).outcomes == ["updated"] * 2


@pytest.mark.parametrize("moment", ["install", "flash", "reboot", "check", "collect"])
def test_an_interrupted_update_is_not_finished_but_turned_back_and_stopped(new_fleet, moment):
    fleet, site = new_fleet(2), {"change_tasks": True, "undo_tasks": True}
    fleet.when(moment, A, fleet.kill_runs, delay=1)
    fleet.play(**site)
    assert fleet.play("rollback", **site).outcomes == ["rolled_back", "current"]
    assert (fleet.play(**site).stopped, fleet.changes(B)) == ("rollback.yml was run", [])
    assert (fleet[A].driver, fleet[A].firmware, fleet.in_service(A)) == (OLD, "old", True)


def test_it_stops_an_update_whose_canary_is_under_way(new_fleet):
    fleet = new_fleet(2)
    fleet.when("install", A, lambda: fleet.start("rollback", controller="other"), delay=1)
    assert (fleet.play().stopped, fleet.changes(B)) == ("rollback.yml was run", [])


def test_the_same_update_needs_a_canary_again(new_fleet):
    fleet = new_fleet(3)
    fleet.play(max_unavailable=3)
    fleet.play("rollback", max_unavailable=3)
    fleet[A].set_fault("nvlink_down", "580")
    assert fleet.play(max_unavailable=3, reset=True).outcomes == ["rolled_back", "waiting", "waiting"]


def test_a_timer_leaves_a_held_rollback_alone_and_a_reset_makes_the_sites_change_again(fleet):
    site = {"change_tasks": True, "undo_tasks": True}
    fleet[A].set_fault("ddp_lazy", "570")
    fleet.play(**site)
    assert fleet.play("rollback", **site).told == fleet.play(wait=False, **site).told
    assert (fleet.play(reset=True, **site).outcomes, fleet[A].firmware) == (["updated"], "new")


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_update_that_ended_in_a_hold_can_be_taken_back_later(fleet, by_hand):
    fleet[A].set_fault("unhealthy")
    fleet.play()
    fleet[A].repair("unhealthy")
    if by_hand:
        fleet.resume(A)
        fleet.clock.advance(MINUTE)
    assert fleet.play(**{"playbook": "certify"} if by_hand else {"version": NEW}).outcomes == ["validated"]
    assert (fleet.play("rollback").outcomes, fleet[A].driver) == (["updated"], OLD)
