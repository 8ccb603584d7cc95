"""One node, from being taken to its outcome."""

import pytest

from tests.unit.rollout.words import NEW, OLD, THERE_AND_BACK, UPDATE, A, B


@pytest.mark.parametrize("return_to_service", [0, 1, 2])
@pytest.mark.parametrize("slurmd_timeout", [20, 300], ids=["reboot outlasts SlurmdTimeout", "quick reboot"])
def test_a_healthy_node_is_updated_and_a_waiting_job_starts_only_then(
    new_fleet, release, return_to_service, slurmd_timeout
):
    fleet = new_fleet(release=release, return_to_service=return_to_service, slurmd_timeout=slurmd_timeout)
    fleet.when("baseline", A, lambda: fleet.submit(A))
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.changes(A), fleet[A].driver) == (["updated"], None, UPDATE, NEW)
    fleet.clock.advance(5)
    assert fleet.in_service(A)
    assert fleet.times("start", by="user")[0] > fleet.times("collect")[0]
    assert len(fleet.times("clean")) == 1


def test_a_node_with_the_incidents_fault_has_eager_until_it_has_passed(fleet):
    fleet[A].set_fault("ddp_lazy", "570")
    assert fleet.play().outcomes == ["updated"]
    assert fleet.changes(A) == ["eager on", *UPDATE, "eager off"]
    assert fleet.times("eager")[1] > fleet.times("collect")[0]


def test_eager_that_was_set_by_hand_is_removed_too(fleet):
    fleet[A].eager = True
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], [*UPDATE, "eager off"])


def test_eager_stays_on_a_node_that_is_rolled_back(fleet):
    fleet[A].eager = True
    fleet[A].set_fault("ddp_broken_in_jobs", "580")
    assert (fleet.play().outcomes, fleet[A].eager) == (["rolled_back"], True)


@pytest.mark.parametrize(
    ("loaded", "fault", "changes"),
    [(NEW, None, []), (OLD, None, ["reboot"]), (NEW, "wedged", ["eager on", "reboot", "eager off"])],
)
def test_a_node_that_was_updated_by_hand_is_validated_and_rebooted_only_if_need_be(fleet, loaded, fault, changes):
    fleet[A].installed, fleet[A].driver = NEW, loaded
    if fault:
        fleet[A].set_fault(fault)
    assert (fleet.play().outcomes, fleet.changes(A), fleet.in_service(A)) == (["validated"], changes, True)


@pytest.mark.parametrize(("fault", "outcome"), [("wedged", "validated"), ("nvlink_down", "held")])
def test_a_node_with_no_change_to_undo_gets_one_reboot_when_it_fails(fleet, fault, outcome):
    fleet[A].installed = fleet[A].driver = NEW
    fleet.when("check", A, lambda: fleet[A].set_fault(fault))
    assert (fleet.play().outcomes, fleet.changes(A)) == ([outcome], ["reboot"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nvlink_down", "NVLink is down"),
        ("check_crashes", "MODULE FAILURE"),
        ("ddp_broken_in_jobs", "DDP failed in the job"),
        ("job_is_silent", "wrote nothing"),
        ("few_gpus", "INVALID_REG"),
    ],
)
def test_a_bad_driver_is_rolled_back_with_its_true_cause(new_fleet, release, fault, cause):
    fleet = new_fleet(release=release)
    fleet[A].set_fault(fault, "580")
    run = fleet.play()
    assert (run.outcomes, fleet[A].driver, fleet.in_service(A)) == (["rolled_back"], OLD, True)
    assert [change for change in fleet.changes(A) if change != "restart_slurmd"] == THERE_AND_BACK
    assert cause in run.told[A].cause
    assert A in run.stopped


def test_after_a_failed_build_the_version_is_tried_again_only_on_a_reset(fleet):
    fleet[A].set_fault("build_fails", "580")
    assert fleet.play(max_failures=5).outcomes == ["rolled_back"]
    assert fleet.changes(A) == ["install 580", "install 570", "reboot"]
    fleet[A].repair("build_fails")
    for spelling in ("580", NEW):
        run = fleet.play(max_failures=5, version=spelling)
        assert (run.outcomes, "did not build" in run.told[A].cause) == (["rolled_back"], True)
    assert len(fleet.changes(A)) == 3
    assert (fleet.play(reset=True).outcomes, fleet[A].driver) == (["updated"], NEW)


def test_a_version_that_failed_by_its_full_name_is_not_tried_again_as_a_branch(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    fleet.play(version=NEW, max_failures=5)
    assert (fleet.play(max_failures=5).outcomes, fleet.changes(A)) == (["rolled_back"], THERE_AND_BACK)
    assert fleet.play(version="590", max_failures=5).outcomes == ["updated"]


def test_a_node_that_fails_on_the_way_back_too_is_held_with_both_causes(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    fleet.when("install", A, lambda: fleet[A].set_fault("unhealthy"), nth=2)
    run = fleet.play()
    assert (run.outcomes, fleet.changes(A), fleet.reservations()) == (["held"], THERE_AND_BACK, [])
    assert ("NVLink" in fleet.reason(A), "/scratch" in fleet.reason(A), A in run.stopped) == (True, True, True)
    fleet[A].repair("unhealthy")
    assert (fleet.play().outcomes, fleet.changes(A), fleet.in_service(A)) == (["rolled_back"], THERE_AND_BACK, True)


def test_an_old_fault_holds_the_node_and_does_not_count_against_the_driver(fleet):
    fleet[A].set_fault("unhealthy")
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet[A].driver) == (["held"], None, NEW)
    assert fleet.reason(A).startswith("gpufleet: held: as before the update, /scratch is not mounted")
    assert fleet.play().outcomes == ["held"]
    fleet[A].repair("unhealthy")
    assert (fleet.play().outcomes, fleet.in_service(A)) == (["updated"], True)
    assert fleet.changes(A) == ["eager on", *UPDATE, "eager off"]


def test_a_held_node_that_fails_in_a_new_way_is_rolled_back_and_counts(fleet):
    fleet[A].set_fault("unhealthy")
    fleet.play()
    fleet[A].repair("unhealthy")
    fleet[A].set_fault("ddp_broken_in_jobs", "580")
    fleet.when("install", A, fleet[A].drop_connections)  # on its way back it is waited for like any other
    run = fleet.play()
    assert (run.outcomes, A in run.stopped) == (["rolled_back"], True)


def test_a_held_node_that_does_not_survive_its_next_target_counts(fleet):
    fleet[A].set_fault("unhealthy")
    fleet.play()
    fleet[A].set_fault("no_boot", "590")
    assert A in fleet.play(version="590").stopped


@pytest.mark.parametrize("fault", ["stray_process", "check_crashes"])
def test_a_node_without_a_baseline_is_given_back_unchanged(fleet, fault):
    fleet[A].set_fault(fault)
    run = fleet.play()
    assert (run.outcomes, A in run.stopped, fleet.changes(A), fleet.in_service(A)) == (["refused"], True, [], True)


def test_a_node_that_cannot_be_reached_for_its_baseline_is_skipped_at_once(fleet):
    fleet.when("drain", A, lambda: fleet[A].set_fault("no_way_in"))
    began, run = fleet.clock.now, fleet.play()
    assert (run.outcomes, run.stopped, fleet.in_service(A)) == (["skipped"], None, True)
    assert fleet.clock.now - began < 120


def test_an_install_that_cannot_begin_gives_the_node_back_without_a_reboot(fleet):
    fleet[A].set_fault("package_lock")
    run = fleet.play()
    assert (run.outcomes, "lock" in run.told[A].cause, fleet.changes(A)) == (["refused"], True, [])
    assert fleet.in_service(A)
    fleet[A].repair("package_lock")
    assert fleet.play(reset=True).outcomes == ["updated"]


def test_a_repeated_install_that_cannot_begin_does_not_pass_for_an_untouched_node(fleet):
    fleet[A].set_fault("build_fails", "580")
    fleet.when("install", A, lambda: (fleet[A].drop_connections(), fleet[A].set_fault("package_lock")), delay=5)
    assert (fleet.play().outcomes, fleet.in_service(A)) == (["held"], False)


def test_a_node_that_never_comes_back_is_held_and_a_reset_gets_the_others_past_it(new_fleet, release):
    fleet = new_fleet(2, release=release)
    fleet[A].set_fault("no_boot")
    run = fleet.play(limit=[A], max_unavailable="100%")
    assert (run.outcomes, A in run.stopped, "did not come back" in fleet.reason(A)) == (["held"], True, True)
    began, run = fleet.clock.now, fleet.play(reset=True, max_unavailable="100%")
    assert (run.outcomes, run.stopped) == (["held", "updated"], None)
    assert fleet.clock.now - began < 600  # nobody waited for it again

    fleet[A].repair("no_boot")
    fleet.clock.advance(60)
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated", "current"], UPDATE)


def test_a_failure_still_counts_when_the_held_node_is_checked_again_without_a_reset(new_fleet):
    fleet = new_fleet(2)
    budgets = {"max_unavailable": "100%", "max_failures": 2}
    for node in (A, B):
        fleet[node].set_fault("no_boot")
    for _run in range(2):
        assert fleet.play(limit=[A], **budgets).stopped is None
    assert A in fleet.play(limit=[B], **budgets).stopped


def test_slurmd_is_restarted_once_if_it_does_not_register(new_fleet, release):
    fleet = new_fleet(release=release)
    fleet[A].set_fault("slurmd_not_started")
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], [*UPDATE, "restart_slurmd"])


@pytest.mark.parametrize("moment", ["stage", "submit"])
def test_slurmd_is_restarted_if_it_dies_before_the_probes_job(new_fleet, release, moment):
    fleet = new_fleet(release=release)
    fleet.when(moment, A, fleet[A].stop_slurmd)
    assert (fleet.play().outcomes, fleet.changes(A)) == (["updated"], [*UPDATE, "restart_slurmd"])


def test_a_node_whose_slurmd_dies_after_its_checks_is_held(new_fleet, release):
    fleet = new_fleet(release=release)
    fleet.when("collect", A, fleet[A].stop_slurmd)
    run = fleet.play()
    assert (run.outcomes, "NOT_RESPONDING" in run.told[A].cause, "DRAIN" in fleet.state(A)) == (["held"], True, True)


def test_a_probe_job_that_never_starts_is_cancelled_and_the_driver_is_not_rolled_back(fleet):
    fleet.when("submit", A, lambda: fleet.command("scontrol update partitionname=gpu state=down"))
    run = fleet.play(slurm_timeout="1m")
    assert (run.outcomes, "PartitionDown" in run.told[A].cause, fleet.changes(A)) == (["held"], True, UPDATE)
    assert (len(fleet.times("cancel")), fleet.reservations(), run.stopped) == (1, [], None)


def test_a_probe_job_that_hangs_is_a_failure(fleet):
    fleet[A].set_fault("job_hangs", "580")
    assert (fleet.play(timeout="1m").outcomes, fleet.in_service(A)) == (["rolled_back"], True)


def test_a_probe_job_that_is_stuck_in_its_epilog_does_not_keep_the_run(fleet):
    fleet[A].set_fault("epilog_hangs", "580")
    run = fleet.play(timeout="1m", slurm_timeout="1m")
    assert (run.outcomes, "COMPLETING" in run.told[A].cause, "DRAIN" in fleet.state(A)) == (["held"], True, True)


def test_without_reservations_the_node_stays_drained_and_no_job_is_submitted(fleet):
    assert fleet.play(use_reservations=False).outcomes == ["updated"]
    assert (fleet.times("reserve"), fleet.times("submit"), len(fleet.times("resume"))) == ([], [], 1)


def test_a_site_that_installs_by_itself_needs_a_way_back(fleet):
    run = fleet.play(install_tasks=True)
    assert (run.outcomes, "no rollback tasks" in run.told[A].cause, fleet.times("drain")) == (["refused"], True, [])
    fleet[A].set_fault("nvlink_down", "580")
    assert (fleet.play(install_tasks=True, allow_no_rollback=True).outcomes, fleet.changes(A)) == (["held"], UPDATE)


def test_a_site_that_installs_by_itself_is_rolled_back_its_own_way(fleet):
    fleet[A].set_fault("nvlink_down", "580")
    run = fleet.play(install_tasks=True, rollback_tasks=True)
    assert (run.outcomes, fleet.changes(A), fleet.times("prepare")) == (["rolled_back"], THERE_AND_BACK, [])


def test_a_reset_tries_the_target_again_on_a_node_with_the_incidents_fault(fleet):
    fleet[A].set_fault("ddp_lazy", "570")
    fleet[A].set_fault("build_fails", "580")
    fleet.play()
    fleet[A].repair("build_fails")
    assert (fleet.play(reset=True).outcomes, fleet[A].driver) == (["updated"], NEW)


def test_a_node_that_is_held_for_one_cause_after_another_keeps_knowing_our_drain(fleet):
    for fault in ("unhealthy", "nvlink_down", "ddp_lazy", "no_torch", "stray_process", "check_crashes"):
        fleet[A].repair_all()
        fleet[A].set_fault(fault)
        run = fleet.play(reset=True, install_tasks=True, allow_no_rollback=True)
        assert (run.outcomes, fleet.reason(A)[:15]) == (["held"], "gpufleet: held:"), fault
