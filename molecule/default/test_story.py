import pytest

from lab.demo import NODE, run_a_job

NOT_SELECTED, DRAINED = "somagpu096", "somagpu097"


def test_the_running_job_finished_on_the_old_driver(lab, observer):
    assert observer.user_jobs[0].state == "COMPLETED"
    assert "driver 570.124.04" in (lab.shared / f"{observer.user_jobs[0].id}.out").read_text()
    assert observer.harmed_jobs() == []


def test_the_incident_was_reproduced_and_mitigated(journal):
    results = journal(NODE)["results"]
    messages = [finding["message"] for finding in results["check_before"]["findings"]]
    assert any("Rank 0 has 34 params, while rank 1 has inconsistent 0 params" in message for message in messages)
    assert results["mitigate"]["passed"]


def test_it_passed_without_eager_after_one_reboot(journal, observer):
    assert journal(NODE)["results"]["check_after"]["loading_mode"] == "LAZY"
    assert journal(NODE)["outcome"] == "updated"
    assert [(node, version) for node, _moment, version in observer.reboots] == [(NODE, "580.105.08")]


def test_the_probe_ran_as_one_slurm_job(observer):
    assert [(job.node, job.state) for job in observer.jobs.values() if job.is_probe] == [(NODE, "COMPLETED")]


def test_it_takes_jobs_again_without_the_mitigation(lab, slurm, on):
    assert run_a_job(lab) == "COMPLETED: driver 580.105.08, CUDA_MODULE_LOADING=unset"
    assert "gpufleet" not in slurm("scontrol show reservation; sinfo -R")
    assert on(NODE).file("/etc/slurm/slurm.conf").content == on("ctl").file("/etc/slurm/slurm.conf").content


@pytest.mark.parametrize("node", [NOT_SELECTED, DRAINED])
def test_the_other_nodes_were_not_touched(on, node):
    assert on(node).file("/sys/module/nvidia/version").content_string.strip() == "570.124.04"
    assert not on(node).file("/var/lib/gpufleet").exists


def test_the_administrators_drain_is_as_it_was(slurm, journal):
    assert slurm(f"sinfo -h -n {DRAINED} -o '%T %E'") == "drained broken-fan"
    assert journal(DRAINED)["outcome"] == "skipped"
