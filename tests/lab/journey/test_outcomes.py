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


def test_a_driver_that_fails_the_sites_epilog_stops_the_rollout(cluster):
    lab = cluster(slurm_conf=["Epilog=/srv/lab/epilog"])
    lab.run(
        A,
        "cat >/srv/lab/epilog; chmod 755 /srv/lab/epilog",
        stdin="#!/bin/sh\n/bin/grep ^570 /sys/module/nvidia/version",
    )
    assert "The rollout is stopped" in lab.play().output
    assert (lab.outcome(A), "Epilog" in lab.state(A), list(lab.reservations())) == ("held", True, [f"gpufleet_{A}"])


def test_nodes_that_were_updated_by_hand_are_validated(cluster):
    lab = cluster(2)
    for node in (A, B):
        lab.packages(node, f"install {NEW_DRIVER}")
    lab.reboot(A)  # B still runs the old module, under the new libraries
    assert lab.play(driver_update_version="R580").rc == 0
    assert [lab.outcome(node) for node in (A, B)] == ["validated", "validated"]
    assert [node for node, _moment, _version in lab.observe().reboots] == [A, B]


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
