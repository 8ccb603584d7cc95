import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab.host import CHECKOUT

A, B, C = "somagpu095", "somagpu096", "somagpu097"


def test_it_probes_idle_nodes_only_reads_busy_ones_and_leaves_nothing(cluster):
    lab = cluster(3)
    lab.set_fault(C, "ecc")
    job = lab.occupy(A)
    run = lab.play(playbook="check.yml")
    assert run.rc != 0
    assert f"{A}: read only" in run.output
    assert f"the probe did not run: job {job} is on it" in run.output
    assert f"{B}: passed (simulated)" in run.output
    assert f"{C}:   fail ecc_uncorrected" in run.output
    assert (lab.reservations(), lab.state(B), lab.state(C)) == ({}, "idle", "idle")
    report = json.loads((lab.report_dir / "check.json").read_text())
    assert [node["outcome"] for node in report["nodes"]] == ["read_only", "passed", "failed"]
    assert f"Report: {lab.report_dir}/check.html" in run.output
    assert not (lab.report_dir / "gpufleet_driver.prom").exists()
    lab.release(job)


@pytest.mark.parametrize(
    ("playbook", "setting", "rc", "text"),
    [
        ("check.yml", "gpu_check_simulate=true", 0, "passed"),
        ("check.yml", "gpu_check_simulate_bug=true", 2, "inconsistent 0"),
        ("validate_driver_update.yml", "driver_update_version=580", 2, "The inventory lists no GPU node"),
    ],
)
def test_only_the_simulation_needs_no_inventory(playbook, setting, rc, text, tmp_path):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "ANSIBLE_INVENTORY": os.devnull}
    argv = ["ansible-playbook", playbook, "-e", setting, "-e", f"driver_update_report_dir={tmp_path}"]
    done = subprocess.run(argv, cwd=CHECKOUT, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, text in done.stdout) == (rc, True), done.stdout + done.stderr
