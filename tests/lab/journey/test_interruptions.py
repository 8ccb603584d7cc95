import json

from lab.cluster import wait_for

A = "somagpu095"


def test_jobs_stay_off_after_each_kill_and_two_runs_at_once_finish_the_node(cluster):
    lab = cluster()
    waiting = None
    for step in ("installing", "rebooting"):
        process = lab.start()
        lab.read_until(process, step)
        process.kill()
        process.communicate()
        waiting = waiting or lab.submit("true", "--gres=gpu:1", "--time=1")
        assert lab.job_state(waiting) == "PENDING"
    assert json.loads((lab.report_dir / "report.json").read_text())["finished"] is False

    processes = [lab.start(f"--forks={forks}") for forks in (1, 5)]
    assert [lab.finish(process).rc for process in processes] == [0, 0]
    assert (lab.outcome(A), lab.reservations()) == ("updated", {})
    wait_for(lambda: lab.job_state(waiting) == "COMPLETED", "the user's job")
    assert [job.state for job in lab.observe().jobs.values() if job.is_probe] == ["COMPLETED"]
