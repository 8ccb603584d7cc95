"""What the product relies on in Slurm. tests/lab/slurm runs these same tests on the real 22.05, 24.11 and 26.05."""

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import SlurmError
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.sbatch import JobRequest

from lab.inprocess.fleet import Fleet
from tests.unit.slurm.sites import InProcessSite, needs

HOUR, YEAR = 3600, 365 * 86400
TOO_FEW = "gres/gpu count reported lower than configured (1 < 2)"


@pytest.fixture(params=["22.05", "24.11"])
def site(request):
    with Fleet(release=request.param, **getattr(request.function, "slurm_conf", {})) as fleet:
        yield InProcessSite(request.param, fleet)


def by_release(site, old, new):
    return old if site.release == "22.05" else new


def unless_kept(site, reason, kept):
    """Only 24.11 keeps the reason of a node that has returned to service."""
    return kept if site.release == "24.11" else reason


def refusal(action, *arguments):
    with pytest.raises(SlurmError) as error:
        action(*arguments)
    return str(error.value)


def probe(site, **options):
    return JobRequest(**{"node": site.node, "gres": [("", 2)], "minutes": 7, "user": "probeuser", **options})


def test_an_idle_node_and_an_unknown_one(site):
    node = site.slurm.nodes()[site.node]
    assert (node.states, node.reason, node.gpus, node.gpus_in_use, node.partitions) == ({"IDLE"}, "", 2, 0, ("gpu",))
    assert (node.hostname, node.address, node.boot_time <= site.now()) == (site.node, site.node, True)
    assert site.slurm.config()["HealthCheckProgram"] == "/usr/local/sbin/site-health-check"
    assert site.slurm.config()["SLURM_VERSION"].startswith(site.release)
    partition = site.slurm.partitions()["gpu"]
    assert (partition.state, partition.max_minutes, node.gres, node.cpus) == ("UP", None, (("", 2),), 2)
    assert "Invalid node state" in refusal(site.slurm.resume, site.node, "left")
    assert "Node nope not found" in refusal(site.slurm.node, "nope")
    assert "Invalid node name" in refusal(site.slurm.drain, "nope", "ours")
    assert "Invalid node name" in refusal(site.slurm.jobs, "nope")
    site.slurm.cancel("99999")


def test_a_drain_overwrites_any_reason_and_on_24_11_a_resume_leaves_one_until_a_job_starts(site):
    site.command(f"scontrol update nodename={site.node} state=down 'reason=fan\nState=IDLE'")
    site.shows("DOWN", "fan State=IDLE")
    site.slurm.drain(site.node, "ours")
    site.shows("DOWN+DRAIN", "ours")
    site.slurm.resume(site.node, "left")
    site.shows("IDLE", unless_kept(site, "", "left"))
    site.occupy()
    site.shows("MIXED")


def test_a_drained_node_finishes_its_job_and_starts_no_other(site):
    job = site.occupy("--time=60")
    [listed] = site.slurm.jobs(site.node)
    assert (listed.id, listed.state, listed.nodes) == (job, "RUNNING", (site.node,))
    assert (HOUR - 600 < listed.end - site.now() <= HOUR, site.slurm.node(site.node).gpus_in_use) == (True, 1)
    site.slurm.drain(site.node, "ours")
    waiting = site.submit(seconds=0)
    assert site.stays_pending(waiting)
    assert (site.look(), site.slurm.jobs(site.node)) == (("DRAIN+MIXED", "ours"), [listed])
    site.slurm.resume(site.node, "left")
    site.job_becomes(waiting, "COMPLETED")


def test_a_suspended_job_holds_a_node_that_looks_idle(site):
    job = site.occupy()
    end = site.slurm.jobs(site.node)[0].end
    assert end is None or end > site.now() + YEAR - HOUR  # backfill gives a job without a limit one of a year
    site.command(f"scontrol suspend {job}")
    site.shows("IDLE")
    assert [(each.state, each.end) for each in site.slurm.jobs(site.node)] == [("SUSPENDED", None)]
    assert site.slurm.node(site.node).gpus_in_use == 1
    site.command(f"scontrol resume {job}")
    site.shows("MIXED")


def test_a_job_in_its_epilog_holds_the_node_but_not_its_reservation(site):
    site.slurm.reserve(site.node, site.node, None, None, "jobuser")
    job = site.occupy(f"--reservation={site.node}", "--time=60")
    site.set_fault("epilog_hangs")
    site.slurm.cancel(job)
    site.shows("IDLE+COMPLETING")
    assert [each.state for each in site.slurm.jobs(site.node)] == ["COMPLETING"]
    site.slurm.unreserve(site.node)
    waiting = site.submit(seconds=0)
    assert site.stays_pending(waiting)
    site.repair("epilog_hangs")
    site.job_becomes(waiting, "COMPLETED")
    assert site.job_state(job) == "CANCELLED"


def test_a_reservation_lets_in_only_jobs_that_end_in_time_and_moves_until_it_starts(site):
    start = site.now() + 2 * HOUR
    site.slurm.reserve(site.node, site.node, start, start + HOUR)
    assert "Duplicate reservation name" in refusal(site.slurm.reserve, site.node, site.node, None, None)
    long, endless, short = (site.submit(f"--time={minutes}", seconds=0) for minutes in (180, 0, 30))
    site.job_becomes(short, "COMPLETED")
    site.slurm.move_reservation(site.node, start - HOUR, start)
    found = site.reservation(site.node)
    assert (found.nodes, found.start, found.end) == ({site.node}, start - HOUR, start)
    site.slurm.move_reservation(site.node, site.now() - 1, start)
    assert "already started" in refusal(site.slurm.move_reservation, site.node, start, start + HOUR)
    assert (site.job_state(long), site.job_state(endless)) == ("PENDING", "PENDING")
    site.slurm.unreserve(site.node)
    site.job_becomes(long, "COMPLETED")


def test_a_reservation_ends_by_itself(site):
    assert "Invalid time" in refusal(site.slurm.reserve, site.node, site.node, site.now() - 1200, site.now() + HOUR)
    unknown_user = "Unspecified error" if site.release == "26.05" else "Invalid user id"
    assert unknown_user in refusal(site.slurm.reserve, site.node, site.node, None, None, "nobody-at-all")
    assert "is invalid" in refusal(site.slurm.move_reservation, site.node, site.now() + 60, site.now() + HOUR)
    site.command(
        f"scontrol create reservation reservationname={site.node} nodes={site.node} users=root"
        " flags=maint,ignore_jobs starttime=now endtime=now+5"
    )
    end = site.reservation(site.node).end
    site.job_becomes(site.submit("--time=1", seconds=0), "COMPLETED")
    assert site.now() >= end
    site.until(lambda: site.reservation(site.node), None)


def test_the_probes_job_runs_inside_our_reservation_while_a_users_waits(site):
    site.slurm.drain(site.node, "ours")
    site.slurm.reserve(site.node, site.node, None, None, "probeuser")
    found = site.reservation(site.node)
    assert found.end - found.start == YEAR
    users = site.submit("--time=1", seconds=0)
    site.slurm.submit(probe(site, reservation=site.node), "#!/bin/sh\nsleep 3600\n")
    [(job, state)] = site.slurm.probe_jobs(site.node, "probeuser").items()
    assert (state.split()[0], site.slurm.probe_jobs(site.node, None)) == ("PENDING", {})
    assert [site.slurm.pending_jobs_in(site.node, user) for user in ("root", "probeuser")] == [[job], []]
    assert (site.slurm.has_probe_jobs("probeuser"), sorted(found.users)) == (True, ["probeuser", "root"])
    assert "is in use" in refusal(site.slurm.unreserve, site.node)
    site.slurm.resume(site.node, "left")
    site.shows("ALLOCATED")
    site.until(lambda: site.is_launched(job), True)
    assert site.slurm.probe_jobs(site.node, "probeuser") == {job: "RUNNING None"}
    assert "is in use" in refusal(site.slurm.unreserve, site.node)
    site.slurm.cancel(job)
    site.until(lambda: site.slurm.probe_jobs(site.node, "probeuser"), {})
    assert site.stays_pending(users)
    site.slurm.unreserve(site.node)
    site.job_becomes(users, "COMPLETED")


def test_a_job_of_an_overlapping_maintenance_reservation_gets_past_ours(site):
    theirs = f"{site.node}-theirs"
    site.slurm.reserve(theirs, site.node, None, None, "jobuser")
    site.slurm.reserve(site.node, site.node, None, None)
    held = site.submit(f"--reservation={theirs}", "--time=1", "--hold")
    site.job_becomes(site.submit(f"--reservation={theirs}", "--time=1", seconds=0), "COMPLETED")
    assert (site.job_state(held), site.slurm.pending_jobs_in(theirs, None)) == ("PENDING", [])


def test_what_sbatch_refuses_and_that_a_drained_node_looks_like_a_wrong_request(site):
    test_job, unavailable = site.slurm.test_job, "Requested node configuration is not available"
    assert "Invalid partition name" in refusal(test_job, probe(site, partition="nope"))
    assert "reservation is invalid" in refusal(test_job, probe(site, reservation="nope"))
    assert unavailable in refusal(test_job, probe(site, gres=[("", 9)]))
    site.slurm.reserve(site.node, site.node, None, None)
    test_job(probe(site))
    assert "Access denied" in refusal(test_job, probe(site, reservation=site.node))
    assert "Access denied" in refusal(site.slurm.submit, probe(site, reservation=site.node), "#!/bin/sh\n")
    site.slurm.drain(site.node, "ours")
    assert unavailable in refusal(test_job, probe(site))
    assert site.slurm.probe_jobs(site.node, "probeuser") == {}


def test_a_failed_prolog_drains_the_node(site):
    site.set_fault("prolog")
    job = site.submit()
    site.shows("IDLE+DRAIN", "Prolog error")
    site.until(lambda: site.job_state(job) in ("CANCELLED", "FAILED"), True)


def test_a_failed_epilog_drains_the_node(site):
    site.set_fault("epilog")
    site.job_becomes(site.submit(seconds=0), "COMPLETED")
    site.shows("IDLE+DRAIN", "Epilog error")


def test_a_failed_epilog_leaves_no_trace_on_a_drained_node(site):
    job = site.occupy()
    site.slurm.drain(site.node, "ours")
    site.set_fault("epilog")
    site.slurm.cancel(job)
    site.job_becomes(job, "CANCELLED")
    site.shows("IDLE+DRAIN", "ours")


def test_on_24_11_a_failed_epilog_shows_under_the_reason_that_a_resume_left(site):
    job = site.occupy()
    site.slurm.drain(site.node, "ours")
    site.slurm.resume(site.node, "left")
    site.set_fault("epilog")
    site.slurm.cancel(job)
    site.shows("IDLE+DRAIN", unless_kept(site, "Epilog error", "left"))


def test_a_drain_outlasts_a_reboot_which_shows_in_the_boot_time(site):
    site.slurm.drain(site.node, "ours")
    before = site.slurm.node(site.node).boot_time
    site.reboot()
    site.until(lambda: site.slurm.node(site.node).boot_time > before + 1, True)
    site.shows(by_release(site, "DOWN+DRAIN", "IDLE+DRAIN"), "ours")


def test_a_reboot_in_service_ends_the_job_and_downs_the_node(site):
    job = site.occupy()
    site.reboot()
    site.shows("DOWN", "Node unexpectedly rebooted")
    site.job_becomes(job, "NODE_FAIL")


def test_a_reboot_under_a_job_downs_a_drained_node(site):
    job = site.occupy()
    site.slurm.drain(site.node, "ours")
    site.reboot()
    site.shows("DOWN+DRAIN", "ours")
    site.job_becomes(job, "NODE_FAIL")


def test_a_reboot_after_a_resume_downs_the_node(site):
    site.slurm.drain(site.node, "ours")
    site.slurm.resume(site.node, "left")
    site.shows("IDLE", unless_kept(site, "", "left"))
    site.until(lambda: site.slurm.node(site.node).boot_time is None, False)
    site.reboot()
    site.shows("DOWN", unless_kept(site, "Node unexpectedly rebooted", "left"))


def test_a_resume_without_slurmd_succeeds_and_hides_the_reboot_before_it(site):
    site.slurm.drain(site.node, "ours")
    before = site.slurm.node(site.node).boot_time
    site.power_off()
    site.power_on()
    site.slurm.resume(site.node, "left")
    job = site.submit(seconds=0)
    assert site.stays_pending(job)
    assert (site.look()[0], site.slurm.node(site.node).boot_time) == ("IDLE+NOT_RESPONDING", None)
    site.start_slurmd()
    site.job_becomes(job, "COMPLETED")
    site.until(lambda: (site.slurm.node(site.node).boot_time or 0) > before + 1, True)
    site.shows("IDLE")


def test_too_few_gpus_make_a_drained_node_invalid_and_on_24_11_replace_its_reason(site):
    site.slurm.drain(site.node, "ours")
    site.set_fault("few_gpus")
    site.reboot()
    site.shows("IDLE+DRAIN+INVALID_REG", by_release(site, "ours", TOO_FEW))
    assert "Invalid node state" in refusal(site.slurm.resume, site.node, "left")
    assert site.look()[1] in ("left", TOO_FEW)  # even a resume that is refused takes the reason
    site.slurm.drain(site.node, "again")
    site.repair("few_gpus")
    site.reboot()
    site.until(lambda: "INVALID_REG" in site.look()[0], False)
    site.slurm.resume(site.node, "left")
    site.until(lambda: site.look()[0], "IDLE")


def test_too_few_gpus_drain_a_node_in_service(site):
    site.set_fault("few_gpus")
    site.reboot()
    site.shows("IDLE+DRAIN+INVALID_REG", TOO_FEW)


@needs(return_to_service=2)
def test_return_to_service_2_reopens_a_down_node_at_its_reboot(site):
    site.command(f"scontrol update nodename={site.node} state=down reason=fan")
    site.reboot()
    site.shows("IDLE", unless_kept(site, "", "fan"))


@needs(return_to_service=2)
def test_return_to_service_2_keeps_a_drain(site):
    site.command(f"scontrol update nodename={site.node} state=down reason=fan")
    site.slurm.drain(site.node, "ours")
    site.reboot()
    site.shows("IDLE+DRAIN", "ours")


@needs(slurmd_timeout=12)
def test_a_silent_node_is_down_until_it_answers(site):
    site.stop_slurmd()
    site.shows("DOWN+NOT_RESPONDING", "Not responding")
    site.start_slurmd()
    site.shows("IDLE", unless_kept(site, "", "Not responding"))


@needs(slurmd_timeout=12)
def test_a_silent_drained_node_stays_down_and_24_11_adds_to_its_reason(site):
    site.slurm.drain(site.node, "ours")
    site.stop_slurmd()
    reason = by_release(site, "ours", "ours : Not responding")
    site.shows("DOWN+DRAIN+NOT_RESPONDING", reason)
    site.start_slurmd()
    site.shows("DOWN+DRAIN", reason)


@needs(alone=True)
def test_a_partition_that_is_down_accepts_a_job_and_does_not_start_it(site):
    site.command("scontrol update partitionname=gpu state=down")
    site.slurm.test_job(probe(site))
    site.slurm.submit(probe(site), "#!/bin/sh\nsleep 0\n")
    site.until(lambda: list(site.slurm.probe_jobs(site.node, "probeuser").values()), ["PENDING PartitionDown"])
    site.command("scontrol update partitionname=gpu state=up")
    site.until(lambda: site.slurm.probe_jobs(site.node, "probeuser"), {})


@needs(alone=True)
def test_a_reconfigure_forgets_features_and_pulls_one_of_our_triggers(site):
    def features():
        node = site.slurm.node(site.node)
        return node.features, node.active_features

    events, program = ("reconfig", "primary_slurmctld_resumed_operation"), site.program_that_gives("restored")
    user = site.slurm.config()["SlurmUser"]
    assert (user, "NodeFeaturesPlugins" in site.slurm.config()) == ("root(0)", False)
    for lists in ((("ib", "nvidia5.1"), ("nvidia5.1",)), ((), ()), (("ib",), ("ib",))):
        site.slurm.set_features([site.node], *lists)
        assert features() == lists
    assert "file not found" in refusal(site.slurm.set_trigger, "reconfig", program.with_name("missing"), "root")
    for event in events:
        site.slurm.set_trigger(event, program, "root")
    site.command("scontrol reconfigure")
    assert "ib" not in features()[0]
    site.until(features, (("restored",), ("restored",)))
    triggers = site.slurm.triggers(program)
    assert set(triggers) == set(events)
    for number in triggers.values():
        site.slurm.clear_trigger(number, "root")
    assert site.slurm.triggers(program) == {}


@needs(alone=True)
def test_slurmctld_keeps_its_state_through_a_restart_and_loses_its_last_seconds_to_a_kill(site):
    site.slurm.drain(site.node, "saved")
    site.slurm.reserve(site.node, site.node, None, None)
    site.stop_slurmctld()
    assert "Unable to contact slurm controller" in refusal(site.slurm.node, site.node)
    site.start_slurmctld()
    site.shows("IDLE+DRAIN", "saved")
    assert site.reservation(site.node)

    # It saves every five seconds, and now and then a save falls just before the kill.
    for _attempt in range(5):
        site.kill_slurmctld_after(
            f"scontrol delete reservationname={site.node}", f"scontrol update nodename={site.node} state=resume"
        )
        site.start_slurmctld()
        site.until(lambda: "UNKNOWN" in site.look()[0], False)
        if site.reservation(site.node) and "DRAIN" in site.look()[0]:
            break
        site.slurm.drain(site.node, "saved")
        site.slurm.unreserve(site.node)
        site.slurm.reserve(site.node, site.node, None, None)
        site.stop_slurmctld()
        site.start_slurmctld()
    else:
        pytest.fail("nothing was lost")
    site.shows("IDLE+DRAIN", "saved")
