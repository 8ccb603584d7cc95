"""NVLinks to the switches, their speed, and NVLink between nodes."""

from __future__ import annotations

from typing import Any

import pytest

from tests.unit.gate.node import Node, bus, codes, mig, the, uuid

UP, DOWN = "26.562 GB/s", "<inactive>"
NO_FABRIC = {"fabric": "N/A"}
RACK = {"fabric/clusterUuid": "0a1b2c3d-0000-0000-0000-00000000000e", "fabric/cliqueId": "7"}


def set_links(node: Node, *gpus: list[str]) -> None:
    text = ""
    for index, states in enumerate(gpus):
        text += f"GPU {index}: A GPU (UUID: {uuid(index)})\n"
        text += "".join(f"\t Link {number}: {state}\n" for number, state in enumerate(states))
        text += "" if states else "NVML: Unable to retrieve NVLink information as all links are inActive\n"
    node.write("nvlink", text)


def add_switch(node: Node) -> None:
    node.add_pci(9, "nvidia-nvswitch", kind="0x068000")
    node.add_process(40, "/usr/bin/nv-fabricmanager")


@pytest.mark.parametrize(
    ("name", "fields", "count", "links", "failures"),
    [
        ("H100 80GB HBM3", {}, 2, [UP] * 17 + [DOWN], {"nvlink_down"}),
        ("H100 80GB HBM3", {}, 2, [UP] * 17, {"nvlink_down"}),
        ("H200", {}, 2, [], {"nvlink_down"}),
        ("H100 80GB HBM3", {}, 2, ["13.281 GB/s"] * 18, {"nvlink_slow"}),
        ("H800", {}, 2, [UP] * 8, set()),
        ("H800", {}, 2, [UP] * 8 + [DOWN] * 10, set()),
        ("H800", {}, 2, [UP] * 7, {"nvlink_down"}),
        ("Z900", {}, 2, [UP] * 12, set()),
        ("Z900", {}, 2, [UP] * 11 + [DOWN], {"nvlink_down"}),
        ("Z900", {}, 2, [], {"nvlink_down"}),
        ("B200", {}, 2, ["50 GB/s"] * 4 + ["Sleep"] * 14, set()),
        ("H100 80GB HBM3", mig(2), 2, [], set()),
        ("H100 80GB HBM3", {}, 1, [], set()),
        ("GB200", RACK, 1, [], {"nvlink_down"}),
        ("GH200 120GB", {}, 2, [UP] * 6, set()),
        ("H100 PCIe", NO_FABRIC, 2, [UP] * 12 + [DOWN] * 6, set()),
        ("H100 NVL", {}, 2, [UP] * 12 + [DOWN] * 6, set()),
        ("RTX A6000", NO_FABRIC, 2, ["14.062 GB/s"] * 4, set()),
    ],
)
def test_links_that_are_alike_on_every_gpu(
    node: Node, name: str, fields: dict[str, Any], count: int, links: list[str], failures: set[str]
) -> None:
    node.set_gpus(*[{"product_name": f"NVIDIA {name}", **fields}] * count)
    set_links(node, *[links] * count)
    assert codes(node.read()) == failures


@pytest.mark.parametrize(
    ("name", "failures"),
    [
        *((name, {"nvlink_down"}) for name in ("A100-SXM4-40GB", "H100 80GB HBM3", "H200", "GH200 120GB")),
        *((name, set()) for name in ("H100 PCIe", "H200 NVL", "A800 40GB Active", "RTX A6000")),
    ],
)
def test_without_switches_only_a_card_may_have_no_links(node: Node, name: str, failures: set[str]) -> None:
    node.set_gpus(*[{"product_name": f"NVIDIA {name}", **NO_FABRIC}] * 4)
    set_links(node, *[[UP] * 12] * 3, [])
    assert codes(node.read()) == failures


def test_before_hopper_only_the_bus_shows_the_switches(node: Node) -> None:
    board, display = ({"product_name": name, **NO_FABRIC} for name in ("NVIDIA A100-SXM4-80GB", "NVIDIA T400"))
    node.set_gpus(board, board, display)
    add_switch(node)
    set_links(node, *[["25 GB/s"] * 12] * 2, [])
    assert node.read()["passed"]
    set_links(node, *[["25 GB/s"] * 10 + [DOWN] * 2] * 2, [])
    assert codes(node.read()) == {"nvlink_down"}
    node.write("proc/driver/nvidia/params", "NvLinkDisable: 1\n")
    assert node.read()["passed"]


@pytest.mark.parametrize("listing", ["", "garbage\n", f"GPU 0: A GPU (UUID: {uuid(0)})\n" + f"Link 0: {UP}\n" * 18])
def test_links_that_cannot_be_read_fail_beside_switches(node: Node, listing: str) -> None:
    add_switch(node)
    node.write("nvlink", listing)
    assert codes(node.read()) == {"nvidia_smi_unreadable"}


def test_speeds_are_compared_with_the_neighbours_and_the_baseline(node: Node) -> None:
    set_links(node, *[["53.125 GB/s"] * 18] * 2)
    baseline = node.read()
    set_links(node, *[["50 GB/s"] * 18] * 2)
    assert node.read(baseline=baseline)["passed"]
    set_links(node, ["50 GB/s"] * 18, ["50 GB/s"] * 17 + ["25 GB/s"])
    assert the(node.read(), "nvlink_slow")["gpu"] == bus(1)
    set_links(node, *[["25 GB/s"] * 18] * 2)
    assert (codes(node.read()), codes(node.read(baseline=baseline))) == (set(), {"nvlink_slow"})


@pytest.mark.parametrize(
    ("before", "after", "failures"),
    [
        (RACK, RACK, set()),
        (RACK, {**RACK, "fabric/cliqueId": "8"}, {"nvlink_domain_changed"}),
        (RACK, {**RACK, "fabric/clusterUuid": "00000000-0000-0000-0000-000000000000"}, {"nvlink_domain_changed"}),
        (RACK, {"fabric/state": "In Progress"}, {"fabric_not_ready"}),
        ({"fabric/clusterUuid": "00000000-0000-0000-0000-000000000000"}, {"fabric/cliqueId": "32766"}, set()),
        ({}, RACK, set()),
    ],
)
def test_a_gpu_stays_in_its_nvlink_domain(
    node: Node, before: dict[str, str], after: dict[str, str], failures: set[str]
) -> None:
    node.set_gpus(before)
    baseline = node.read()
    node.set_gpus(after)
    assert codes(node.read(baseline=baseline)) == failures


def test_imex_must_have_the_drivers_version_where_it_is_used(node: Node) -> None:
    node.tool("nvidia-imex", "echo 'IMEX version is: 570.124.04'")
    assert node.read()["passed"]
    node.set_gpus(RACK)
    assert codes(node.read()) == {"imex_mismatch"}
