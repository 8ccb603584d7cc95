"""Administrators, users and Slurm itself act on a node that we are updating."""

import pytest

from tests.unit.rollout.words import HOUR, NEW, OLD, UPDATE, A, B

KILL_FAILED = "Kill task failed"


@pytest.mark.parametrize("state", ["drain", "down"])
def test_a_node_that_somebody_has_closed_is_skipped(fleet, state):
    fleet.command(f"scontrol update nodename={A} state={state} reason=fan")
    run = fleet.play()
    assert (run.outcomes, "'fan'" in run.told[A].cause, fleet.reason(A)) == (["skipped"], True, "fan")
    assert (fleet.times("prepare"), fleet.reservations()) == ([], [])


@pytest.mark.parametrize("moment", ["prepare", "baseline"])
def test_a_drain_before_any_change_leaves_the_node_to_its_author(fleet, moment):
    fleet.when(moment, A, lambda: fleet.drain(A, "fan"))
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.reason(A)) == (["skipped"], None, "fan")
    assert (fleet.changes(A), fleet.reservations()) == ([], [])


@pytest.mark.parametrize("minutes", [10, 0], ids=["reserved", "draining"])
def test_a_drain_while_we_empty_the_node_leaves_it_to_its_author(fleet, minutes):
    fleet.submit(A, 300, minutes)
    fleet.clock.after(100, lambda: fleet.drain(A, "fan"))
    assert (fleet.play().outcomes, fleet.reason(A), fleet.reservations()) == (["skipped"], "fan", [])


@pytest.mark.parametrize("moment", ["install", "reboot", "check", "stage"])
def test_after_a_change_their_resume_does_not_let_jobs_onto_the_node(new_fleet, release, moment):
    fleet = new_fleet(release=release)
    fleet.when(moment, A, lambda: fleet.drain(A, "fan"))
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.reason(A)) == (["held"], None, "fan")
    assert (fleet.play().outcomes, fleet.reason(A)) == (["held"], "fan")
    fleet.resume(A)
    job = fleet.submit(A)
    fleet.clock.advance(HOUR)
    assert job.state == "PENDING"
    assert (fleet.play().outcomes, fleet.changes(A), fleet.in_service(A)) == (["updated"], UPDATE, True)


def test_our_reservation_is_put_back_when_we_leave_a_changed_node_to_them(fleet):
    fleet.when("install", A, lambda: (fleet.drain(A, "fan"), fleet.unreserve(A)))
    assert (fleet.play().outcomes, len(fleet.reservations(A))) == (["held"], 1)


def test_a_drain_during_a_rollback_does_not_hide_the_failure(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    fleet.when("install", A, lambda: fleet.drain(A, "fan"), nth=2)
    run = fleet.play()
    assert (run.outcomes, A in run.stopped) == (["held"], True)


def test_a_drain_on_a_node_that_does_not_come_back_does_not_hide_the_failure(fleet):
    fleet[A].set_fault("no_boot")
    fleet.when("reboot", A, lambda: fleet.drain(A, "does not boot"))
    run = fleet.play()
    assert (run.outcomes, A in run.stopped, fleet.reason(A)) == (["held"], True, "does not boot")


def test_a_drain_while_the_probes_job_waits_cancels_it_at_once(fleet):
    fleet.when("resume", A, lambda: fleet.drain(A, "fan"), delay=0)
    assert (fleet.play().outcomes, fleet.reason(A)) == (["held"], "fan")
    assert fleet.times("cancel")[0] - fleet.times("submit")[0] < 60


def test_a_prolog_that_fails_on_the_new_driver_stops_the_rollout(new_fleet, release):
    fleet = new_fleet(2, release=release)
    for node in (A, B):
        fleet[node].set_fault("prolog", "580")
    run = fleet.play(max_unavailable="100%")
    assert (run.outcomes, A in run.stopped, fleet.reason(A)) == (["held", "waiting"], True, "Prolog error")


@pytest.mark.parametrize("moment", ["baseline", "install", "check", "stage", "collect"])
@pytest.mark.parametrize("act", ["resume", "unreserve"])
def test_either_of_our_two_locks_keeps_jobs_off(fleet, moment, act):
    fleet.when(moment, A, lambda: (getattr(fleet, act)(A), fleet.submit(A)))
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)
    fleet.clock.advance(5)
    assert fleet.times("start", by="user")[0] > fleet.times("collect")[0]


@pytest.mark.parametrize("moment", ["baseline", "install"])
def test_a_job_that_somebody_lets_onto_a_taken_node_is_waited_for(fleet, moment):
    fleet.when(moment, A, lambda: (fleet.unreserve(A), fleet.resume(A), fleet.submit(A, 200)), delay=1)
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)
    assert fleet.times("reboot")[0] > fleet.times("start", by="user")[0] + 200


def test_a_job_that_gets_in_just_before_the_reboot_puts_it_off(fleet):
    fleet.when("log_in_to_reboot", A, lambda: (fleet.unreserve(A), fleet.resume(A), fleet.submit(A, 200)))
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], UPDATE)
    assert fleet.times("reboot")[0] > fleet.times("start", by="user")[0] + 200


def test_a_job_that_starts_just_before_our_drain_keeps_the_node_in_service(fleet):
    fleet.when("drain", A, lambda: fleet.submit(A, 200))
    run = fleet.start()
    fleet.clock.advance(100)
    assert (fleet.state(A), fleet.times("baseline")) == ("MIXED", [])
    assert fleet.finish(run).outcomes == ["updated"]


@pytest.mark.parametrize(("option", "outcome"), [("", "held"), ("--hold", "updated")])
def test_the_node_is_not_resumed_while_a_job_waits_in_another_reservation(fleet, option, outcome):
    def book():
        fleet.reserve("course", A, users="jobuser")
        fleet.submit(A, options=f"--reservation=course {option}")

    fleet.when("stage", A, book)
    assert (fleet.play().outcomes, fleet.changes(A), fleet.times("start", by="user")) == ([outcome], UPDATE, [])


@pytest.mark.parametrize("leftover", ["stray_process", "leftover_step"])
def test_kill_task_failed_is_adopted_and_the_reboot_ends_what_was_left(new_fleet, release, leftover):
    fleet = new_fleet(release=release)
    fleet[A].set_fault(leftover)
    fleet.drain(A, f"{KILL_FAILED} (JobId=7)")
    assert (fleet.play().outcomes, fleet.in_service(A), len(fleet.times("baseline"))) == (["updated"], True, 1)


def test_only_listed_reasons_are_adopted(new_fleet):
    fleet = new_fleet(2)
    fleet.drain(A, KILL_FAILED)
    fleet.drain(B, "NHC: driver too old")
    assert fleet.play(adoptable_reasons=["NHC:"]).outcomes == ["skipped", "updated"]


def test_an_adopted_node_that_is_given_back_gets_its_reason_back(fleet):
    fleet.drain(A, KILL_FAILED)
    fleet[A].set_fault("package_lock")
    assert (fleet.play().outcomes, fleet.reason(A), fleet.state(A)) == (["refused"], KILL_FAILED, "IDLE+DRAIN")


def test_an_adoptable_reason_that_appears_on_the_new_driver_is_not_cleared_in_that_run(fleet):
    fleet.when("check", A, lambda: fleet.drain(A, KILL_FAILED))
    assert (fleet.play().outcomes, fleet.reason(A)) == (["held"], KILL_FAILED)
    assert (fleet.play().outcomes, fleet.in_service(A)) == (["updated"], True)


def test_a_forgotten_step_daemon_keeps_an_ordinary_node_from_being_changed(fleet):
    fleet[A].set_fault("leftover_step")
    assert (fleet.play().outcomes, fleet.changes(A), fleet.in_service(A)) == (["refused"], [], True)


def test_a_gres_reason_on_a_node_that_we_have_not_changed_is_not_ours(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.when("baseline", A, lambda: (fleet[A].set_fault("few_gpus"), fleet[A].start_slurmd()))
    assert (fleet.play().outcomes, fleet.reason(A)[:5], fleet[A].installed) == (["skipped"], "gres/", OLD)


def test_a_held_node_that_is_resumed_by_hand_is_left_alone_until_a_reset(new_fleet, release):
    fleet = new_fleet(release=release)
    fleet[A].set_fault("unhealthy")
    fleet.play()
    fleet[A].repair("unhealthy")
    fleet.resume(A)
    fleet.clock.advance(5)
    drains = fleet.times("drain")
    for _run in range(2):
        run = fleet.play()
        assert (run.outcomes, "resumed by hand" in run.told[A].cause) == (["skipped"], True)
    assert fleet.times("drain") == drains
    assert (fleet.play(reset=True).outcomes, fleet[A].driver) == (["validated"], NEW)


def test_a_driver_on_which_the_epilog_fails_stops_at_the_canary(new_fleet, release):
    fleet = new_fleet(2, release=release)
    for node in (A, B):
        fleet[node].set_fault("epilog", "580")
    run = fleet.play(max_unavailable="100%")
    assert run.outcomes in (["held", "waiting"], ["rolled_back", "waiting"])
    assert "Epilog" in run.told[A].cause


def test_the_reboot_of_an_adopted_node_spares_a_new_job(fleet):
    fleet[A].set_fault("leftover_step")
    fleet.drain(A, "Kill task failed")
    jobs = []
    fleet.when("log_in_to_reboot", A, lambda: (fleet.unreserve(A), fleet.resume(A), jobs.append(fleet.submit(A))))
    assert (fleet.play().outcomes, jobs[0].state) == (["updated"], "COMPLETED")


@pytest.mark.parametrize("version", ["580", "590"])
def test_an_updated_node_with_an_adoptable_reason_is_checked_and_resumed(fleet, version):
    fleet.play()
    fleet.drain(A, "Kill task failed")
    fleet.clock.advance(HOUR)
    assert fleet.play(version=version).outcomes in (["validated"], ["updated"])
    assert fleet.in_service(A)


def test_an_administrators_drain_after_the_probes_job_does_not_count_against_the_driver(fleet):
    fleet.when("collect", A, lambda: fleet.drain(A, "fan"))
    run = fleet.play()
    assert (run.outcomes, run.stopped) == (["held"], None)


def test_a_held_node_whose_reason_slurm_has_replaced_returns_through_the_gate_by_its_advice(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet[A].set_fault("few_gpus")
    fleet.play()
    for change in (lambda: None, fleet[A].repair_all):
        change()
        fleet[A].start_slurmd()
        fleet.clock.advance(60)
    assert "add gres/ to driver_update_adoptable_reasons" in fleet.play(reset=True).told[A].action
    assert (fleet.play(reset=True, adoptable_reasons=["gres/"]).outcomes, fleet.in_service(A)) == (["updated"], True)


def test_an_unchanged_node_that_slurm_will_not_resume_is_left_to_the_administrator_and_stalls_no_other(new_fleet):
    fleet = new_fleet(2)
    fleet.when("baseline", A, lambda: (fleet.kill_runs(), fleet[A].set_fault("few_gpus"), fleet[A].start_slurmd()))
    fleet.play()
    run = fleet.play()
    assert (run.error, run.outcomes, fleet.reservations()) == (None, ["skipped", "updated"], [])
    assert fleet.reason(A).startswith("Invalid registration")


def test_a_node_that_was_resumed_and_then_went_down_under_our_old_reason_is_slurms(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False, use_reservations=False)
    fleet.resume(A)
    fleet.clock.advance(60)
    fleet[A].crash()
    fleet.clock.advance(60)
    assert (fleet.play().outcomes, fleet.state(A), fleet.changes(A)) == (["skipped"], "DOWN", [])
