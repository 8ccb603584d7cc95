from lab.cluster import NEW_DRIVER, OLD_DRIVER, wait_for

A, B = "somagpu095", "somagpu096"


def test_a_bad_driver_is_rolled_back_with_the_repository_gone_and_stops_the_rollout(cluster):
    lab = cluster(2)
    for node in (A, B):
        lab.set_fault(node, "nvlink_down", driver="580")
    job = lab.occupy(B)
    process = lab.start()
    lab.read_until(process, f"{A}: checking it before")
    lab.packages(A, "remove-repository")
    run = lab.finish(process)
    assert run.rc != 0
    assert (lab.outcome(A), lab.driver(A), lab.state(A)) == ("rolled_back", OLD_DRIVER, "idle")
    assert "NVLink" in lab.journal(A)["cause"]
    assert (lab.outcome(B), lab.reservations()) == ("waiting", {})

    lab.release(job)
    assert "The rollout is stopped" in lab.play().output
    assert [node for node, _moment, _version in lab.observe().reboots] == [A, A]


def test_after_a_failed_build_the_version_is_tried_again_only_on_a_reset(cluster):
    lab = cluster()
    lab.packages(A, f"fail-build {NEW_DRIVER}")
    assert lab.play(driver_update_max_failures=5).rc != 0
    assert (lab.outcome(A), lab.driver(A), lab.state(A)) == ("rolled_back", OLD_DRIVER, "idle")
    lab.packages(A, f"fail-build {NEW_DRIVER} --off")
    again = lab.play(driver_update_max_failures=5)
    assert (again.rc != 0, "rolled_back" in again.output, "checking it" in again.output) == (True, True, False)
    assert lab.play(driver_update_reset="yes").rc == 0
    assert (lab.outcome(A), lab.driver(A)) == ("updated", NEW_DRIVER)


def test_a_driver_that_fails_only_inside_a_job_is_caught_by_the_last_gate(cluster):
    lab = cluster()
    lab.set_fault(A, "ddp_broken_in_jobs")
    assert lab.play().rc != 0
    journal = lab.journal(A)
    assert (journal["outcome"], journal["failure"], lab.driver(A)) == ("held", True, OLD_DRIVER)
    assert journal["results"]["check_after"]["passed"]
    assert lab.state(A).startswith("drained gpufleet: held: with 580")

    lab.set_fault(A, "ddp_broken_in_jobs", None)
    assert lab.play(driver_update_version="590").rc != 0
    assert (lab.outcome(A), lab.journal(A)["action"][:40]) == ("held", "Its update waits: the rollout is stopped")
    assert lab.play(driver_update_version="590", driver_update_reset=True).rc == 0
    assert (lab.outcome(A), lab.driver(A)[:3], lab.state(A)) == ("updated", "590", "idle")


def test_a_driver_that_fails_the_sites_prolog_stops_the_rollout(cluster):
    lab = cluster(slurm_conf=["Prolog=/srv/lab/prolog"])
    lab.run(
        A,
        "cat >/srv/lab/prolog; chmod 755 /srv/lab/prolog",
        stdin="#!/bin/sh\n/bin/grep ^570 /sys/module/nvidia/version",
    )
    assert "The rollout is stopped" in lab.play().output
    assert (lab.outcome(A), "Prolog" in lab.state(A), list(lab.reservations())) == ("held", True, [f"gpufleet_{A}"])


def test_nodes_that_were_updated_by_hand_are_validated(cluster):
    lab = cluster(2)
    for node in (A, B):
        lab.packages(node, f"install {NEW_DRIVER}")
    lab.reboot(A)  # B still runs the old module, under the new libraries
    assert lab.play(driver_update_version="R580").rc == 0
    assert [lab.outcome(node) for node in (A, B)] == ["validated", "validated"]
    assert [node for node, _moment, _version in lab.observe().reboots] == [A, B]


def test_a_held_node_uses_the_budget_and_is_resumed_once_it_passes(cluster):
    lab = cluster(2)
    lab.set_fault(A, "unhealthy")
    assert lab.play("-l", A).rc != 0
    assert (lab.outcome(A), lab.journal(A)["failure"], lab.driver(A)) == ("held", False, NEW_DRIVER)
    assert "/scratch is not mounted" in lab.state(A)
    assert "held nodes use up the budget" in lab.play("-l", B).output

    lab.set_fault(A, "unhealthy", None)
    assert lab.play("-l", A).rc == 0
    assert (lab.outcome(A), lab.state(A), len(lab.observe().reboots)) == ("updated", "idle", 1)


def test_resuming_a_held_node_by_hand_is_only_reported(cluster):
    lab = cluster()
    lab.set_fault(A, "remap_pending")
    lab.play()
    lab.slurm(f"scontrol update nodename={A} state=resume")
    wait_for(lambda: lab.state(A) == "idle", "the node")
    assert "resumed by hand" in lab.play().output
    assert (lab.state(A), len(lab.observe().drains)) == ("idle", 1)


def test_a_node_that_comes_back_too_late_is_held_until_the_next_run(cluster):
    lab = cluster()
    lab.set_fault(A, "no_boot")
    assert lab.play(driver_update_reboot_timeout="10s").rc != 0
    assert (lab.outcome(A), lab.journal(A)["failure"]) == ("held", True)
    assert "did not come back" in lab.state(A)
    assert "is stopped" not in lab.play(driver_update_reset=True).output
    assert (lab.outcome(A), lab.journal(A)["failure"]) == ("held", False)

    lab.set_fault(A, "no_boot", None)
    wait_for(lambda: lab.run(A, "true", check=False).returncode == 0, "the node")
    assert lab.play().rc == 0
    assert (lab.outcome(A), lab.state(A), len(lab.observe().reboots)) == ("updated", "idle", 1)


def test_kill_task_failed_is_adopted_with_its_leftover_process(cluster):
    lab = cluster()
    lab.run(A, "systemd-run sh -c 'exec sleep infinity 3</dev/nvidia0'")
    lab.slurm(f"scontrol update nodename={A} state=drain reason='Kill task failed'")
    assert lab.play().rc == 0
    assert (lab.outcome(A), lab.state(A)) == ("updated", "idle")


def test_slurmd_is_restarted_if_it_does_not_register_after_the_reboot(cluster):
    lab = cluster()
    unit = "[Service]\nExecStartPre=sh -c 'test -e /run/tried || ! touch /run/tried'\n"
    lab.run(A, "cat >/etc/systemd/system/slurmd.service.d/fail-once.conf", stdin=unit)
    run = lab.play(driver_update_slurm_timeout="30s")
    assert "restarting slurmd" in run.output
    assert (lab.outcome(A), lab.state(A)) == ("updated", "idle")
