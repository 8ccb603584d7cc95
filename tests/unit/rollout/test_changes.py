"""A kernel, and the site's own change, in the driver's drain and reboot."""

import pytest

from lab.inprocess.machine import NEW_KERNEL, OLD_KERNEL
from tests.unit.rollout.words import MINUTE, NEW, OLD, UPDATE, A, B

SITE = {"change_tasks": True, "undo_tasks": True}


def test_all_three_go_in_with_one_drain_and_one_reboot(fleet):
    fleet.when("check", A, lambda: seen.append(fleet[A].default_kernel))
    seen = []
    assert fleet.play(kernel="latest", **SITE).outcomes == ["updated"]
    assert (fleet.changes(A), len(fleet.times("baseline"))) == (["install 580", "flash new", "reboot"], 1)
    assert (seen, fleet[A].kernel, fleet[A].default_kernel) == ([OLD_KERNEL], NEW_KERNEL, NEW_KERNEL)
    assert fleet.play(kernel="latest", **SITE).outcomes == fleet.play().outcomes == ["current"]


def test_a_node_at_the_driver_but_not_at_the_kernel_is_not_current(fleet):
    fleet.play()
    assert (fleet[A].kernel, fleet.play(kernel="latest").outcomes) == (OLD_KERNEL, ["updated"])
    fleet[A].kernel = fleet[A].default_kernel = OLD_KERNEL
    assert (fleet.play(kernel="latest").outcomes, fleet[A].kernel) == (["updated"], NEW_KERNEL)


def test_a_bad_pair_is_rolled_back_together_and_stops_at_the_canary(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("nvlink_down", NEW_KERNEL)
    run = fleet.play(kernel=NEW_KERNEL, max_unavailable=2)
    assert (run.outcomes, f"{NEW} and kernel {NEW_KERNEL}" in run.told[A].cause) == (["rolled_back", "waiting"], True)
    assert (fleet[A].driver, fleet[A].kernel, fleet.changes(B)) == (OLD, OLD_KERNEL, [])


def test_a_power_cycle_rescues_a_node_whose_kernel_does_not_boot(fleet):
    fleet[A].set_fault("no_boot", NEW_KERNEL)
    assert fleet.play(kernel="latest").outcomes == ["held"]
    fleet[A].restart()
    fleet.clock.advance(5 * MINUTE)
    run = fleet.play(kernel="latest")
    assert (run.outcomes, "did not boot" in run.told[A].cause, fleet[A].driver) == (["rolled_back"], True, OLD)


def test_each_node_gets_the_sites_change_once_where_its_driver_is_right_too(fleet):
    fleet.play()
    assert (fleet.play(**SITE).outcomes, fleet.play("certify").outcomes) == (["updated"], ["validated"])
    assert (fleet.play(**SITE).outcomes, fleet.changes(A)) == (["current"], [*UPDATE, "flash new", "reboot"])


@pytest.mark.parametrize("fault", ["nvlink_down", "flash_fails"])
def test_it_is_undone_before_the_packages_go_back(fleet, fault):
    fleet[A].set_fault(fault, "new")
    assert fleet.play(**SITE).outcomes == ["rolled_back"]
    assert fleet.changes(A)[-3:] == ["flash old", "install 570", "reboot"]


def test_with_no_undo_tasks_a_node_that_got_worse_is_held(fleet):
    fleet[A].set_fault("nvlink_down", "new")
    run = fleet.play(change_tasks=True)
    assert (run.outcomes, "change has no undo" in run.told[A].cause, bool(run.stopped)) == (["held"], True, True)
    assert "driver_update_undo_tasks" in run.told[A].action


@pytest.mark.parametrize("site", [SITE, {"change_tasks": True}])
def test_a_change_that_was_never_begun_needs_no_undoing(fleet, site):
    fleet[A].set_fault("build_fails", "580")
    assert (fleet.play(**site).outcomes, fleet.changes(A)) == (
        ["rolled_back"],
        ["install 580", "install 570", "reboot"],
    )


def test_a_run_without_the_tasks_cannot_skip_them(fleet):
    fleet.when("install", A, fleet.kill_runs)
    fleet.play(**SITE)
    run = fleet.play()
    assert (run.outcomes, "needs the site's tasks" in run.told[A].cause) == (["updating"], True)
    assert (fleet.play(**SITE).outcomes, fleet[A].firmware) == (["updated"], "new")


@pytest.mark.parametrize("write", range(0, 70, 3))
def test_a_killed_run_is_carried_on(fleet, write):
    fleet.play(kernel="latest", kill_at_write=write, **SITE)
    assert fleet.play(kernel="latest", **SITE).outcomes in (["updated"], ["current"])
    assert (fleet[A].kernel, fleet[A].default_kernel, fleet[A].firmware) == (NEW_KERNEL, NEW_KERNEL, "new")


def test_a_reboot_that_was_never_requested_is_made_by_the_next_run(fleet):
    fleet.when("log_in_to_reboot", A, lambda: fleet[A].set_fault("no_way_in"))
    assert fleet.play().outcomes == ["held"]
    fleet[A].repair("no_way_in")
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)


def test_a_power_cycle_during_a_repair_does_not_count_against_the_kernel(fleet):
    fleet[A].set_fault("unhealthy")
    assert fleet.play(kernel="latest").outcomes == ["held"]
    fleet[A].repair("unhealthy")
    fleet[A].restart()
    fleet.clock.advance(5 * MINUTE)
    assert (fleet.play(kernel="latest").outcomes, fleet[A].default_kernel) == (["updated"], NEW_KERNEL)


def test_a_change_that_was_undone_by_hand_neither_counts_as_made_nor_proves_its_kind(new_fleet):
    fleet = new_fleet(3)
    fleet.play(max_unavailable=3)
    for machine in fleet.machines.values():
        machine.set_fault("nvlink_down", "new")
    fleet.play(change_tasks=True, max_unavailable=3)
    fleet[A].firmware = "old"
    assert fleet.play(change_tasks=True, max_unavailable=3).outcomes == ["rolled_back", "waiting", "waiting"]
    assert fleet.play(change_tasks=True, max_unavailable=3, reset=True).outcomes == ["held", "waiting", "waiting"]


def test_a_change_that_the_node_had_before_this_update_is_made_again_and_not_undone(fleet):
    fleet.play(**SITE)
    fleet[A].set_fault("nvlink_down", "590")
    assert fleet.play(version="590", **SITE).outcomes == ["rolled_back"]
    assert (fleet.changes(A).count("flash new"), fleet[A].firmware) == (2, "new")
