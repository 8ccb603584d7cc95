"""The journey as a real node takes it: simulation off, GPUs on the PCI bus, and torch's CUDA build."""

import json

from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.demo import run_a_job, set_the_scene

A, B = "somagpu095", "somagpu096"
NEWER_DRIVER = "590.48.01"


def test_the_incident_is_mitigated_and_mended_on_cuda(cluster, tmp_path):
    lab = cluster(2, on_cuda=True)
    lab.packages(A, f"install {NEW_DRIVER}")  # this torch needs it
    lab.run(A, "PYTHONPATH=/opt/lab python3 -c 'from lab.gpu.load_driver import load; load()'")
    job = set_the_scene(lab, driver=NEW_DRIVER)

    run = lab.play("-l", A, gpu_check_simulate="false", driver_update_version="590")
    journal = lab.journal(A)
    results = journal["results"]
    assert (run.rc, journal["outcome"], journal["simulated"], "SIMULATED" in run.output) == (0, "updated", False, False)
    before = {found["code"]: found["message"] for found in results["check_before"]["findings"]}
    assert "Rank 0 has 34 params, while rank 1 has inconsistent 0 params" in before["ddp_failed"]
    assert "cause_lazy_loading" in before
    assert [results[step]["passed"] for step in ("mitigate", "check_after", "job", "unmitigate")] == [True] * 4
    assert results["check_after"]["loading_mode"] == "LAZY"
    assert "+cu" in results["check_after"]["evidence"]["torch"]
    assert run_a_job(lab) == f"COMPLETED: driver {NEWER_DRIVER}, CUDA_MODULE_LOADING=unset"
    observer = lab.observe()
    assert [one.state for one in observer.jobs.values() if one.is_probe or one.id == job] == ["COMPLETED"] * 2

    run = lab.play("-l", A, playbook="check.yml", gpu_check_user="", gpu_check_devices="0000:43:00.0")  # as root
    assert (run.rc, f"{A}: passed\n" in run.output, run.output.count("gpu_left_out")) == (0, True, 1)

    lab.run(A, "cd /etc/slurm; echo 'Name=gpu File=/dev/nvidia1' >gres.conf; sed -i s/gpu:2/gpu:1/ slurm.conf")
    check = {"gpufleet.driver.gpu_check": {"python": "lab-cuda-python", "expected_gpus": 1}, "register": "it"}
    check["failed_when"] = "not it.passed or it.evidence.rates | list != [it.evidence.gpus[1].uuid]"
    (tmp_path / "own.yml").write_text(json.dumps([{"hosts": A, "gather_facts": False, "tasks": [check]}]))
    assert lab.play(playbook=str(tmp_path / "own.yml")).rc == 0  # only the GPU that slurmd offers is probed

    for settings, cause in (
        ({}, "needs driver 580 or later"),
        ({"gpu_check_simulate": "true"}, "Simulation was asked"),
    ):
        assert lab.play("-l", B, driver_update_version="590", **settings).rc != 0
        assert (lab.outcome(B), cause in lab.journal(B)["cause"]) == ("refused", True)
    assert (lab.driver(B), lab.state(B)) == (OLD_DRIVER, "idle")
