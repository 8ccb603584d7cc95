"""What runs as root trusts nothing of a cluster user's. Each case of the fault campaign also looks at file modes."""

import json

from lab.cluster import CONTROLLER, OLD_DRIVER

A, B, C = "somagpu095", "somagpu096", "somagpu097"
TRAP = "#!/bin/sh\nid -u >>/srv/lab/sprung\n"


def test_files_that_a_user_could_change_are_neither_run_nor_believed(cluster, tmp_path):
    lab = cluster(3)
    lab.run(A, "runuser -u jobuser -- sh -c 'cd; cat >python; chmod +x python'", stdin=TRAP)
    lab.run(B, "install -d /var/lib/gpufleet; install -d -o jobuser /var/lib/gpufleet/packages")
    lab.run(C, "install -d -m 777 /var/lib/gpufleet")
    hosts = {A: {"gpu_check_python": "/home/jobuser/python", "gpu_check_user": ""}}
    (tmp_path / "more.json").write_text(json.dumps({"gpu_nodes": {"hosts": hosts}}))

    assert lab.play("-i", str(tmp_path / "more.json")).rc != 0
    causes = [lab.journal(node)["cause"] for node in (A, B, C)]
    assert "other users can change /home/jobuser/python" in causes[0]
    assert all("can be changed by other users" in cause for cause in causes[1:])
    assert not (lab.shared / "sprung").exists()
    assert "can be changed by other users" in lab.play("-l", C, playbook="eager.yml").output

    lab.slurm("chmod 777 /var/lib/gpufleet")
    assert "/var/lib/gpufleet can be changed by other users" in lab.play().output
    assert lab.observe().most_out_at_once() == 0


def test_a_users_process_cannot_pose_as_slurmd_to_name_the_configuration(cluster):
    lab = cluster()
    pose = "cd; ln -s /bin/su slurmd; touch slurm.conf; sleep 600 | SLURM_CONF=$PWD/slurm.conf ./slurmd"
    lab.run(
        A, f"systemd-run --uid=jobuser sh -c '{pose.replace('$', '$$')}'; until pgrep -U jobuser slurmd; do :; done"
    )
    lab.run(A, "systemctl restart slurmd")  # the real one now comes second
    assert lab.play(playbook="eager.yml").rc == 0
    assert "TaskProlog" in lab.run(A, "cat /etc/slurm/slurm.conf").stdout


def test_names_reasons_and_versions_stay_text(cluster, tmp_path):
    lab = cluster(2)
    trap = "$(touch /srv/lab/sprung)`touch /srv/lab/sprung`;touch /srv/lab/sprung"
    alias = "$(id>sprung);x"
    hosts = {alias: {"ansible_host": A, "driver_update_slurm_name": A}, B: {"driver_update_slurm_name": trap}}
    inventory = json.loads(lab.inventory.read_text())
    inventory["all"]["children"]["gpu_nodes"]["hosts"] = hosts
    lab.inventory.write_text(json.dumps(inventory))
    assert "driver_update_version" in lab.play(driver_update_version=f"580{trap}").output
    assert "Slurm could not say" in lab.play("-l", B, playbook="check.yml").output

    # The site's check fails with the trap as its message, which becomes our drain reason.
    lab.run(A, "cat >/usr/local/sbin/site-health-check", stdin=f"#!/bin/sh\necho '{trap}'\nexit 1\n")
    lab.play(driver_update_version=OLD_DRIVER)
    assert trap in lab.slurm("sinfo -h -o %E")
    assert not (lab.shared / "sprung").exists() and not (lab.checkout / "sprung").exists()
    assert [lab.run(host, "find /root /tmp -name sprung").stdout for host in (CONTROLLER, A)] == ["", ""]
