"""A controller whose disk lasts only for one job, as under AWX."""

import json
import re
import shutil
from pathlib import Path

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
