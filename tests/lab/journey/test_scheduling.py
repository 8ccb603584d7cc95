import time

from lab.cluster import NEW_DRIVER, OLD_DRIVER

A, B, C = "somagpu095", "somagpu096", "somagpu097"
HOUR = 3600


def test_a_plan_a_timers_pass_its_status_and_an_abort(cluster):
    lab = cluster(3)
    job = lab.occupy(B, 180)
    lab.slurm(f"scontrol update nodename={C} state=drain reason=fan")
    run = lab.play("--check")
    assert run.rc == 0
    for text in (f"{OLD_DRIVER} -> {NEW_DRIVER}", "nvidia-dkms", "should be done by", "skipped", "'fan'"):
        assert text in run.output
    assert lab.observe().most_out_at_once() == 0
    for host in ("ctl", A):
        assert lab.run(host, "find /var/lib/gpufleet -type f", check=False).stdout == ""

    run = lab.play("-l", C)
    assert (run.rc != 0, "Every node was skipped" in run.output, "'fan'" in run.output) == (True, True, True)

    settings = {"driver_update_wait": "no", "driver_update_max_unavailable": "100%", "driver_update_max_reserved": 3}
    assert lab.play(**settings).rc == 0
    assert [lab.outcome(node) for node in (A, B, C)] == ["updated", "waiting", "skipped"]
    assert 2.7 * HOUR < lab.reservations()[f"gpufleet_{B}"][0] - time.time() < 3.1 * HOUR

    state = lab.slurm("cat $(find /var/lib/gpufleet -type f)")
    status = lab.play(playbook="status.yml")
    assert (status.rc, f"job {job} runs until" in status.output) == (0, True)
    assert lab.slurm("cat $(find /var/lib/gpufleet -type f)") == state

    assert lab.play(playbook="abort.yml").rc == 0
    assert lab.reservations() == {}
    assert "it was aborted" in lab.play(**settings).output
    assert (lab.reservations(), lab.state(C)) == ({}, "drained fan")
    lab.release(job)
