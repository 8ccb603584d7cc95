"""The simulation on the real torch. Each active check is made to fail by a fault from injected/torch_faults.py."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import job
from ansible_collections.gpufleet.driver.plugins.module_utils.probe import command
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.judge import judge_probe
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.layout import Group, Seat
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import Rates
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.report import Report
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.session import Options, make_plan

from lab.cluster import wait_for
from tests.unit.gate.node import REPOSITORY, Node, codes, request, the, torch_python

INCIDENT = "Rank 0 has 34 params, while rank 1 has inconsistent 0 params"


def start_once(python: str, group: Group, **changes: Any) -> tuple[Report, dict[str, Any]]:
    plan = make_plan(Options(simulate=True), None, group, 120)
    vars(plan).update(changes)
    report = command.launch(python, None, plan)
    return report, {"findings": [found.to_dict() for found in judge_probe(report, plan, group)]}


def processes_with(text: str) -> list[Path]:
    listing = subprocess.run(["ps", "-eww", "-o", "pid,args"], capture_output=True, text=True, check=True).stdout
    return [Path("/proc", line.split()[0]) for line in listing.splitlines() if text in line]


def test_a_machine_without_a_gpu_passes_in_simulation(bare_node: Node) -> None:
    result = bare_node.check(python=torch_python(CUDA_MODULE_LOADING="EAGER", SIMULATE_BUG="0"), simulate=True)
    assert (result["passed"], result["probe_ran"], result["loading_mode"]) == (True, True, "LAZY")
    assert codes(result, "info") == {"simulated", "not_measured"}
    for line in ("local param count before DDP: 34", "DDP init succeeded — 34 params", "training step OK", "done."):
        assert f"[rank 0] {line}" in result["log"]
        assert f"[rank 1] {line}" in result["log"]


def test_the_incident_is_reproduced_and_traced_to_lazy_loading(node: Node) -> None:
    wrapper = f'[ "$CUDA_MODULE_LOADING" = EAGER ] || export SIMULATE_BUG=1\nexec {sys.executable} "$@"'
    result = node.check(python=str(node.tool("site-python", wrapper)), simulate=True)
    assert codes(result) == {"ddp_failed"}
    assert INCIDENT in the(result, "ddp_failed")["message"]
    assert "cause_lazy_loading" in codes(result, "info")
    assert "[rank 0] *** BUG REPRODUCED ***" in result["log"]
    assert "inconsistent" not in "".join(command.build_command("python", make_plan(Options(), None, Group([]), 1)))


def test_a_torch_without_cuda_never_passes_for_gpus(node: Node) -> None:
    node.write("site/sitecustomize.py", "import torch\ntorch.version.cuda = None")
    result = node.check(python=torch_python(PYTHONPATH=str(node.root / "site")))
    assert (codes(result), result["could_not_run"], result["probe_ran"]) == ({"torch_unusable"}, True, False)


def test_each_check_of_one_gpu_can_fail(node: Node) -> None:
    expected = {
        "context": ("context_failed", "added up to 4951"),
        "matmul": ("matmul_failed", "1 of 16384 values are wrong"),
        "stuck_bit": ("memory_failed", "row pattern"),
        "shared_cell": ("memory_failed", "column pattern"),
        "upload": ("host_to_device_failed", "copied from the host"),
        "nan_weights": ("training_wrong", "not finite"),
        "frozen_weights": ("training_wrong", "changed no weight"),
        "crash": ("rank_died", "signal 11 at stage all_reduce"),
    }
    group = Group([Seat(name, name) for name in (*expected, "healthy")], alone=True)
    _report, result = start_once(torch_python(*(f"{name}@{n}" for n, name in enumerate(expected))), group)
    found = {one["gpu"]: one for one in result["findings"]}
    assert set(found) == set(expected)
    for fault, (code, words) in expected.items():
        assert (found[fault]["code"], words in found[fault]["message"]) == (code, True), found[fault]


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("all_gather@1", "collective_wrong", "wrong values from ranks [0]"),
        ("all_reduce@1", "collective_wrong", "stage all_reduce: "),
        ("large_all_reduce@1", "collective_wrong", "stage all_reduce_rate: "),
        ("drifting_weights@1", "training_wrong", "differ from those of rank"),
    ],
)
def test_each_check_between_ranks_can_fail(node: Node, fault: str, code: str, words: str) -> None:
    _report, result = start_once(torch_python(fault), Group([Seat()] * 2))
    assert codes(result) == {code}
    assert words in result["findings"][0]["message"]


def test_faults_that_raise_no_error_are_seen(node: Node) -> None:
    group = Group([Seat(name, name) for name in ("full", "slow", "good")])
    report, result = start_once(torch_python("full_memory@0", "slow_matmul@1", "nccl_warning@2"), group)
    assert codes(result) == {"memory_not_swept", "nccl_warning"}
    assert the(result, "memory_not_swept")["gpu"] == "full"
    rates = Rates()
    rates.add(report, group)
    assert [(found.code, found.gpu) for found in rates.judge({}, simulate=True)] == [("rate_lagging", "slow")]


def test_a_frozen_rank_is_reported_with_its_stage_and_leaves_nothing(node: Node, tmp_path: Path) -> None:
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    python = torch_python("freeze@1", TMPDIR=str(scratch))
    _report, result = start_once(python, Group([Seat()] * 2), stall=3, token=f"frozen-{os.getpid()}")
    assert codes(result) == {"rank_hung"}
    assert "rank 0 at stage all_reduce; rank 1 at stage all_gather" in the(result, "rank_hung")["message"]
    assert processes_with(f"frozen-{os.getpid()}") == []
    assert list(scratch.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_no_rank_of_a_job_outlives_a_killed_launcher(node: Node) -> None:
    staged = job.stage(request(python=torch_python("launcher_killed@0"), simulate=True))
    subprocess.run(["/bin/sh", "-c", staged["script"]], cwd="/", check=False)
    assert codes(job.collect(staged["token"])) == {"probe_killed"}
    wait_for(lambda: processes_with(staged["token"]) == [], "the ranks to end", 60)


@pytest.mark.parametrize(
    ("variable", "status", "lines"),
    [("SIMULATE_BUG", 1, [INCIDENT, "[rank 1] local param count before DDP: 0"]), ("SIMULATE", 0, ["[rank 1] done."])],
)
def test_a_lone_copy_runs_through_the_batch_script(
    node: Node, tmp_path: Path, variable: str, status: int, lines: list[str]
) -> None:
    shutil.copy(REPOSITORY / "ddp_poc.py", tmp_path)
    environment = {**os.environ, variable: "1", "PYTHON": sys.executable, "SLURM_JOB_NUM_NODES": "1"}
    argv = ["bash", str(REPOSITORY / "ddp_poc.sbatch")]
    done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == status, done.stderr
    assert [line for line in lines if line not in done.stdout] == []
