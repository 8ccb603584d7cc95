import pytest

from lab.cluster import CPU_NODE, wait_for
from lab.host import device_cgroup_root

NODES = ["somagpu095", "somagpu096"]


def test_every_gpu_node_was_updated_and_none_is_held(run, journal, observer, slurm):
    assert run("update")["rc"] == 0
    assert [journal(node)["outcome"] for node in NODES] == ["updated"] * 2
    assert observer.nodes_that_ran("580") == set(NODES)
    assert "gpufleet" not in slurm("scontrol show reservation; sinfo -R")


def test_the_probes_jobs_kept_the_sites_rules(slurm):
    jobs = slurm("sacct -X -n -P -u probeuser -o NodeList,Account,State,AllocTRES").splitlines()
    assert {job.rpartition("|")[0] for job in jobs} == {f"{node}|ops|COMPLETED" for node in NODES}
    assert all("gres/gpu:h100=2" in job for job in jobs)


def test_the_observer_has_no_objection(observer):
    assert len(observer.user_jobs) > 10
    assert {period.node for period in observer.taken} == set(NODES)
    assert observer.harmed_jobs() == observer.jobs_on_unaccepted_nodes() == observer.lost_drains() == []
    assert observer.most_out_at_once() == 1


def test_the_cpu_node_was_left_alone(observer):
    assert CPU_NODE not in {change.node for change in observer.changes}


@pytest.mark.skipif(not device_cgroup_root(), reason="jobs are confined only with version 1's devices hierarchy")
def test_a_job_can_open_only_its_own_gpu(lab):
    script = "echo $SLURM_JOB_GPUS; for gpu in 0 1; do (: </dev/nvidia$gpu) 2>/dev/null && echo $gpu; done; true"
    job = lab.submit(script, *lab.job_options(gpus=1), "--time=1", "--account=physics", "--partition=physics")
    wait_for(lambda: lab.job_state(job) == "COMPLETED", "the job")
    given, *opened = (lab.shared / f"{job}.out").read_text().split()
    assert opened == [given]
