"""Partitions, limits and reservations that keep the probe's job, or us, off a node."""

from dataclasses import replace

import pytest

from tests.unit.rollout.words import HOUR, MINUTE, UPDATE, A, B, C

YEAR_IN_MINUTES = 365 * 24 * 60


@pytest.fixture
def site(new_fleet):
    """It has a submission plugin, and so rules that cannot be read."""
    fleet = new_fleet(3)
    fleet.slurm.config = {"JobSubmitPlugins": "lua"}
    return fleet


def limit_jobs(fleet):
    fleet.slurm.scheduler.site_limit = lambda job: "AssocGrpGRESMinutes" if job.by == "product" else None


def test_the_job_avoids_a_partition_that_is_down_even_if_it_went_down_after_preflight(fleet):
    fleet.slurm.nodes[A].partitions = ("maint", "gpu", "spare")
    fleet.slurm.down_partitions.add("maint")
    fleet.when("install", A, lambda: fleet.slurm.down_partitions.add("gpu"))
    assert (fleet.play().outcomes, fleet.slurm.scheduler.jobs["1"].partition) == (["updated"], "spare")


def test_with_every_partition_down_the_node_is_refused_untouched_with_each_reason(fleet):
    fleet.slurm.nodes[A].partitions = ("maint", "gpu")
    fleet.slurm.down_partitions |= {"maint", "gpu"}
    run = fleet.play()
    assert (run.outcomes, "in maint, gpu, it is DOWN" in run.told[A].cause) == (["refused"], True)
    assert fleet.times("drain") == fleet.times("reserve") == []


def test_a_partition_that_goes_down_while_the_node_empties_costs_it_nothing(fleet):
    fleet.submit(A, HOUR, 70)
    fleet.clock.after(MINUTE * 30, lambda: fleet.slurm.down_partitions.add("gpu"))
    run = fleet.play()
    assert (run.outcomes, run.stopped, fleet.changes(A), fleet.in_service(A)) == (["refused"], None, [], True)


def test_one_trial_job_serves_all_nodes_alike(site):
    assert site.play().outcomes == ["updated"] * 3
    assert [len(site.times("submit", node)) for node in (A, B, C)] == [2, 1, 1]
    assert site.times("submit", A)[0] < site.times("baseline", A)[0]


def test_a_trial_job_that_pends_refuses_the_nodes_untouched_and_says_why(site):
    limit_jobs(site)
    site.submit(C, 10 * HOUR, 700)
    run = site.play()
    assert (run.outcomes, run.stopped, len(site.times("submit"))) == (["refused"] * 3, None, 1)
    for node in (A, B, C):
        assert ("AssocGrpGRESMinutes" in run.told[node].cause, site.changes(node)) == (True, [])
        assert site.in_service(node)
    site.slurm.scheduler.site_limit = lambda _job: None
    assert site.play().outcomes == ["updated"] * 3


def test_a_limit_that_comes_in_mid_rollout_holds_one_node_and_is_no_failure(site):
    site.when("install", B, lambda: limit_jobs(site))
    run = site.play(max_unavailable=2, forks=1, limit=[A, B])
    assert (run.outcomes, run.stopped, site.changes(B)) == (["updated", "held"], None, UPDATE)
    assert (site.play(max_unavailable=2, limit=[C]).outcomes, site.changes(C)) == (["refused"], [])
    site.slurm.scheduler.site_limit = lambda _job: None
    assert site.play(max_unavailable=2).outcomes == ["current", "updated", "updated"]


@pytest.mark.parametrize("then", ["abort", "update"])
def test_a_run_that_is_killed_at_any_write_of_its_trial_leaves_nothing_behind(new_fleet, then):
    for write in range(36):
        fleet = new_fleet()
        fleet.slurm.config = {"JobSubmitPlugins": "lua"}
        limit_jobs(fleet)
        fleet.play(kill_at_write=write)
        run = fleet.play(then)
        assert (run.error, fleet.in_service(A), fleet.changes(A)) == (None, True, []), write


def test_an_adopted_node_is_not_opened_for_a_trial(site):
    site.drain(A, "Kill task failed")
    assert site.play(limit=[A]).outcomes == ["updated"]
    assert site.times("resume", A)[0] > site.times("reboot", A)[0]


def reserve(fleet, name, flags, start, minutes):
    fleet.reserve(name, A, start, minutes, users="jobuser")
    fleet.slurm.reservations[name] = replace(fleet.slurm.reservations[name], flags=flags)


@pytest.mark.parametrize(("flags", "minutes"), [((), YEAR_IN_MINUTES), (("DAILY",), 24 * 60 - 10)])
def test_a_standing_reservation_is_named_and_can_be_worked_beside(fleet, flags, minutes):
    reserve(fleet, "debug", flags, 0, minutes)
    run = fleet.play()
    assert (run.outcomes, "add debug to driver_update_ignore_reservations" in run.told[A].action) == (["refused"], True)
    assert fleet.times("drain") == fleet.times("reserve") == []
    fleet.submit(A, HOUR, 70, "--reservation=debug")
    assert (fleet.play(ignore_reservations=["debug"]).outcomes, fleet.reservations()) == (["updated"], ["debug"])
    assert fleet.play().outcomes == ["current"]


def test_a_floating_reservation_never_begins_and_so_is_not_in_the_way(fleet):
    reserve(fleet, "ahead", ("TIME_FLOAT",), 50 * MINUTE, YEAR_IN_MINUTES)
    assert fleet.play().outcomes == ["updated"]


@pytest.mark.parametrize("settings", [{"reservation": "maint"}, {"ignore_reservations": ["maint"]}])
def test_check_probes_a_node_inside_the_sites_own_reservation_unless_a_job_waits_there(fleet, settings):
    fleet.reserve("maint", A, users="jobuser")
    assert fleet.play("check", **settings).outcomes == ["passed"]
    fleet.slurm.down_partitions.add("gpu")
    fleet.submit(A, options="--reservation=maint")
    assert fleet.play("check", **settings).outcomes == ["read only"]


def test_a_script_that_slurm_runs_for_every_reservation_must_know_of_ours(fleet, tmp_path):
    script = tmp_path / "prolog"
    script.write_text("scancel --state=running\n")
    fleet.slurm.config = {"ResvProlog": str(script)}
    assert (fleet.play().outcomes, fleet.play("check").outcomes) == (["refused"], ["read only"])
    assert fleet.times("reserve") == []
    script.write_text('case "$1" in gpufleet*) exit ;; esac\n')
    assert fleet.play().outcomes == ["updated"]


def test_without_a_reservation_of_ours_any_job_that_waits_in_the_sites_keeps_the_node_closed(fleet):
    fleet.reserve("maint", A, users="root,probeuser,jobuser")
    fleet.slurm.reservations["maint"] = replace(fleet.slurm.reservations["maint"], flags=())
    fleet.when("install", A, lambda: fleet.submit(A, options="--reservation=maint"))
    run = fleet.play(reservation="maint", use_reservations=False)
    assert (run.outcomes, "job 1 waits" in run.told[A].cause, fleet.times("start", by="user")) == (["held"], True, [])


def test_our_other_probe_jobs_in_the_sites_reservation_are_no_rivals(new_fleet):
    fleet = new_fleet(4)
    fleet.reserve("maint", ",".join(fleet.machines))
    assert fleet.play(reservation="maint", use_reservations=False, max_unavailable="100%").outcomes == ["updated"] * 4


def test_a_rival_of_one_nodes_trial_job_refuses_that_node_alone(site):
    site.reserve("theirs", A, users="jobuser")
    site.slurm.scheduler.site_limit = lambda job: "Licenses" if job.by == "user" else None
    site.submit(A, options="--reservation=theirs")
    assert site.play(ignore_reservations=["theirs"]).outcomes == ["refused", "updated", "updated"]


def test_a_node_that_dies_under_its_trial_job_keeps_nothing_of_ours(site):
    site.when("submit", A, lambda: (site[A].set_fault("no_boot"), site[A].crash()))
    assert site.play(limit=[A]).outcomes == ["refused"]
    assert (site.reservations(), site.slurm.scheduler.unfinished) == ([], [])


def test_the_jobs_user_may_change_while_the_node_empties(fleet):
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False, user="root")
    assert fleet.play().outcomes == ["updated"]
