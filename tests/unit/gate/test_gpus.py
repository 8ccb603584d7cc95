"""What nvidia-smi says of a GPU, and the verdict on it."""

from __future__ import annotations

from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.smi import parse_capture

from tests.unit.gate.node import WIDTH, Node, bus, capture, codes, gpu_process, mig, the

VOLATILE = "ecc_errors/volatile"
SLOWDOWN = "clocks_event_reasons/clocks_event_reason_hw_slowdown"
OLD_ECC = "<single_bit><total>9</total></single_bit><double_bit><l2_cache>2</l2_cache><total>2</total></double_bit>"


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({VOLATILE: OLD_ECC}, 2),
        ({f"{VOLATILE}/sram_uncorrectable": "1", f"{VOLATILE}/dram_uncorrectable": "2"}, 3),
        ({f"{VOLATILE}/sram_uncorrectable_parity": "1", f"{VOLATILE}/sram_uncorrectable_secded": "4"}, 5),
        ({"ecc_errors/aggregate_uncorrectable_sram_sources/sram_l2": "7"}, 0),
        ({f"{VOLATILE}/dram_uncorrectable": "N/A"}, None),
        ({"ecc_errors": None}, None),
    ],
)
def test_uncorrected_errors_are_counted_once_in_every_layout(fields: dict[str, Any], count: int | None) -> None:
    assert parse_capture(capture(fields)).gpus[0].ecc_uncorrected_volatile == count


def test_the_kernel_module_version_is_preferred() -> None:
    text = capture({}).replace("<driver_version>", "<!-- note --><kmd_version>617.10</kmd_version><driver_version>")
    assert parse_capture(text).driver_version == "617.10"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({f"{VOLATILE}/dram_uncorrectable": "1"}, "ecc_uncorrected"),
        ({"remapped_rows/remapped_row_pending": "Yes"}, "remap_pending"),
        ({"remapped_rows/remapped_row_failure": "Yes"}, "remap_failed"),
        ({"retired_pages/pending_blacklist": "Yes"}, "retirement_pending"),
        ({"retired_pages/pending_blacklist": "No", "retired_pages/pending_retirement": "Yes"}, "retirement_pending"),
        ({"ecc_errors/tpc_repair_pending": "Yes"}, "repair_pending"),
        ({"ecc_errors/channel_repair_pending": "Yes"}, "repair_pending"),
        ({"ecc_errors/aggregate/sram_threshold_exceeded": "Yes"}, "memory_worn_out"),
        ({"ecc_errors/unrepairable_memory": "Yes"}, "memory_worn_out"),
        ({"gpu_recovery_action": "Drain and Reset"}, "reset_required"),
        ({"gpu_reset_status/reset_required": "Yes"}, "reset_required"),
        ({"remapped_rows": "GPU is lost"}, "gpu_lost"),
        ({f"{VOLATILE}/dram_uncorrectable": "Unknown Error"}, "gpu_unreadable"),
        ({f"{VOLATILE}/dram_uncorrectable": "-1"}, "gpu_unreadable"),
        ({f"{VOLATILE}/dram_uncorrectable": ""}, "gpu_unreadable"),
        ({"ecc_errors": "Timeout"}, "gpu_unreadable"),
        ({"remapped_rows/remapped_row_pending": "Maybe"}, "gpu_unreadable"),
        ({"uuid": None}, "gpu_unreadable"),
        ({"fabric/state": "In Progress", "fabric/status": "N/A"}, "fabric_not_ready"),
        ({"fabric/status": "Insufficient Resources"}, "fabric_unhealthy"),
        ({"fabric/health/summary": "Unhealthy"}, "fabric_unhealthy"),
        ({"fabric/health/bandwidth": "Degraded"}, "fabric_unhealthy"),
        ({SLOWDOWN: "Active"}, "hardware_slowdown"),
        (
            {"clocks_event_reasons": None, "clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown": "Active"},
            "hardware_slowdown",
        ),
        ({"compute_mode": "Prohibited"}, "compute_prohibited"),
        ({**mig(0), "mig_devices": "None"}, "mig_empty"),
        ({VOLATILE: "N/A", **mig(1), "mig_devices": mig(1)["mig_devices"].replace(">0<", ">2<")}, "ecc_uncorrected"),
    ],
)
def test_a_fault_fails_its_own_gpu(node: Node, fields: dict[str, Any], code: str) -> None:
    node.set_gpus({}, fields)
    result = node.read()
    assert (codes(result), the(result, code)["gpu"]) == ({code}, bus(1))


@pytest.mark.parametrize(
    ("fields", "warnings"),
    [
        ({}, set()),
        ({"gpu_reset_status/reset_required": "Requested functionality has been deprecated"}, set()),
        ({"power_smoothing": "Insufficient Permissions", "fb_memory_usage/total": "Insufficient Permissions"}, set()),
        ({"fabric/state": "N/A", "fabric/status": "N/A", "remapped_rows": "N/A"}, set()),
        ({"clocks_event_reasons/clocks_event_reason_sw_power_cap": "Active"}, set()),
        ({**gpu_process("C"), "processes/process_info/process_name": "a\x01b"}, set()),
        ({"ecc_errors/aggregate/dram_uncorrectable": "12"}, {"ecc_history"}),
        ({**mig(2), VOLATILE: "N/A"}, {"ecc_unknown"}),
        ({"ecc_mode/pending_ecc": "Disabled"}, {"mode_change_pending"}),
        ({WIDTH: "8x"}, {"links_uneven"}),
    ],
)
def test_what_a_working_gpu_may_show(node: Node, fields: dict[str, Any], warnings: set[str]) -> None:
    node.set_gpus({}, fields)
    result = node.read()
    assert (codes(result), codes(result, "warn")) == (set(), warnings)


def test_a_gpu_without_ecc_is_not_measured(node: Node) -> None:
    node.set_gpus({"ecc_mode": "N/A", "ecc_errors": "N/A"})
    assert "ECC was not measured" in the(node.read(), "not_measured")["message"]


def test_a_moment_of_slowdown_is_no_fault(node: Node) -> None:
    node.write("first", capture({SLOWDOWN: "Active"}, {}))
    node.tool("nvidia-smi", "cat first; cp capture first")
    assert node.read()["passed"]


def test_a_link_that_the_neighbours_have_must_be_up(node: Node) -> None:
    node.set_gpus({}, {}, {}, links=(18, 17, 0))
    failing = [(found["code"], found["gpu"]) for found in node.read()["findings"] if found["severity"] == "fail"]
    assert failing == [("nvlink_down", bus(1)), ("nvlink_down", bus(2))]


def test_a_pcie_card_may_lack_a_bridge(node: Node) -> None:
    node.set_gpus(*[{"product_name": "NVIDIA H100 PCIe", "fabric": None}] * 3, links=(4, 4, 0))
    result = node.read()
    assert (codes(result), the(result, "links_uneven")["gpu"]) == (set(), bus(2))


def test_slices_are_counted_as_slurm_counts_them(node: Node) -> None:
    node.set_gpus({}, mig(3))
    assert codes(node.read(expected_gpus=4), "warn") | codes(node.read(expected_gpus=4)) == set()
    assert codes(node.read(expected_gpus=5)) == {"gpu_count_low"}
    assert codes(node.read(expected_gpus=2), "warn") == {"gpu_count_high"}
