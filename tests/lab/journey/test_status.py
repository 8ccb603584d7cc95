"""status.yml during a run, and on a controller whose disk lasts only for one job, as under AWX."""

import json
import re
import shutil
import time
from pathlib import Path

import pytest

from lab.cluster import NEW_DRIVER
from lab.host import CHECKOUT

A, B = "somagpu095", "somagpu096"
OLDEST = CHECKOUT / ".venv/oldest/bin"  # the Ansible that is readiest to take text for a template


def published(run):
    return json.loads(re.search(r"RUN: (.*)", run.output)[1])["gpufleet_results"]


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_results_are_published_and_the_evidence_outlasts_the_controller(cluster):
    lab = cluster(2)
    shows = ["ANSIBLE_SHOW_CUSTOM_STATS=true", "ANSIBLE_CALLBACK_RESULT_FORMAT=json"]
    lab.launcher = ["env", f"PATH={OLDEST}:/usr/bin:/bin", *shows]
    lab.run(A, "cat >/usr/local/sbin/site-health-check", stdin="#!/bin/sh\necho '{{ 6*7 }} is full'; exit 1")
    run = lab.play("-l", A, driver_update_use_reservations=False)
    (node,) = published(run)["nodes"]
    assert (run.rc, node["outcome"], node["eager"], node["warnings"]) == (2, "held", "on", ["no_job_gate"])
    assert "({ 6*7 }} is full" in node["cause"]
    assert re.search(rf"^{A} +no_job_gate +the probe will not run", run.output, re.M)
    assert lab.slurm("find /var/lib/gpufleet/rollout/evidence -perm /077") == ""

    evidence = files_in(lab.report_dir / "evidence")
    assert Path(A, "now/nvidia-smi.txt") in evidence
    shutil.rmtree(lab.report_dir)
    status = lab.play(playbook="status.yml")
    assert files_in(lab.report_dir / "evidence") == evidence
    assert published(status)["nodes"] == [node]
    for text in (f"Driver {NEW_DRIVER}: {A}. Last seen", f"No update has selected these GPU nodes: {B}"):
        assert text in status.output


def test_a_waiting_run_has_a_forecast_and_its_lost_gpu_time_agrees_with_slurms_log(cluster):
    lab = cluster()
    job = lab.occupy(A)
    process = lab.start()
    lab.read_until(process, "waiting: job")
    status = lab.play(playbook="status.yml").output
    assert ("The rollout is running." in status, "The forecast" in status) == (True, True)
    assert 'run_finished{simulated="true"} 0' in (lab.report_dir / "gpufleet_driver.prom").read_text()
    time.sleep(10)  # so that emptying lasts many polls
    lab.release(job)
    assert "The rollout is done. GPU nodes: 1 accepted." in lab.finish(process).output

    report, slurm = json.loads((lab.report_dir / "report.json").read_text()), lab.observe()
    gpus, lost = report["nodes"][0]["gpus"], report["gpu_seconds_lost"]
    reserved, ended, drained = slurm.announced_reservations[0].start, slurm.jobs[job].end, slurm.drains[0].start
    released = max(period.end for period in slurm.started_reservations)
    recorded = {"emptying": (gpus - 1) * (ended - reserved) + gpus * (drained - ended), "held": 0}
    recorded["updating"] = gpus * (released - drained)
    print(lost, recorded, gpus)
    assert lost == pytest.approx(recorded, abs=8 * gpus)  # a poll on a busy machine
