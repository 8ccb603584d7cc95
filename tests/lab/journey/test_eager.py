import pytest

from lab.demo import NODE, run_a_job

SITE_SCRIPT = "#!/bin/bash\necho export SITE=kept\nexit 0\n"
SITE_PROGRAM = "#!/usr/bin/python3\nprint('export SITE=kept')\n"


def eager(lab, on=True):
    return lab.play(playbook="eager.yml", driver_update_eager=on)


def job_sees(lab):
    job = lab.occupy(NODE, script="srun sh -c 'echo ${CUDA_MODULE_LOADING:-unset} ${SITE:-none}'")
    lab.release(job)
    return (lab.shared / f"{job}.out").read_text().strip()


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_without_a_task_prolog_one_is_added_and_taken_away(cluster, suite):
    lab = cluster(suite=suite)
    conf = lab.run(NODE, "cat /etc/slurm/slurm.conf").stdout
    started_before = lab.occupy(NODE, script="srun true")
    assert eager(lab).rc == 0
    assert job_sees(lab) == "EAGER none"
    lab.release(started_before)

    started_under_eager = lab.occupy(NODE, script="srun true")
    assert eager(lab, on=False).rc == 0
    lab.release(started_under_eager)
    assert run_a_job(lab).endswith("CUDA_MODULE_LOADING=unset")
    assert lab.run(NODE, "cat /etc/slurm/slurm.conf").stdout == conf


@pytest.mark.parametrize("prolog", [SITE_SCRIPT, SITE_PROGRAM], ids=["shell", "python"])
def test_the_sites_task_prolog_keeps_working_whatever_happens_to_our_folder(cluster, prolog):
    lab = cluster(slurm_conf=["TaskProlog=/etc/slurm/site-prolog"])
    lab.run(NODE, "cat >/etc/slurm/site-prolog; chmod 755 /etc/slurm/site-prolog", stdin=prolog)
    assert eager(lab).rc == 0
    assert job_sees(lab) == "EAGER kept"
    for damage in ("chmod 0 /var/lib/gpufleet", "rm -r /var/lib/gpufleet"):
        lab.run(NODE, damage)
        assert job_sees(lab) == "unset kept"
    assert eager(lab, on=False).rc == 0
    assert lab.run(NODE, "cat /etc/slurm/site-prolog").stdout == prolog
    assert job_sees(lab) == "unset kept"


def test_check_mode_tells_the_truth_and_hosts_that_have_no_use_for_it_are_left_alone(cluster):
    lab = cluster(3)
    no_gpu, no_slurmd = "somagpu096", "somagpu097"
    lab.run(no_gpu, "rm -r /sys/module/nvidia /proc/driver/nvidia")
    lab.run(no_slurmd, "systemctl stop slurmd; rm /usr/sbin/slurmd /lib/systemd/system/slurmd.service")
    untouched = "test ! -e /var/lib/gpufleet && ! grep -r gpufleet /etc/slurm"

    checked = lab.play("--check", playbook="eager.yml").output
    assert f"{NODE}: would turn EAGER on" in checked
    lab.run(NODE, untouched)
    run = eager(lab)
    for text in (f"{no_gpu}: skipped", "it has no slurmd", "1 of 3 nodes failed"):
        assert (text in checked, text in run.output) == (True, True)
    for node in (no_gpu, no_slurmd):
        lab.run(node, untouched)
    assert f"EAGER on: {NODE}. Last seen" in lab.play(playbook="status.yml").output
