"""The path that users run: torch's CUDA build with simulation off, on the stand-in for CUDA in lab/cuda."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import subprocess
import sys

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import job, nic_stage
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import Evidence
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.reading import Reading
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.record import changes_between
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.sample import sample_of
from ansible_collections.gpufleet.driver.plugins.module_utils.probe import session as sessions
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.layout import Group, Seat
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import Rates
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.session import Options, Session

from bench.gpu import __main__ as trial
from lab import cuda
from tests.unit.gate.node import REPOSITORY, bus, codes, mig, request, the, uuid

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch has CUDA builds only for Linux")
INCIDENT = "Rank 0 has 34 params, while rank 1 has inconsistent 0 params"
K80, A100, B200 = 0x102D, 0x20B2, 0x2901  # no release of torch has kernels for all three
GPUS = [*(f"{uuid(index)}@{bus(index)}" for index in range(2)), *(f"MIG-2-{number}@{bus(2)}" for number in range(2))]


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """CUDA_ON_CPU_PYTHON names a Python with another release of torch."""
    return cuda.build(tmp_path_factory.mktemp("cuda"), os.environ.get("CUDA_ON_CPU_PYTHON", sys.executable))


@pytest.fixture
def python(built, node):
    def command(**switches):
        variables = {"GPUS": ",".join(GPUS), **switches}
        exports = " ".join(f"CUDA_ON_CPU_{name}={value}" for name, value in variables.items())
        return str(node.write("cuda-python", f'#!/bin/sh\n{exports} exec {built} "$@"\n'))

    node.write("cuda-python", "").chmod(0o755)
    return command


def ddp_probe(**arguments):
    argv = [sys.executable, "-m", "ansible_collections.gpufleet.driver.plugins.modules.ddp_probe"]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY / "collections")}
    given = json.dumps({"ANSIBLE_MODULE_ARGS": arguments})
    return json.loads(subprocess.run(argv, input=given, env=environment, capture_output=True, text=True).stdout)


def start_once(python, ranks=2):
    group = Group([Seat(uuid(index), bus(index)) for index in range(ranks)])
    report, found = Session(Options(python), None).start(group)
    return report, group, {"findings": [one.to_dict() for one in found]}


def test_the_module_passes_on_every_gpu(python):
    result = ddp_probe(python=python(), simulate=False)
    assert result["passed"], result
    seen = [(rank["device"], rank["uuid"], rank["params"], rank["loading_mode"]) for rank in result["ranks"]]
    assert seen == [(f"cuda:{index}", uuid(index), 34, "LAZY") for index in range(2)]
    assert all(rank["swept_bytes"] > rank["total_bytes"] / 2 for rank in result["ranks"])


def test_the_module_fails_on_one_wrong_sum_and_finds_that_each_gpu_works_alone(python):
    result = ddp_probe(python=python(FAULT="wrong_sum"), simulate=False)
    assert (result["passed"], codes(result)) == (False, {"collective_wrong"}), result
    assert "got 1 of 1024 sums wrong" in the(result, "collective_wrong")["message"]
    assert "cause_collective" in codes(result, "info")


def test_slices_run_alone_beside_whole_gpus(node, python, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # a login's must not hide them
    node.set_gpus({}, {}, mig(2))
    result = node.check(python=python(), expected_gpus=4)
    assert (codes(result), result["loading_mode"]) == (set(), "LAZY"), result["log"]
    assert set(result["evidence"]["rates"]) == {"node", uuid(0), uuid(1), "MIG-2-0", "MIG-2-1"}
    assert result["log"].count("[rank 0/1]") == 2


def test_a_gpu_at_half_speed_and_a_forced_loading_mode_fail(python):
    report, group, result = start_once(python(SLOW_DEVICE=1, FORCE_EAGER=1))
    assert codes(result) == {"loading_mode_wrong"}
    rates = Rates()
    rates.add(report, group)
    slow = list(rates.judge({uuid(1): rates.table[uuid(0)]}, simulate=False))
    assert {found.gpu for found in slow} == {bus(1)}
    dropped = {found.subject for found in slow if found.code == "rate_dropped"}
    assert dropped == {"matmul_tflop_s", "memory_gb_s", "host_to_device_gb_s"}


def test_memory_that_is_the_hosts_is_only_half_swept_and_the_share_is_told(python):
    report, _group, result = start_once(python(INTEGRATED=1), ranks=1)
    facts = report.ranks[0].facts
    assert (codes(result), 0.3 < facts["swept_bytes"] / facts["total_bytes"] < 0.5) == (set(), True)
    assert re.match(r"Only [34]\d% of the GPU's memory", the(result, "not_measured")["message"])


@pytest.mark.parametrize(("no_shared_memory", "keeps_off_the_network"), [("0", "1"), ("1", "0")])
def test_the_sites_network_settings_do_not_reach_nccl(node, no_shared_memory, keeps_off_the_network):
    node.write("site/torch/__init__.py", "import os\nprint(*map('='.join, os.environ.items()), sep='\\n')")
    site = f"NCCL_NET=gIB NCCL_NET_PLUGIN=ofi NCCL_SOCKET_IFNAME=ib0 NCCL_SHM_DISABLE={no_shared_memory}"
    log = node.check(python=f"{site} PYTHONPATH={node.root}/site {sys.executable}")["log"]
    forced = "NET=Socket NET_PLUGIN=none IB_DISABLE=1 SOCKET_IFNAME=lo RAS_ENABLE=0"
    forced += f" NET_DISABLE_INTRA={keeps_off_the_network}"
    assert {f"NCCL_{setting}" for setting in forced.split()} <= set(log.splitlines())


@pytest.fixture(scope="session")
def adapter_baselines():
    return []


@pytest.fixture
def over_adapters(node, python, adapter_baselines):
    """The evidence of a node with the incident's fault, which is taken once."""
    node.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE")
    if not adapter_baselines:
        adapter_baselines.append(node.check(python=python(NIC="IB", FAULT="ddp_lazy")))
    return adapter_baselines[0]


def only_the_nic_stage(python, baseline):
    """As after a probe that has passed."""
    session = Session(Options(python, timeout=120), None)
    session.outcome.ranks, session.outcome.torch = [{"stage": "done"}] * 2, baseline["evidence"]["torch"]
    group = Group([Seat(uuid(index), bus(index)) for index in range(2)])
    nic_stage.run_nic_stage(session, [group], Reading(), Evidence(**baseline["evidence"]))
    return session.outcome


def test_the_adapters_are_compared_across_the_cure_of_the_incident(node, python, over_adapters):
    assert (codes(over_adapters), over_adapters["evidence"]["nic"]["loading_mode"]) == ({"ddp_failed"}, "EAGER")
    assert sample_of(over_adapters).is_eager
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, limits[1]))  # too little for the stand-in's adapter
    try:
        result = node.check(python=python(NIC="IB"), baseline=over_adapters)
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)
    assert result["passed"], result
    assert len(changes_between(sample_of(over_adapters), sample_of(result))) == 5  # every rate has its pair
    seen, rates = result["evidence"]["nic"], result["evidence"]["rates"]["node"]
    assert (seen["transport"], seen["gpudirect"], seen["problem"]) == ("IB", {uuid(0): 1, uuid(1): 1}, None)
    assert rates["nic_all_reduce_gb_s"] == over_adapters["evidence"]["rates"]["node"]["nic_all_reduce_gb_s"]


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("nic_sockets", "rdma_lost", "falls back to Socket, and used IB"),
        ("nic_no_gpudirect", "gpudirect_lost", "0% of its network connections"),
        ("nic_wrong_sum", "nic_wrong", "got 1 of 4096 sums wrong"),
        ("nic_error", "nic_failed", "ibv_reg_mr failed with error Bad address"),
        ("nic_hang", "nic_failed", "hung: rank 0 at stage nic_all_reduce"),
        ("nic_slow", "rate_dropped", "50% of"),
    ],
)
def test_adapters_that_no_longer_work_fail(python, over_adapters, monkeypatch, fault, code, words):
    monkeypatch.setattr(nic_stage, "MEASUREMENTS", 1)
    if fault == "nic_hang":
        monkeypatch.setattr(sessions, "_stall_seconds", lambda _options: 5)
    outcome = only_the_nic_stage(python(NIC="IB", FAULT=fault), over_adapters)
    assert [(found.code, words in found.message) for found in outcome.findings] == [(code, True)], outcome


def test_the_sites_network_settings_reach_the_stage_through_the_adapters(node):
    node.write("site/torch/__init__.py", "import os\nprint(*map('='.join, os.environ.items()), sep='\\n')")
    site = "NCCL_NET=gIB NCCL_IB_HCA=mlx5 NCCL_SOCKET_IFNAME=ib0"
    python = f"{site} NCCL_P2P_DISABLE=0 NCCL_DEBUG=WARN PYTHONPATH={node.root}/site {sys.executable}"
    report, _found = Session(Options(python), None).start(Group([Seat()] * 2), nic=True)
    forced = "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_DEBUG=INFO"
    assert set(f"{site} {forced}".split()) <= set(report.log.splitlines())
    assert not re.search("NCCL_(IB_DISABLE|NET_PLUGIN)", report.log)


def test_a_wrong_libcuda_is_named(node, python, built):
    node.set_gpus({})
    result = node.check(python=python(INIT_ERROR=803))
    assert (codes(result), result["could_not_run"]) == ({"wrong_libcuda"}, True)
    assert f"{built.parent}/libcuda.so.1" in the(result, "wrong_libcuda")["message"]


@pytest.mark.parametrize(("devices", "failures"), [([A100], set()), ([K80, B200], {"torch_unusable"})])
def test_preflight_starts_no_cuda_and_knows_torchs_kernels(node, python, devices, failures):
    for index, device in enumerate(devices):
        node.add_pci(index, "nvidia", device=device)
    assert codes(node.check(python=python(), scope="preflight", expected_gpus=len(devices))) == failures


@pytest.mark.parametrize(
    ("start_up", "scope"),
    [
        ("import torch; torch.cuda.init()", "preflight"),
        ("import torch; torch.cuda.init()", "full"),
        ("import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)", "preflight"),
    ],
)
def test_a_python_that_starts_cuda_by_itself_is_named(node, python, start_up, scope):
    # The probe's program arrives as `-u -c TEXT ARGUMENTS`.
    program = f"{start_up}; import sys; exec(sys.argv.pop())"
    wrapper = node.tool("site-python", f'text=$3; shift 3; exec {python()} -u -c "{program}" "$@" "$text"')
    result = node.check(python=str(wrapper), scope=scope)
    assert (codes(result), result["could_not_run"]) == ({"cuda_started_early"}, True), result["log"]


def run_job(python, visible):
    staged = job.stage(request(python=python, expected_gpus=2))
    environment = {"CUDA_VISIBLE_DEVICES": visible, "CUDA_MODULE_LOADING": "EAGER"}
    subprocess.run(["/bin/sh", "-c", staged["script"]], env=environment, cwd="/", check=False)
    return job.collect(staged["token"])


def test_the_job_uses_the_gpus_that_slurm_gave_it(python):
    result = run_job(python(), "1,0")
    assert result["passed"], result
    assert result["log"].count("CUDA_MODULE_LOADING=LAZY") == 2


def test_a_job_with_too_few_gpus_fails(python):
    assert "was given 1 of 2 GPUs" in the(run_job(python(), "0"), "gpus_hidden")["message"]


@pytest.mark.parametrize(("fault", "status", "line"), [("none", 0, "[rank 1] done."), ("ddp_lazy", 1, INCIDENT)])
def test_the_lone_script_runs_under_torchrun(python, tmp_path, fault, status, line):
    shutil.copy(REPOSITORY / "ddp_poc.py", tmp_path)
    environment = {**os.environ, "PYTHON": python(GPUS=",".join(GPUS[:2]), FAULT=fault), "SLURM_JOB_NUM_NODES": "1"}
    argv = ["bash", str(REPOSITORY / "ddp_poc.sbatch")]
    done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, line in done.stdout, "device=cuda:1" in done.stdout) == (status, True, True), done


def test_the_trial_for_gpu_owners_runs_both_layouts(python):
    argv = [python(), "-m", "bench.gpu", "--runs=2"]
    done = subprocess.run(argv, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for layout in ("one rank for each GPU", "two ranks on one GPU"):
        assert f"0 false alarms in 2 checks with {layout}" in done.stdout
    assert done.stdout.count("3 x the all-reduce through the network adapters") == 2
    assert "x the whole check" in done.stdout, done.stderr
    assert (done.stdout.count("matmul_tflop_s"), done.stdout.count("all_reduce_gb_s")) == (3, 2)


def test_the_trial_needs_no_ansible_and_fails_without_torch(node):
    argv = [sys.executable, "-S", "-m", "bench.gpu.one_check"]
    given = json.dumps({"python": f"{sys.executable} -S"})
    done = subprocess.run(argv, cwd=REPOSITORY, input=given, capture_output=True, text=True, check=True)
    assert codes(json.loads(done.stdout)) == {"torch_unusable"}


def test_the_trial_fails_on_a_sick_node_and_says_why(node, python):
    node.set_gpus({"gpu_recovery_action": "Reset"})
    done = subprocess.run([python(), "-m", "bench.gpu"], cwd=REPOSITORY, capture_output=True, text=True)
    assert (done.returncode, "fail reset_required" in done.stdout, "MISSED" in done.stdout) == (1, True, True)


def test_the_trial_runs_in_a_container_that_has_one_of_the_hosts_gpus(node, python, monkeypatch):
    node.set_gpus({"fabric": "N/A"})
    for index in range(2):
        node.add_pci(index, "nvidia")
    node.add_pci(9, "nvidia-nvswitch", kind="0x068000")
    monkeypatch.setattr(trial.Series, "check", lambda _series, _limit: None)
    baseline = node.check(python=python())
    assert codes(baseline) == {"gpu_missing", "fabric_manager_down"}
    trial.start(trial.Series("one GPU", {}, baseline), 1)
    assert not node.read(baseline=baseline)["regressed"]
    with pytest.raises(trial.RunFailed):
        trial.start(trial.Series("no GPU", {}, node.check(python=python(INIT_ERROR=100))), 1)
