"""The right behaviour, where the rollout does not have it yet. Whoever repairs a fault moves its test to its topic."""

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, NEW, A, B, C

ALL_AT_ONCE = {"max_unavailable": "100%"}


def not_yet(reason):
    return pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)


@not_yet("the node is drained again while the probe's job runs, which hides the failure of its Epilog")
def test_a_driver_on_which_the_epilog_fails_stops_at_the_canary(new_fleet, release):
    fleet = new_fleet(2, release=release)
    for node in (A, B):
        fleet[node].set_fault("epilog", "580")
    run = fleet.play(**ALL_AT_ONCE)
    assert run.outcomes in (["held", "waiting"], ["rolled_back", "waiting"])
    assert "Epilog" in run.told[A].cause


@not_yet("the next run does not compare the boot with the one in which the check began")
def test_a_crash_under_the_check_counts_although_the_run_was_killed(fleet):
    fleet.when("check", A, lambda: (fleet.kill_runs(), fleet[A].crash()), delay=5)
    fleet.play()
    fleet.clock.advance(5 * MINUTE)
    assert fleet.play().stopped


@not_yet("once the wait for the node has failed, the boot of the lost check is forgotten")
def test_a_crash_under_the_check_counts_although_the_node_came_back_just_too_late(new_fleet):
    for late in range(0, 60, 5):
        fleet = new_fleet()

        def crash(fleet=fleet, late=late):
            fleet[A].set_fault("no_boot")
            fleet[A].crash()
            fleet.clock.after(90 + late, lambda: fleet[A].repair("no_boot"))

        fleet.when("check", A, crash, delay=5)
        assert fleet.play(reboot_timeout="2m").stopped, late


@not_yet("the reboot of an adopted node excuses every step daemon, and not only those that were left")
def test_the_reboot_of_an_adopted_node_spares_a_new_job(fleet):
    fleet[A].set_fault("leftover_step")
    fleet.drain(A, "Kill task failed")
    jobs = []
    fleet.when("log_in_to_reboot", A, lambda: (fleet.unreserve(A), fleet.resume(A), jobs.append(fleet.submit(A))))
    assert (fleet.play().outcomes, jobs[0].state) == (["updated"], "COMPLETED")


@not_yet("no run compares Slurm with the journal of a finished node")
@pytest.mark.parametrize("lost", ["resume", "unreserve"])
def test_the_next_run_mends_what_a_killed_slurmctld_has_forgotten(new_fleet, release, lost):
    fleet = new_fleet(release=release)
    if lost == "unreserve":
        fleet.when("unreserve", A, fleet.slurm.save)
    else:
        fleet.when("resume", A, fleet.slurm.save, nth=2)
    fleet.when("clean", A, lambda: (fleet.slurm.kill(), fleet.slurm.start()))
    fleet.play()
    fleet.clock.advance(MINUTE)
    fleet.play()
    assert fleet.in_service(A)


@not_yet("the kinds that have passed are remembered for ever, and not for one rollout")
def test_a_return_to_an_earlier_version_has_a_canary(new_fleet):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    fleet.play(version="590")
    for node in (A, B):
        fleet[node].set_fault("nvlink_down", "580")
    assert fleet.play(**ALL_AT_ONCE).outcomes == ["rolled_back", "waiting"]


@not_yet("a node that failed its baseline never counts as a canary")
def test_a_fleet_with_the_incidents_fault_uses_its_budget_after_the_canary(new_fleet):
    fleet = new_fleet(3)
    for node in (A, B, C):
        fleet[node].set_fault("ddp_lazy", "570")
    assert (fleet.play(**ALL_AT_ONCE).outcomes, fleet.observer.most_out) == (["updated"] * 3, 2)


@not_yet("a node that is held on its way back only ever checks the old driver again")
def test_a_reset_tries_the_target_again_on_a_node_with_the_incidents_fault(fleet):
    fleet[A].set_fault("ddp_lazy", "570")
    fleet[A].set_fault("build_fails", "580")
    fleet.play()
    fleet[A].repair("build_fails")
    assert (fleet.play(reset=True).outcomes, fleet[A].driver) == (["updated"], NEW)


@not_yet("a node that was once updated is never adopted")
@pytest.mark.parametrize("version", ["580", "590"])
def test_an_updated_node_with_an_adoptable_reason_is_checked_and_resumed(fleet, version):
    fleet.play()
    fleet.drain(A, "Kill task failed")
    fleet.clock.advance(HOUR)
    assert fleet.play(version=version).outcomes in (["validated"], ["updated"])
    assert fleet.in_service(A)


@not_yet("a drain that is found just before the last resume is taken for the Prolog's or the health check's")
def test_an_administrators_drain_after_the_probes_job_does_not_count_against_the_driver(fleet):
    fleet.when("collect", A, lambda: fleet.drain(A, "fan"))
    run = fleet.play()
    assert (run.outcomes, run.stopped) == (["held"], None)


@not_yet("Slurm 24.11 keeps our reason after a resume, and shows it in place of its own")
def test_the_reason_that_we_leave_does_not_hide_a_later_failure_of_the_epilog(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False)
    fleet.play("abort")
    fleet[A].set_fault("epilog")
    fleet.clock.advance(2 * HOUR)
    assert fleet.reason(A) == "Epilog error"


@not_yet("the limit of a year is taken at its word, so the node is reserved for next year and goes on starting jobs")
def test_a_job_without_a_limit_gets_a_drain_also_if_backfill_has_started_it(fleet):
    fleet.submit(A, HOUR, 365 * 24 * 60)  # what backfill makes of no limit
    fleet.play(wait=False)
    assert (fleet.state(A), fleet.reservations()) == ("MIXED+DRAIN", [])
