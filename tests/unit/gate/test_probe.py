"""Starting, judging and diagnosing the probe, with a scripted Python in place of torch."""

from __future__ import annotations

import os
import pwd
import sys
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.probe import command

from tests.unit.gate.node import LOADED, Node, bus, capture, codes, gpu_process, mig, the, uuid

HEALTHY: dict[str, Any] = {}
BROKEN_DDP = {"ranks": {"all": {"stage": "ddp_init", "error": "RuntimeError: unhandled system error"}}}
MPS_SERVER = ("C", "/usr/bin/nvidia-cuda-mps-server")
HUNG = {"ranks": {"all": {"stage": "all_reduce"}}}


def rank_one(**changes: Any) -> dict[str, Any]:
    return {"ranks": {"1": changes}}


def test_a_healthy_node_is_probed_once_on_every_gpu_under_lazy(node: Node) -> None:
    result = node.check(expected_gpus=2)
    assert (result["findings"], result["passed"], result["probe_ran"], result["loading_mode"]) == (
        [],
        True,
        True,
        "LAZY",
    )
    (start,) = node.starts
    assert start["plan"]["devices"] == [uuid(0), uuid(1)]
    assert start["environment"]["NCCL_DEBUG"] == "WARN"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (rank_one(facts={"params": 6}), "probe_incomplete"),
        (rank_one(facts={"loss": None}), "probe_incomplete"),
        (rank_one(facts={"device": "cpu"}), "probe_incomplete"),
        (rank_one(facts={"uuid": uuid(0)}), "probe_incomplete"),
        (rank_one(rates={"memory_gb_s": float("nan")}), "probe_incomplete"),
        (rank_one(facts={"loading_mode": "EAGER"}), "loading_mode_wrong"),
        (rank_one(facts={"swept_bytes": 89 << 20}), "memory_not_swept"),
        (rank_one(unkillable=True), "rank_unkillable"),
        ({"launcher": {"torch": 2}, "exit": 0}, "torch_unusable"),
        ({"exit": 0}, "probe_incomplete"),
        ({"exit": 3}, "probe_incomplete"),
    ],
)
def test_a_gap_in_the_evidence_fails(node: Node, script: dict[str, Any], code: str) -> None:
    assert codes(node.check(script)) == {code}


@pytest.mark.parametrize("python", ["true", "/no/such/python", "echo '[rank 0] done.' #", "sleep 600 #"])
def test_a_command_that_is_no_python_cannot_pass(node: Node, python: str) -> None:
    result = node.check(python=python, timeout=1 if "sleep" in python else 60)
    assert (codes(result), result["could_not_run"]) == ({"python_failed"}, True)


def test_a_python_without_torch_is_an_environment_fault(node: Node) -> None:
    result = node.check(python=f"{sys.executable} -IS")
    assert "No module named 'torch'" in the(result, "torch_unusable")["message"]
    assert result["could_not_run"]


def test_shell_functions_come_from_the_login_profile(node: Node) -> None:
    Path(os.environ["HOME"], ".bash_profile").write_text(
        "module() { export LOADED=$2; }\nexport CUDA_MODULE_LOADING=EAGER"
    )
    assert node.check(python=f"module load pytorch && {node.scripted_python({})}")["passed"]
    assert node.starts[0]["environment"]["LOADED"] == "pytorch"


@pytest.mark.parametrize(
    ("error", "code", "environment"),
    [
        ("CudaError: cuInit gave CUDA error 802 (CUDA_ERROR_SYSTEM_NOT_READY)", "fabric_not_ready", False),
        ("CudaError: cuInit gave CUDA error 999 (CUDA_ERROR_UNKNOWN)", "cuda_unknown_error", False),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "ecc_uncorrected", False),
        ("CudaError: cuDevicePrimaryCtxRetain gave CUDA error 46 (DEVICE_UNAVAILABLE)", "context_failed", False),
        ("CudaError: cuInit gave CUDA error 804 (CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)", "wrong_libcuda", True),
        ("OSError: libcuda.so.1: cannot open shared object file", "wrong_libcuda", True),
        ("CudaError: cuInit gave CUDA error 100 (CUDA_ERROR_NO_DEVICE)", "gpus_hidden", True),
        ("RuntimeError: The NVIDIA driver on your system is too old (found version 11040)", "torch_too_new", True),
        ("RuntimeError: Cannot re-initialize CUDA in forked subprocess", "cuda_started_early", True),
        ("RuntimeError: CUDA error: no kernel image is available for execution", "torch_unusable", True),
    ],
)
def test_cuda_errors_are_told_apart(node: Node, error: str, code: str, environment: bool) -> None:
    result = node.check({"ranks": {"all": {"stage": "context", "error": error}}})
    assert (codes(result), result["could_not_run"]) == ({code}, environment)


def test_a_libcuda_from_a_broken_driver_does_not_keep_the_node_from_its_update(node: Node) -> None:
    (node.root / "usr/lib64/libcuda.so.1").unlink()
    result = node.check({"ranks": {"all": {"stage": "context", "error": "OSError: libcuda.so.1: cannot open"}}})
    assert (result["passed"], result["could_not_run"]) == (False, False)


@pytest.mark.parametrize(
    ("scripts", "cause", "gpu"),
    [
        ([BROKEN_DDP, HEALTHY], "cause_lazy_loading", None),
        ([HUNG, HUNG, HEALTHY], "cause_peer_to_peer", None),
        ([BROKEN_DDP, BROKEN_DDP, BROKEN_DDP, HEALTHY], "cause_collective", None),
        ([HUNG, HUNG, HUNG, rank_one(stage="training_step")], "cause_one_gpu", bus(1)),
        ([BROKEN_DDP, {"launcher": {"torch": 2}, "exit": 0}], "cause_unknown", None),
        ([BROKEN_DDP] * 4, "cause_unknown", None),
    ],
)
def test_a_retry_explains_and_never_passes(node: Node, scripts: list[Any], cause: str, gpu: str | None) -> None:
    result = node.check(*scripts)
    assert codes(result) == {"rank_hung" if scripts[0] is HUNG else "ddp_failed"}
    assert (codes(result, "info"), the(result, cause)["gpu"], result["loading_mode"]) == ({cause}, gpu, "LAZY")
    tried = [
        (
            start["environment"]["CUDA_MODULE_LOADING"],
            "NCCL_P2P_DISABLE" in start["environment"],
            start["plan"]["alone"],
        )
        for start in node.starts
    ]
    order = [("LAZY", False, False), ("EAGER", False, False), ("LAZY", True, False), ("LAZY", False, True)]
    assert tried == order[: len(scripts)] + [order[1]] * (cause == "cause_lazy_loading")  # for its rates


@pytest.mark.parametrize(("measuring", "has_rates"), [({}, True), (BROKEN_DDP, False), (HUNG, False)])
def test_a_node_that_needs_eager_is_measured_so_and_that_changes_no_finding(
    node: Node, measuring: dict[str, Any], has_rates: bool
) -> None:
    result = node.check(BROKEN_DDP, {}, measuring)
    assert [found["code"] for found in result["findings"]] == ["ddp_failed", "cause_lazy_loading"]
    assert (bool(result["evidence"]["rates"]), result["evidence"]["probe_finished"]) == (has_rates, False)
    assert [start["plan"]["stress"] for start in node.starts] == [True, False, True]


def test_a_simulated_probe_is_not_measured_under_eager(node: Node) -> None:
    result = node.check(BROKEN_DDP, {}, simulate=True)
    assert ("cause_lazy_loading" in codes(result, "info"), len(node.starts)) == (True, 2)


@pytest.mark.parametrize(
    "killed",
    [
        {"run": "kill -KILL $PPID"},
        {"run": "kill -TERM $PPID"},
        {"exit": 137},
        {
            "say": "NCCL WARN Connection closed by remote peer",
            "ranks": {"0": BROKEN_DDP["ranks"]["all"], "1": {"stage": "ddp_init", "died": -9}},
        },
    ],
)
def test_a_killed_probe_is_repeated_and_the_driver_is_not_blamed(node: Node, killed: dict[str, Any]) -> None:
    assert (node.check(killed, HEALTHY)["findings"], len(node.starts)) == ([], 2)
    result = node.check(killed)
    assert (codes(result), result["could_not_run"], len(node.starts)) == ({"probe_killed"}, True, 3)


@pytest.mark.parametrize("scope", ["preflight", "full"])
def test_a_kill_before_torch_is_imported_is_not_put_down_to_torch(node: Node, scope: str) -> None:
    assert codes(node.check(python="kill -KILL $$ #", scope=scope)) == {"probe_killed"}


def test_a_kill_hides_no_fault_that_was_found_before_it(node: Node) -> None:
    ranks = {"0": {"stage": "matmul", "error": "WrongResult", "wrong": True}, "1": {"stage": "memory", "died": -9}}
    assert codes(node.check({"ranks": ranks}, HEALTHY)) == {"matmul_failed", "probe_killed"}


WRONG_SUM = {"ranks": {"all": {"stage": "all_reduce", "error": "WrongResult", "wrong": True}}}
CRASH = rank_one(stage="ddp_init", died=-11)


@pytest.mark.parametrize(
    ("before", "after", "worse"),
    [
        ([BROKEN_DDP, HEALTHY], [BROKEN_DDP, HEALTHY], False),
        ([BROKEN_DDP, HEALTHY], [HUNG, HEALTHY], False),
        ([BROKEN_DDP], [BROKEN_DDP], False),
        ([BROKEN_DDP, HEALTHY], [HUNG], True),
        ([BROKEN_DDP, HEALTHY], [BROKEN_DDP], True),
        ([BROKEN_DDP, HEALTHY], [BROKEN_DDP, BROKEN_DDP, HEALTHY], True),
        ([CRASH, HEALTHY], [CRASH], True),
        ([BROKEN_DDP], [WRONG_SUM], True),
    ],
)
def test_a_ddp_fault_is_the_old_one_only_with_the_old_cause(node: Node, before: Any, after: Any, worse: bool) -> None:
    result = node.check(*after, baseline=node.check(*before))
    assert (result["passed"], result["regressed"]) == (False, worse)


def test_a_baseline_that_names_only_the_family_still_knows_the_incident(node: Node) -> None:
    baseline = node.check(BROKEN_DDP, HEALTHY)
    baseline["evidence"]["faults"] = ["ddp", "info cause_lazy_loading"]
    assert not node.check(BROKEN_DDP, HEALTHY, baseline=baseline)["regressed"]
    assert node.check(HUNG, baseline=baseline)["regressed"]


def test_ecc_is_read_after_the_sweep(node: Node) -> None:
    errors = {"ecc_errors/volatile/dram_uncorrectable": "1", "ecc_errors/aggregate/dram_uncorrectable": "1"}
    node.write("later", capture({}, errors))
    assert codes(node.check({"run": "cp later capture"})) == {"ecc_uncorrected", "ecc_rose"}


def test_a_fault_stands_even_if_the_second_reading_lacks_it(node: Node) -> None:
    node.write("later", capture({}, {}))
    node.set_gpus({}, {"gpu_recovery_action": "Reset"})
    assert codes(node.check({"run": "cp later capture"})) == {"reset_required"}


@pytest.mark.parametrize("occupant", ["node_busy", "gpu_in_use"])
def test_nothing_starts_on_a_node_that_is_in_use(node: Node, occupant: str) -> None:
    if occupant == "node_busy":
        node.add_process(50, "slurmstepd: [12.batch]")
    else:
        node.set_gpus({}, gpu_process("C"))
    result = node.check(commands=[f"touch {node.root}/ran"])
    assert (codes(result), result["could_not_run"], result["probe_ran"]) == ({occupant}, True, False)
    assert (node.starts, (node.root / "ran").exists()) == ([], False)
    only_read = node.check(scope="auto")
    assert (only_read["passed"], codes(only_read, "info"), node.starts) == (True, {"probe_not_run"}, [])


def test_daemons_that_are_no_jobs_do_not_count(node: Node) -> None:
    node.add_process(50, "/usr/sbin/slurmstepd infinity")
    node.add_process(51, "slurmstepd: [12.batch]", nested=True)
    node.set_gpus({}, gpu_process("G"))
    assert node.check(scope="auto")["probe_ran"]


@pytest.mark.parametrize(
    ("processes", "device", "failures"),
    [
        ([MPS_SERVER], 0x2330, set()),
        ([MPS_SERVER, ("M+C", "python")], 0x2330, {"gpu_in_use"}),
        ([MPS_SERVER], 0x15F8, {"gpu_in_use"}),  # a P100 does not show the clients
    ],
)
def test_only_the_clients_of_an_mps_server_count(node: Node, processes: Any, device: int, failures: set[str]) -> None:
    entry = "<process_info><pid>7</pid><type>{}</type><process_name>{}</process_name></process_info>"
    node.set_gpus({"processes": "".join(entry.format(*process) for process in processes)})
    node.add_pci(0, "nvidia", device=device)
    assert codes(node.check()) == failures


def test_the_probe_gives_way_to_a_job_that_starts(node: Node) -> None:
    node.add_process(50, "slurmstepd: [12.batch]")
    (node.root / "proc").rename(node.root / "later")
    result = node.check({"run": "mv later proc; sleep 600"})
    assert (codes(result), result["could_not_run"], len(node.starts)) == ({"node_busy"}, True, 1)


def test_slices_run_alone_and_the_report_says_so(node: Node) -> None:
    node.set_gpus(mig(2), {}, {})
    result = node.check(expected_gpus=4)
    plans = [(start["plan"]["devices"], start["plan"]["alone"]) for start in node.starts]
    assert plans == [([uuid(1), uuid(2)], False), (["MIG-0-0", "MIG-0-1"], True)]
    assert result["passed"]
    assert "between MIG slices" in the(result, "not_measured")["message"]


def test_slices_that_cannot_be_named_fail(node: Node) -> None:
    node.set_gpus(mig(2), {})
    node.write("listing", "")
    assert codes(node.check()) == {"gpu_missing"}


@pytest.mark.parametrize(("mode", "ranks"), [("Default", 2), ("Exclusive_Process", 1)])
def test_ranks_share_a_gpu_only_where_it_allows(node: Node, mode: str, ranks: int) -> None:
    node.set_gpus({"compute_mode": mode})
    result = node.check(ranks=2)
    assert (result["passed"], node.starts[0]["plan"]["ranks"]) == (True, ranks)
    assert ("exclusive-process" in str(result["findings"])) == (ranks == 1)


def test_a_gpu_without_a_rank_is_reported(node: Node) -> None:
    assert the(node.check(ranks=1), "gpu_not_probed")["gpu"] == bus(1)


def test_an_unknown_user_is_an_environment_fault(node: Node) -> None:
    result = node.check(user="no-such-user")
    assert (codes(result), result["could_not_run"], node.starts) == ({"user_unusable"}, True, [])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_user_gets_its_own_identity_and_cache(node: Node, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ROOTS_SECRET", "leaked")
    nobody = pwd.getpwnam("nobody")
    assert node.check(python='echo "$(id -u) $HOME $ROOTS_SECRET." #', user="nobody")["log"] == (
        f"{nobody.pw_uid} {nobody.pw_dir} ."
    )
    cache = Path(command.bytecode_folder(nobody, create=False) or "")
    assert (cache.owner(), cache.parent.owner(), cache.stat().st_mode & 0o77) == ("nobody", "root", 0)
    assert command.bytecode_folder(None, create=True) != str(cache)


def test_a_cache_that_others_could_change_is_not_used(node: Node) -> None:
    Path(command.bytecode_folder(None, create=True) or "").parent.chmod(0o777)
    assert command.bytecode_folder(None, create=True) is None


def test_check_mode_creates_no_cache(node: Node) -> None:
    assert node.check(check_mode=True)["probe_ran"]
    assert command.bytecode_folder(None, create=False) is None


def test_the_same_lockup_in_the_closed_module_is_not_new_under_another_number(node: Node) -> None:
    lockup = "watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [x:1]\nRIP: 0010:_nv{}rm+0x1/0x9 [nvidia]\n"
    node.set_log(LOADED + lockup.format("012345"))
    baseline = node.read()
    node.set_log(LOADED + lockup.format("054321"))
    assert the(node.read(baseline=baseline), "kernel_oops")["preexisting"]
