import datetime
import time

from lab.cluster import NEW_DRIVER, OLD_DRIVER

A, B, C = "somagpu095", "somagpu096", "somagpu097"
HOUR = 3600


def iso(moment):
    return datetime.datetime.fromtimestamp(moment, datetime.timezone(datetime.timedelta(hours=2))).isoformat()


def test_check_mode_prints_the_plan_and_changes_nothing(cluster):
    lab = cluster(3)
    lab.occupy(A)
    lab.slurm(f"scontrol update nodename={C} state=drain reason=fan")
    run = lab.play("--check")
    assert run.rc == 0
    for text in (f"{OLD_DRIVER} -> {NEW_DRIVER}", "nvidia-dkms", "The rollout should end by", "skipped", "'fan'"):
        assert text in run.output
    assert lab.observe().most_out_at_once() == 0
    for host in ("ctl", A):
        assert lab.run(host, "find /var/lib/gpufleet -type f", check=False).stdout == ""


def test_timer_passes_carry_a_rollout_and_abort_gives_back_the_rest(cluster):
    lab = cluster(3)
    settings = {"driver_update_wait": "no", "driver_update_max_unavailable": "100%", "driver_update_max_reserved": 3}
    jobs = {A: lab.occupy(A, 60), B: lab.occupy(B, 180), C: lab.occupy(C, 180)}
    assert lab.play(**settings).rc == 0
    assert 0.9 * HOUR < lab.reservations()[f"gpufleet_{A}"][0] - time.time() < 1.1 * HOUR

    lab.release(jobs[A])
    assert lab.play(**settings).rc == 0
    assert [lab.outcome(node) for node in (A, B)] == ["updated", "waiting"]
    assert f"gpufleet_{B}" in lab.reservations()

    state = lab.slurm("cat $(find /var/lib/gpufleet -type f)")
    status = lab.play(playbook="status.yml")
    assert (status.rc, f"job {jobs[B]} runs until" in status.output) == (0, True)
    assert lab.slurm("cat $(find /var/lib/gpufleet -type f)") == state

    assert lab.play(playbook="abort.yml").rc == 0
    assert lab.reservations() == {}
    assert "it was aborted" in lab.play(**settings).output
    assert lab.reservations() == {}
    lab.release(jobs[B])


def test_a_run_days_early_reserves_slots_inside_the_window(cluster):
    lab = cluster(2)
    start = int(time.time()) + 72 * HOUR
    lab.occupy(A)
    window = {"driver_update_window_start": iso(start), "driver_update_window_end": "6h"}
    assert lab.play(driver_update_wait=False, driver_update_max_reserved="100%", **window).rc == 0
    slots = list(lab.reservations().values())
    assert slots
    assert all(start <= begin and end <= start + 6 * HOUR for begin, end in slots)
    observer = lab.observe()
    assert (observer.taken, observer.most_out_at_once()) == ([], 1)


def test_it_works_inside_the_sites_reservation_and_leaves_foreign_ones_alone(cluster):
    lab = cluster(3)
    for name, nodes, start in (("maint", f"{A},{B}", "now"), ("course", B, "now+20minutes")):
        lab.slurm(f"scontrol create res res={name} nodes={nodes} users=root flags=maint start={start} duration=120")
    before = lab.reservations()
    assert lab.play(driver_update_reservation="maint").rc == 0
    assert [lab.outcome(node) for node in (A, B, C)] == ["updated", "waiting", "skipped"]
    assert "the reservation course has it until" in lab.journal(B)["cause"]
    assert lab.reservations() == before
