import json

from lab.cluster import wait_for

A, B = "somagpu095", "somagpu096"


def test_a_run_that_is_killed_at_each_step_carries_on_and_keeps_jobs_off(cluster):
    lab = cluster()
    waiting = None
    for step in ("checking it before", "installing", "rebooting", "running the probe as a Slurm job"):
        process = lab.start()
        lab.read_until(process, step)
        process.kill()
        process.communicate()
        waiting = waiting or lab.submit("true", "--gres=gpu:1", "--time=1")
        assert lab.job_state(waiting) == "PENDING"
    assert json.loads((lab.report_dir / "report.json").read_text())["finished"] is False
    assert lab.play().rc == 0
    assert (lab.outcome(A), lab.reservations()) == ("updated", {})
    wait_for(lambda: lab.job_state(waiting) == "COMPLETED", "the user's job")
    lab.observe()


def test_two_runs_at_once_share_the_nodes_and_the_budget(cluster):
    lab = cluster(2)
    processes = [lab.start(f"--forks={forks}") for forks in (1, 5)]
    runs = [lab.finish(process) for process in processes]
    assert [run.rc for run in runs] == [0, 0]
    observer = lab.observe()
    assert sorted(node for node, _moment, _version in observer.reboots) == [A, B]
    assert observer.most_out_at_once() == 1
