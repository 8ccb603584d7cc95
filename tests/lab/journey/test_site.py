"""On a production site, each hindrance is refused with the node untouched, and following the advice succeeds."""

import re

from lab import power, site
from lab.cluster import NEW_DRIVER, wait_for

NODE = "somagpu095"
FOR_GOOD = "starttime=now duration=infinite"
# As in the runbook.
PARTITION_FOR_THE_JOB = "scontrol create partitionname=probe nodes=ALL reqresv=yes hidden=yes"


def advice(lab, cause, **settings):
    run = lab.play(**settings)
    journal = lab.journal(NODE)
    assert (run.rc != 0, journal["outcome"]) == (True, "refused")
    assert re.search(cause, journal["cause"]), journal["cause"]
    assert not lab.observe().taken
    return journal["action"]


def test_the_advice_for_one_hindrance_after_another_leads_to_success(cluster):
    lab, settings, options = cluster(site=True), {}, []

    power.start(lab, 3600)
    assert "SuspendExcNodes" in advice(lab, "power saving")
    power.start(lab, 3600, [f"SuspendExcNodes={NODE}"])

    lab.slurm(f"scontrol create reservation reservationname=io nodes={NODE} corecnt=1 users=jobuser {FOR_GOOD}")
    assert "add io to driver_update_ignore_reservations" in advice(lab, "standing reservation io")
    settings["driver_update_ignore_reservations"] = ["io"]

    lab.slurm("sacctmgr -i modify qos normal set MaxTRESPerUser=gres/gpu=1")
    said = advice(lab, "in gpu, scavenger, the QOS normal has .*gres/gpu=1", **settings)
    settings.update(re.findall(r"(driver_update_\w+)=(\w+)", said))

    lab.slurm("for each in gpu scavenger; do scontrol update partitionname=$each maxtime=2; done")
    options += re.findall(r"--time=\d+", advice(lab, "MaxTime is 2 min.*in maint, it is DOWN", **settings))

    for rule in ("typed", "noexclusive"):
        site.set_rule(lab, rule)
    said = advice(lab, "--exclusive is not allowed", driver_update_job_options=options, **settings)
    options += re.findall("--oversubscribe", said)

    planned = lab.play("--check", driver_update_job_options=options, **settings).output
    assert re.search(r"sbatch .*--qos=admin .*--gres=gpu:h100:2 .*--time=2", planned)
    assert (lab.play(driver_update_job_options=options, **settings).rc, lab.driver(NODE)) == (0, NEW_DRIVER)
    assert re.findall(r"ReservationName=(\w+)", lab.slurm("scontrol show reservation")) == ["io"]
    lab.observe()


def test_a_maintenance_window_with_the_partitions_down_and_the_node_asleep(cluster):
    lab = cluster(site=True, suite="trixie")
    settings = {"driver_update_reservation": "maint", "driver_update_slurm_timeout": "20s"}
    power.start(lab, 8)
    lab.slurm(f"scontrol create reservation reservationname=maint nodes=ALL users=root flags=maint {FOR_GOOD}")
    lab.slurm("for each in $(sinfo -ah -o %R); do scontrol update partitionname=$each state=down; done")
    wait_for(lambda: "POWERED_DOWN" in lab.slurm(f"scontrol show node {NODE}"), "the node to be switched off")

    assert "driver_update_power_up=true" in lab.play(**settings).output
    settings["driver_update_power_up"] = True
    assert "make one for the job" in advice(lab, "it is DOWN", **settings)
    lab.slurm(PARTITION_FOR_THE_JOB)

    # Nothing that we read shows this limit, so it takes the trial job to find it.
    lab.slurm("sacctmgr -i modify account ops set GrpTRESMins=gres/gpu=1")
    lab.play(**settings)
    assert (lab.outcome(NODE), lab.observe().nodes_that_ran(NEW_DRIVER)) == ("refused", set())
    assert "AssocGrpGRESMinutes" in lab.journal(NODE)["cause"]
    lab.slurm("sacctmgr -i modify account ops set GrpTRESMins=gres/gpu=-1")

    assert (lab.play(**settings).rc, lab.outcome(NODE)) == (0, "updated")
    assert lab.observe().power_cuts_while_taken() == []
    assert NODE not in lab.slurm("scontrol show config | grep SuspendExcNodes")
