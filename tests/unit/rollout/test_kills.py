"""Runs that die, and runs that meet."""

import itertools

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, NEW, OLD, THERE_AND_BACK, UPDATE, A, B


def fault(name, driver=""):
    return lambda fleet: fleet[A].set_fault(name, driver)


def adopted_without_a_baseline(fleet):
    fleet.drain(A, "Kill task failed")
    fleet[A].set_fault("check_crashes")


def work_done(fleet):
    """A reboot that no run saw the end of may be made again."""
    changes = [change for change in fleet.changes(A) if "eager" not in change]
    assert changes.count("reboot") <= sum(change.startswith("install") for change in changes) + 1
    return [change for change, _repeats in itertools.groupby(changes)]


# What is wrong at the start; the outcome; what has been done to the node by then; and its reason, if it stays closed.
STORIES = {
    "busy": (lambda fleet: fleet.submit(A, 30, 1), "updated", UPDATE, None),
    "draining": (lambda fleet: fleet.submit(A, 30, 0), "updated", UPDATE, None),
    "incident": (fault("ddp_lazy", "570"), "updated", UPDATE, None),
    "bad driver": (fault("nvlink_down", "580"), "rolled_back", THERE_AND_BACK, None),
    "sick": (fault("unhealthy"), "held", UPDATE, "gpufleet: held: as before the update"),
    "given back": (adopted_without_a_baseline, "refused", [], "Kill task failed"),
}
IF_ALREADY_OVER = {"updated": "current", "refused": "waiting"}


@pytest.mark.parametrize("story", STORIES)
def test_a_run_is_killed_between_any_two_writes_and_the_next_ends_the_same_way(new_fleet, story):
    arrange, outcome, changes, reason = STORIES[story]
    for write in itertools.count():
        fleet = new_fleet(release=["22.05", "24.11"][write % 2])
        arrange(fleet)
        fleet.when("baseline", A, lambda fleet=fleet: fleet.submit(A))  # it takes any opening
        if not fleet.play(kill_at_write=write).is_killed:
            break
        fleet.clock.advance(MINUTE)
        run = fleet.play()
        assert run.outcomes in ([outcome], [IF_ALREADY_OVER.get(outcome)]), write
        assert work_done(fleet) == changes, write
        assert fleet.reason(A).startswith(reason) if reason else fleet.in_service(A), write
        assert (fleet.reservations(), fleet[A].eager) == ([], story == "sick"), write
        assert bool(run.stopped) == (outcome in ("rolled_back", "refused")), write
    assert write > 15


@pytest.mark.parametrize("moment", ["baseline", "install", "reboot", "check", "stage", "submit", "collect"])
def test_a_run_is_killed_during_a_step_and_only_what_the_next_one_sees_releases_the_node(fleet, moment):
    fleet.when(moment, A, fleet.kill_runs)
    fleet.play()
    fleet.submit(A)
    began = fleet.clock.now
    assert (fleet.play().outcomes, work_done(fleet)) == (["updated"], UPDATE)
    assert began < fleet.times("check")[-1] < fleet.times("submit")[-1] < fleet.times("start", by="user")[0]


def test_an_old_baseline_of_an_unchanged_node_is_taken_again(fleet):
    fleet[A].set_fault("unhealthy")
    fleet.when("eager", A, fleet.kill_runs)
    fleet.play()
    fleet[A].set_fault("unhealthy", "580")
    assert (fleet.play().outcomes, len(fleet.times("baseline"))) == (["rolled_back"], 2)


def test_a_node_that_a_dead_run_left_unchanged_is_not_started_after_the_window(fleet):
    fleet.when("baseline", A, fleet.kill_runs)
    fleet.play()
    run = fleet.play(window_end=fleet.clock.now - HOUR)
    assert (run.outcomes, fleet[A].driver, fleet.in_service(A)) == (["waiting"], OLD, True)


def test_a_node_that_a_dead_run_has_changed_is_finished_after_the_window_and_before_a_new_target(fleet):
    fleet.when("install", A, fleet.kill_runs)
    fleet.play()
    run = fleet.play(version="590", window_end=fleet.clock.now - HOUR)
    assert (run.outcomes, fleet[A].driver, fleet.in_service(A)) == (["waiting"], NEW, True)
    assert fleet.play(version="590").outcomes == ["updated"]


def test_a_run_does_not_wait_behind_a_dead_runs_node_that_it_leaves_out(new_fleet):
    fleet = new_fleet(2)
    fleet.when("install", A, fleet.kill_runs)
    fleet.play(limit=[A])
    run = fleet.play(limit=[B])
    assert (run.outcomes, run.told[B].action) == (["waiting"], f"Run again with {A} included.")


def test_the_probe_job_of_a_dead_run_is_cancelled(fleet):
    fleet[A].set_fault("job_hangs")
    fleet.when("start", A, fleet.kill_runs)
    fleet.play()
    fleet[A].repair("job_hangs")
    assert (fleet.play().outcomes, len(fleet.times("cancel"))) == (["updated"], 1)


def test_the_next_run_goes_on_waiting_for_a_node_that_had_stopped_answering(fleet):
    fleet.when("check", A, lambda: (fleet[A].drop_connections(), fleet[A].set_fault("no_way_in")))
    fleet.when("check", A, fleet.kill_runs, delay=MINUTE)
    fleet.when("check", A, lambda: fleet[A].repair("no_way_in"), delay=3 * MINUTE)
    fleet.play()
    assert fleet.play().outcomes == ["updated"]


@pytest.mark.parametrize(("bad_driver", "outcomes"), [("590", {"updated", "current"}), ("580", {"rolled_back"})])
def test_the_next_run_tidies_up_once_for_a_run_that_died_after_the_resume(fleet, bad_driver, outcomes):
    fleet[A].set_fault("nvlink_down", bad_driver)
    fleet.when("clean", A, fleet.kill_runs)
    fleet.play()
    for _run in range(2):
        assert fleet.play().told[A].outcome in outcomes
    assert (len(fleet.times("clean")), len(fleet.times("baseline"))) == (2, 1)


def test_another_controller_waits_until_the_dead_runs_step_must_be_over(fleet):
    fleet.when("install", A, fleet.kill_runs)
    fleet.play(install_timeout="5m")
    assert "another run has it" in fleet.play(controller="other", wait=False).told[A].cause
    assert (fleet.play(controller="other").outcomes, fleet.changes(A)) == (["updated"], UPDATE)
    assert fleet.times("reboot")[0] - fleet.times("install")[0] > 5 * MINUTE


def test_a_run_that_has_outlived_its_claim_lets_go_of_the_node(fleet):
    quick = {"install_timeout": "1s"}
    fleet.when("install", A, lambda: fleet.start(controller="other", **quick))
    slow = fleet.start(**quick)
    fleet.when("install", A, lambda: slow.freeze(200))
    assert (fleet.finish(slow).outcomes, "taken it over" in slow.told[A].cause) == (["updating"], True)
    fleet.clock.advance(HOUR)
    assert (fleet.changes(A), fleet.in_service(A)) == (UPDATE, True)


@pytest.mark.parametrize("moment", ["prepare", "baseline", "reboot", "collect"])
def test_two_runs_at_once_share_the_nodes_and_the_budget(new_fleet, moment):
    fleet, others = new_fleet(2), []
    fleet.when(moment, A, lambda: others.append(fleet.start(controller="other")))
    for run in (fleet.play(), fleet.finish(*others)):
        assert set(run.outcomes) <= {"updated", "current"}
    assert (fleet.changes(A), fleet.changes(B), len(fleet.times("baseline"))) == (UPDATE, UPDATE, 2)


def test_a_node_that_another_run_has_finished_during_our_preflight_is_not_taken_again(fleet):
    slow = fleet.start()
    fleet.when("prepare", A, lambda: slow.freeze(10 * MINUTE))
    fleet.clock.advance(MINUTE)
    assert fleet.play(controller="other").outcomes == ["updated"]
    assert fleet.finish(slow).outcomes in (["updated"], ["current"])
    assert len(fleet.times("baseline")) == 1


def test_a_later_run_with_another_target_overrules_a_run_that_waits(fleet):
    fleet.submit(A, 3 * MINUTE)
    first = fleet.start()
    fleet.clock.advance(MINUTE)
    assert fleet.play(version="590").outcomes == ["updated"]
    assert ("an update to 590" in fleet.finish(first).told[A].cause, fleet.changes(A)) == (
        True,
        ["install 590", "reboot"],
    )


def test_a_crash_under_the_check_counts_although_the_run_was_killed(fleet):
    fleet.when("check", A, lambda: (fleet.kill_runs(), fleet[A].crash()), delay=5)
    fleet.play()
    fleet.clock.advance(5 * MINUTE)
    assert fleet.play().stopped
