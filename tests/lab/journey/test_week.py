"""An administrator's week, by the runbook's commands. A has the incident's fault, and B is healthy."""

import json

from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.host import CHECKOUT

A, B = "somagpu095", "somagpu096"
BOTH_AT_ONCE = {"driver_update_max_unavailable": "100%"}
FIRMWARE = {
    "driver_update_change_tasks": CHECKOUT / "docs/examples/firmware.yml",
    "driver_update_undo_tasks": CHECKOUT / "docs/examples/firmware-undo.yml",
}
FLASH = """#!/bin/sh
if [ "$1" = --version ]; then tail -n 1 /var/lib/flashed; else echo "$1" >>/var/lib/flashed; fi
"""


def jobs_get_eager(lab, node):
    return "EAGER" in lab.slurm(f"cd /tmp; runuser -u jobuser -- srun -w {node} --time=1 --mem=100 env")


def test_certify_finds_the_sick_node_which_then_serves_with_eager_and_a_repaired_one_returns(cluster):
    lab = cluster(2)
    lab.set_fault(A, "ddp_lazy", "570")
    run = lab.play(playbook="certify.yml", **BOTH_AT_ONCE)
    assert (run.rc != 0, lab.outcome(A), lab.outcome(B)) == (True, "held", "validated")
    assert "driver_update_accept_eager" in run.output

    lab.slurm(f"scontrol update nodename={B} state=drain reason='RMA 4711'")
    repaired = {"driver_update_hardware_changed": True, "driver_update_adoptable_reasons": "RMA"}
    run = lab.play(
        "-l", f"{A},{B}", playbook="certify.yml", driver_update_accept_eager=True, **repaired, **BOTH_AT_ONCE
    )
    assert (run.rc, lab.journal(A)["mitigated"], lab.state(A), lab.state(B)) == (0, True, "idle", "idle")
    assert (jobs_get_eager(lab, A), jobs_get_eager(lab, B)) == (True, False)
    assert [node for node, _at, _driver in lab.observe().reboots] == []


def test_an_update_with_firmware_is_taken_back_with_no_repository(cluster):
    lab = cluster(2)
    lab.set_fault(A, "ddp_lazy", "570")
    for node in (A, B):
        lab.run(node, "echo 28.39 >/var/lib/flashed; install /dev/stdin /usr/local/bin/flash-nic", stdin=FLASH)
    assert lab.play(**FIRMWARE, **BOTH_AT_ONCE).rc == 0
    assert (lab.driver(A), lab.driver(B), jobs_get_eager(lab, A)) == (NEW_DRIVER, NEW_DRIVER, False)

    for node in (A, B):
        lab.run(node, "rm -r /etc/apt/sources.list* /var/lib/apt/lists/*")
    assert lab.play(playbook="rollback.yml", driver_update_accept_eager=True, **FIRMWARE, **BOTH_AT_ONCE).rc == 0
    for node in (A, B):
        flashed = lab.run(node, "cat /var/lib/flashed").stdout.split()
        assert (lab.driver(node), lab.state(node), flashed) == (OLD_DRIVER, "idle", ["28.39", "28.43", "28.39"])
    assert (jobs_get_eager(lab, A), jobs_get_eager(lab, B)) == (True, False)
    lab.observe()


def test_a_canary_that_fails_in_its_soak_stops_the_rollout(cluster, tmp_path):
    lab = cluster(2)
    fault = [{"shell": f"mkdir -p /srv/lab/faults/{A}; touch /srv/lab/faults/{A}/ecc; python3 -m lab.gpu.load_driver"}]
    (tmp_path / "fault.yml").write_text(json.dumps([{**fault[0], "environment": {"PYTHONPATH": "/opt/lab"}}]))
    run = lab.play(driver_update_soak="5s", driver_update_after_resume_tasks=tmp_path / "fault.yml")
    assert (run.rc != 0, f"the canary {A} failed its soak" in run.output) == (True, True)
    assert (lab.driver(A), lab.driver(B), lab.state(B)) == (NEW_DRIVER, OLD_DRIVER, "idle")


def test_a_change_that_never_reached_the_node_does_not_count_as_made(cluster, tmp_path):
    lab = cluster()
    (tmp_path / "change.yml").write_text(json.dumps([{"ping": {}, "become": False, "remote_user": "nosuchuser"}]))
    run = lab.play(driver_update_change_tasks=tmp_path / "change.yml")
    assert (run.rc != 0, lab.journal(A)["state"], lab.driver(A)) == (True, "change", OLD_DRIVER)
