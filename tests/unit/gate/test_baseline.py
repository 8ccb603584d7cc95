"""The node beside its own baseline, and its GPUs beside each other."""

from __future__ import annotations

import json
import shutil
from typing import Any, Callable

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import check

from tests.unit.gate.node import LOADED, VERSION, WIDTH, Node, bus, codes, mig, the

AGGREGATE = "ecc_errors/aggregate/dram_uncorrectable"
PORT = "sys/class/infiniband/mlx5_0/ports/1/state"
MOUNTS = "filer:/home /home nfs4 rw 0 0\n"
NO_DRIVER = "exit 9"
RATES = {"matmul_tflop_s": 700.0, "memory_gb_s": 3000.0, "host_to_device_gb_s": 50.0, "all_reduce_gb_s": 300.0}


def at(share: float, rate: str, rank: str = "all") -> dict[str, Any]:
    return {"ranks": {rank: {"rates": {rate: RATES[rate] * share}}}}


@pytest.mark.parametrize(
    ("before", "after", "failures", "warnings"),
    [
        ({AGGREGATE: "4"}, {AGGREGATE: "4"}, set(), {"ecc_history"}),
        ({AGGREGATE: "4"}, {AGGREGATE: "5"}, {"ecc_rose"}, {"ecc_history"}),
        ({}, {AGGREGATE: "N/A"}, {"gpu_unreadable"}, set()),
        ({}, {"remapped_rows/remapped_row_unc": "1"}, {"ecc_rose"}, set()),
        ({"remapped_rows/remapped_row_pending": "Yes"}, {"remapped_rows/remapped_row_unc": "1"}, set(), set()),
        ({WIDTH: "8x"}, {WIDTH: "8x"}, set(), set()),
        ({}, {WIDTH: "8x"}, {"pcie_narrowed"}, set()),
        ({}, {"uuid": "GPU-another"}, {"gpu_disappeared"}, set()),
        ({}, {"ecc_mode/current_ecc": "Disabled", "ecc_mode/pending_ecc": "Disabled"}, {"ecc_mode_changed"}, set()),
        ({"ecc_mode/current_ecc": "Disabled"}, {}, set(), {"mode_changed"}),
        ({"ecc_mode": "GPU is lost", "compute_mode": "GPU is lost"}, {}, set(), set()),
        (mig(3), {}, {"mig_changed"}, set()),
        (mig(3), mig(2), {"mig_changed"}, set()),
        ({}, {"persistence_mode": "Disabled"}, set(), {"mode_changed"}),
        ({}, {"fabric": "N/A"}, {"fabric_not_ready"}, set()),
    ],
)
def test_a_gpu_is_compared_with_itself(
    node: Node, before: dict[str, str], after: dict[str, str], failures: set[str], warnings: set[str]
) -> None:
    node.set_gpus(before)
    baseline = node.read()
    node.set_gpus(after)
    result = node.read(baseline=baseline)
    assert (codes(result), codes(result, "warn"), result["regressed"]) == (failures, warnings, bool(failures))


def test_a_link_that_every_gpu_lost_is_seen(node: Node) -> None:
    mesh = [{"fabric": "N/A"}] * 2
    node.set_gpus(*mesh)
    baseline = node.read()
    node.set_gpus(*mesh, links=(16, 16))
    assert (codes(node.read()), codes(node.read(baseline=baseline))) == (set(), {"nvlink_down"})


def connect(node: Node) -> None:
    node.write(PORT, "4: ACTIVE")
    node.write("sys/module/nvidia_peermem/refcnt", "0")
    node.write("proc/mounts", MOUNTS)


def test_what_the_node_had_around_its_gpus_must_be_back(node: Node) -> None:
    connect(node)
    (node.root / "usr/lib64/libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
    baseline = node.read()
    node.write(PORT, "2: INIT")
    node.write("proc/mounts", "")
    shutil.rmtree(node.root / "sys/module/nvidia_peermem")
    (node.root / "usr/lib64/libnvidia-ml.so").unlink()
    result = node.read(baseline=baseline)
    assert (codes(result), codes(result, "warn")) == (
        {"infiniband_lost", "peermem_lost", "mount_lost"},
        {"library_lost"},
    )


@pytest.mark.parametrize("rate", RATES)
def test_a_halved_rate_fails_after_three_measurements(node: Node, rate: str) -> None:
    result = node.check(at(0.5, rate), baseline=node.check())
    assert (codes(result), result["regressed"], len(node.starts)) == ({"rate_dropped"}, True, 3)
    assert rate in result["findings"][0]["message"]


def test_a_rate_that_recovers_is_no_alarm(node: Node) -> None:
    result = node.check(at(0.3, "memory_gb_s"), at(0.9, "memory_gb_s"), baseline=node.check())
    assert (result["passed"], len(node.starts)) == (True, 2)


def test_a_failure_in_the_second_measurement_counts(node: Node) -> None:
    wrong = {"ranks": {"0": {"stage": "matmul", "error": "WrongResult: 1 of 9", "wrong": True}}}
    assert codes(node.check(at(0.3, "memory_gb_s", rank="1"), wrong)) == {"matmul_failed"}


def test_a_gpu_is_compared_only_with_neighbours_of_its_model(node: Node) -> None:
    assert the(node.check(at(0.5, "matmul_tflop_s", rank="1")), "rate_lagging")["gpu"] == bus(1)
    node.set_gpus({}, {"product_name": "NVIDIA L4"})
    assert node.check(at(0.2, "matmul_tflop_s", rank="1"))["passed"]


def test_rates_of_another_torch_or_of_a_simulation_are_not_compared(node: Node) -> None:
    for baseline in (node.check({"launcher": {"torch": "2.4.0"}}), node.check(simulate=True)):
        result = node.check(at(0.1, "matmul_tflop_s"), baseline=baseline)
        assert result["passed"]
        assert "not compared" in the(result, "not_measured")["message"]


def test_a_noisy_cpu_is_no_alarm(node: Node) -> None:
    baseline = node.check(simulate=True)
    assert node.check(at(0.2, "memory_gb_s"), simulate=True, baseline=baseline)["passed"]
    assert node.check(at(0.001, "all_reduce_gb_s"), simulate=True, baseline=baseline)["passed"]


def test_an_old_fault_is_no_regression_even_under_another_code(node: Node) -> None:
    node.set_gpus({}, {"remapped_rows/remapped_row_pending": "Yes"})
    ddp_fails = {"ranks": {"all": {"stage": "ddp_init", "error": "RuntimeError"}}}
    baseline = node.check(ddp_fails)
    assert all("preexisting" not in found for found in baseline["findings"])
    node.set_gpus({}, {"ecc_errors/volatile/dram_uncorrectable": "1"})
    result = node.check(ddp_fails, baseline=baseline)
    assert (codes(result), result["regressed"]) == ({"ecc_uncorrected", "ddp_failed"}, False)
    assert all(found["preexisting"] for found in result["findings"])


@pytest.mark.parametrize(("before", "after"), [("1a:00): 48,", "1b:00): 48,"), ("1a:00): 48,", "1a:00): 119,")])
def test_another_fault_or_another_gpu_is_a_regression(node: Node, before: str, after: str) -> None:
    node.set_log(f"{LOADED}NVRM: Xid (PCI:0000:{before}")
    baseline = node.read()
    node.set_log(f"{LOADED}NVRM: Xid (PCI:0000:{after}")
    assert node.read(baseline=baseline)["regressed"]


def test_what_a_blind_baseline_could_not_see_counts_as_new(node: Node) -> None:
    node.tool("nvidia-smi", NO_DRIVER)
    baseline = node.check()
    assert not node.check(baseline=baseline)["regressed"]
    node.set_gpus({}, {})
    assert node.check(baseline=baseline)["passed"]
    node.set_gpus({}, {"remapped_rows/remapped_row_pending": "Yes"})
    assert node.check(baseline=baseline)["regressed"]


def test_the_evidence_of_eight_gpus_is_small(node: Node) -> None:
    node.set_gpus(*[{}] * 8)
    assert len(json.dumps(node.check()["evidence"])) < 6000


@pytest.fixture
def naps(monkeypatch: pytest.MonkeyPatch) -> list[Callable[[], object]]:
    """What happens on the node during each wait. One wait too many is an error."""
    planned: list[Callable[[], object]] = []
    clock = type("Clock", (), {"monotonic": lambda: 0.0, "sleep": lambda _seconds: planned.pop(0)()})
    monkeypatch.setattr(check, "time", clock)
    return planned


def test_a_booting_node_is_waited_for(node: Node, naps: list[Callable[[], object]]) -> None:
    connect(node)
    node.set_gpus({}, mig(2))
    baseline = node.read()
    node.write(PORT, "1: DOWN")
    node.tool("nvidia-smi", NO_DRIVER)
    naps += [
        lambda: node.set_gpus({"fabric/state": "In Progress"}, mig(2)),
        lambda: node.set_gpus({}, {}),
        lambda: node.set_gpus({}, mig(2)),
        lambda: connect(node),
    ]
    assert (node.read(baseline=baseline, settle_timeout=60)["passed"], naps) == (True, [])


@pytest.mark.usefixtures("naps")
def test_nothing_is_waited_for_that_was_absent_or_cannot_heal(node: Node) -> None:
    node.set_gpus({"fabric/state": "In Progress"})
    assert codes(node.read(baseline=node.read(), settle_timeout=60)) == {"fabric_not_ready"}
    connect(node)
    baseline = node.read()
    node.write(PORT, "1: DOWN")
    node.install(None, None, VERSION)
    node.tool("nvidia-smi", NO_DRIVER)
    assert codes(node.read(baseline=baseline, settle_timeout=60)) == {"module_not_built", "infiniband_lost"}


def test_a_fabric_that_only_cuda_knows_about_is_waited_for(node: Node, naps: list[Callable[[], object]]) -> None:
    refused = {"ranks": {"all": {"stage": "context", "error": "CudaError: cuInit gave CUDA error 802"}}}
    baseline = node.check()
    assert codes(node.check(refused, {}, baseline=baseline)) == {"fabric_not_ready"}
    naps.append(lambda: None)
    assert node.check(refused, {}, baseline=baseline, settle_timeout=60)["passed"]


def test_the_wait_ends(node: Node) -> None:
    connect(node)
    baseline = node.read()
    node.write("proc/mounts", "")
    assert codes(node.read(baseline=baseline, settle_timeout=2)) == {"mount_lost"}
