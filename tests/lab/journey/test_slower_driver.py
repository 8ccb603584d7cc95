"""Simulated rates stop nothing, so this runs on the stand-in for CUDA, whose clock is steady."""

import json

from lab.cluster import NEW_DRIVER

NODES = [f"somagpu{number:03}" for number in range(95, 100)]  # the fewest that can tell


def test_a_slower_driver_stops_the_rollout(cluster):
    lab = cluster(len(NODES), on_cuda=True)
    for node in NODES:
        lab.packages(node, f"install {NEW_DRIVER}")  # this torch needs it
        lab.run(node, "PYTHONPATH=/opt/lab python3 -c 'from lab.gpu.load_driver import load; load()'")
        lab.set_fault(node, "slower", "590")
    # Without reservations there is no probe's job, which saves a third of the starts of torch.
    settings = {"driver_update_max_unavailable": 4, "driver_update_use_reservations": "false"}
    run = lab.play(gpu_check_simulate="false", driver_update_version="590", **settings)
    said = " ".join(run.output.split())
    assert (run.rc != 0, "The rollout is stopped: on 2 x" in said, "matmul is 7% slower" in said) == (True,) * 3
    assert [lab.outcome(node) for node in NODES] == ["updated"] * len(NODES)

    lab.slurm(f"scontrol update nodename={NODES[1]} state=drain reason='NHC: Xid 79'")
    assert f"1 ({NODES[1]}) after the update, and none without it" in lab.play(playbook="status.yml").output
    [verdict] = json.loads((lab.report_dir / "report.json").read_text())["driver_verdicts"]
    assert {(rate["nodes"], round(rate["change"], 2), rate["stops"]) for rate in verdict["rates"]} == {(5, -0.07, True)}
