"""Lost connections, crashes and Slurm's absence, in the middle of a journey."""

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import calls

from tests.unit.rollout.words import MINUTE, NEW, THERE_AND_BACK, UPDATE, A, B


@pytest.mark.parametrize("moment", ["install", "check", "stage", "collect"])
def test_a_step_is_repeated_when_ssh_drops(fleet, moment):
    fleet.when(moment, A, fleet[A].drop_connections)
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.changes(A)) == (["updated"], None, UPDATE)


def test_repeats_have_an_end_and_the_next_run_has_its_own(fleet):
    for nth in range(1, 5):
        fleet.when("check", A, fleet[A].drop_connections, nth)
    assert (fleet.play().outcomes, len(fleet.times("check")), fleet.changes(A)) == (["held"], 4, UPDATE)
    fleet.when("stage", A, lambda: fleet[A].set_fault("job_is_silent"))
    fleet.when("collect", A, lambda: fleet[A].repair("job_is_silent"))
    assert (fleet.play().outcomes, len(fleet.times("submit"))) == (["updated"], 2)


def test_a_crash_during_the_install_is_got_over(fleet):
    fleet.when("install", A, fleet[A].crash, delay=5)
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)


@pytest.mark.parametrize("return_to_service", [1, 2])
@pytest.mark.parametrize("moment", ["check", "stage", "start", "collect"])
def test_a_crash_under_the_checks_holds_the_node_as_a_failure(new_fleet, release, return_to_service, moment):
    fleet = new_fleet(release=release, return_to_service=return_to_service)
    fleet.when(moment, A, fleet[A].crash, delay=1)
    run = fleet.play()
    assert (run.outcomes, A in run.stopped, fleet.changes(A)) == (["held"], True, UPDATE)
    assert "rebooted by itself" in fleet.reason(A)
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)


@pytest.mark.parametrize("return_to_service", [1, 2])
def test_a_crash_that_slurm_learns_of_only_after_the_resume_holds_the_node(new_fleet, release, return_to_service):
    fleet = new_fleet(release=release, return_to_service=return_to_service)
    fleet.when("resume", A, fleet[A].crash, nth=2)
    run = fleet.play()
    assert (run.outcomes, A in run.stopped, "rebooted by itself" in fleet.reason(A)) == (["held"], True, True)


@pytest.mark.parametrize("moment", ["baseline", "install", "stage", "start", "collect"])
@pytest.mark.parametrize("seconds", [60, 300], ids=["restart", "outage"])
def test_the_run_waits_for_slurmctld_or_the_next_one_carries_on(fleet, moment, seconds):
    fleet.when(moment, A, lambda: (fleet.slurm.stop(), fleet.clock.after(seconds, fleet.slurm.start)), delay=0)
    run = fleet.play(slurm_timeout="2m")
    if seconds == 300:
        assert (run.outcomes, "Unable to contact" in run.told[A].cause) == (["updating"], True)
        fleet.clock.advance(seconds)
        run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.changes(A), fleet.in_service(A)) == (["updated"], None, UPDATE, True)


@pytest.mark.parametrize(
    ("fault", "outcome", "changes"),
    [(None, "updated", UPDATE), ("build_fails", "rolled_back", ["install 580", *THERE_AND_BACK[2:]])],
)
def test_a_call_whose_answer_was_lost_can_be_repeated(fleet, fault, outcome, changes):
    if fault:
        fleet[A].set_fault(fault, "580")
    run = fleet.play(loses_answers=True)
    assert (run.outcomes, fleet.changes(A), len(fleet.times("submit"))) == ([outcome], changes, 1)


def test_a_held_node_that_does_not_answer_is_not_waited_for(fleet):
    fleet[A].installed = fleet[A].driver = NEW
    fleet.when("stage", A, lambda: fleet.command("scontrol update partitionname=gpu state=down"))
    fleet.play(slurm_timeout="1m")
    fleet[A].set_fault("no_way_in")
    began = fleet.clock.now
    assert (fleet.play().outcomes, fleet.clock.now - began < 120) == (["held"], True)


def test_a_crash_under_the_check_counts_although_the_node_came_back_just_too_late(new_fleet):
    for late in range(0, 60, 5):
        fleet = new_fleet()

        def crash(fleet=fleet, late=late):
            fleet[A].set_fault("no_boot")
            fleet[A].crash()
            fleet.clock.after(90 + late, lambda: fleet[A].repair("no_boot"))

        fleet.when("check", A, crash, delay=5)
        assert fleet.play(reboot_timeout="2m").stopped, late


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


def test_a_result_of_another_turn_is_ignored(fleet, monkeypatch):
    real = calls.call

    def with_a_late_result_first(name, settings, run, request, check_mode):
        if "result" in request:
            late = {"turn": request["turn"] - 1, "result": {"passed": True, "findings": []}}
            assert real(name, settings, run, {**request, **late}, check_mode)["step"]["turn"] == request["turn"]
        return real(name, settings, run, request, check_mode)

    monkeypatch.setattr(calls, "call", with_a_late_result_first)
    fleet[A].set_fault("nvlink_down", "580")
    assert (fleet.play().outcomes, fleet.changes(A)) == (["rolled_back"], THERE_AND_BACK)


@pytest.mark.parametrize("reason", [None, "Kill task failed"])
def test_a_node_is_given_back_again_if_a_killed_slurmctld_has_forgotten_it(new_fleet, release, reason):
    fleet = new_fleet(release=release)
    if reason:
        fleet.drain(A, reason)
    fleet.when("baseline", A, fleet.kill_runs)
    fleet.play()
    fleet.unreserve(A)
    fleet.clock.advance(MINUTE)
    fleet.play("abort")
    fleet.slurm.kill()
    fleet.slurm.start()
    fleet.clock.advance(MINUTE)
    assert fleet.reason(A).startswith("gpufleet: ")
    assert (fleet.play().outcomes, fleet.in_service(A)) == (["waiting"], not reason)
    assert not reason or fleet.reason(A) == reason


def test_a_node_that_slurm_sets_down_under_the_reason_that_we_left_is_not_resumed(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.when("baseline", A, fleet.kill_runs)
    fleet.play()
    fleet.play("abort")
    fleet.clock.advance(MINUTE)
    fleet[A].crash()
    fleet.clock.advance(MINUTE)
    run = fleet.play(reset=True)
    assert (run.outcomes, fleet.state(A), "our old reason" in run.told[A].action) == (["skipped"], "DOWN", True)


def test_any_run_puts_back_the_reason_of_a_hold_that_a_killed_slurmctld_has_forgotten(new_fleet):
    fleet = new_fleet(2)
    fleet[A].set_fault("unhealthy")
    fleet.play(limit=[A])
    fleet.slurm.kill()
    fleet.slurm.start()
    fleet.clock.advance(MINUTE)
    assert "held" not in fleet.reason(A)
    fleet.play(limit=[B])
    assert fleet.reason(A).startswith("gpufleet: held: as before the update")
