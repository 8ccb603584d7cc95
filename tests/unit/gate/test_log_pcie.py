from __future__ import annotations

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import kernel_log
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.host import Host, PciDevice
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.judge_log import judge_log
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.reading import Reading
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import LOADED, Node, bus, codes, the

ROOT_PORT, PORT, SWITCH = "00000000:10:01.0", "00000000:12:01.0", "00000000:06:00.0"
DEVICES = [
    PciDevice(bus(0), "gpu", "nvidia", True, 0x2330, (ROOT_PORT, "00000000:12:00.0")),
    PciDevice(bus(1), "gpu", "nvidia", True, 0x2330, (ROOT_PORT, PORT)),
    PciDevice(SWITCH, "switch", "nvidia-nvswitch", True, 0x22A3, ("00000000:00:02.0",)),
]
FATAL = "PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer, (Receiver ID)"
FROM = "pcieport 0000:10:01.0: AER: Uncorrectable (Non-Fatal) error message received from"


def firmware(severity: str, device: str) -> str:
    lines = ["event severity: recoverable", f" Error 0, type: {severity}", "  section_type: PCIe error"]
    return "\n".join(f"{{2}}[Hardware Error]: {line}" for line in [*lines, f"  device_id: {device}"])


def blamed(lines: str) -> list[str]:
    log = kernel_log.parse("".join(f"[ 80.1] {line}\n" for line in lines.split("\n")))
    found = list(judge_log(Reading(host=Host(pci=DEVICES), log=log)))
    assert {one.code for one in found} <= {"pcie_error"}
    return [one.gpu or one.subject for one in found]


@pytest.mark.parametrize(
    ("lines", "devices"),
    [
        (f"nvidia 0000:1b:00.0: {FATAL}", [bus(1)]),
        (f"nvidia 0000:1b:00.0: AER: {FATAL.replace('Uncorrected', 'Uncorrectable')}", [bus(1)]),
        (f"snd_hda_intel 0000:1b:00.1: {FATAL}", [bus(1)]),
        (f"pcieport 0000:12:01.0: {FATAL}", [bus(1)]),
        (f"pcieport 0000:10:01.0: {FATAL}", [bus(0), bus(1)]),
        (f"pcieport 0000:00:02.0: {FATAL}", [SWITCH]),
        (f"{FROM} 0000:1b:00.0", [bus(1)]),
        ("pcieport 0000:10:01.0: AER: Multiple Uncorrected (Fatal) error received: 0000:06:00.0", [SWITCH]),
        ("pcieport 0000:12:01.0: DPC: containment event, status:0x1f01 source:0x0000", [bus(1)]),
        ("dpc 0000:12:01.0:pcie210: DPC containment event, status:0x1f01 source:0x0000", [bus(1)]),
        (firmware("fatal", "0000:1b:00.0"), [bus(1)]),
        (firmware("recoverable", "0000:12:01.0"), [bus(1)]),
        (firmware("corrected", "0000:1b:00.0"), []),
        (firmware("recoverable", "0000:1c:00.0"), []),
        ("nvidia 0000:1b:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)", []),
        ("pcieport 0000:10:01.0: AER: Multiple Correctable error message received from 0000:1b:00.0", []),
        ("pcieport 0000:10:01.0: DPC: error containment capabilities: Int Msg #0, RPExt+ PoisonedTLP+", []),
        (f"{FROM} 0000:1c:00.0\nmlx5_core 0000:1c:00.0: {FATAL}", []),
        (f"pcieport 0000:12:02.0: {FATAL}\nnvme 0000:1d:00.0: AER: can't recover (no error_detected callback)", []),
    ],
)
def test_an_uncorrected_error_fails_the_devices_on_its_path(lines: str, devices: list[str]) -> None:
    assert blamed(lines) == devices


def test_without_sys_a_ports_error_fails_the_gpu_that_could_not_recover(node: Node) -> None:
    port = f"{LOADED}[ 80.1] pcieport 0000:10:01.0: {FATAL}\n"
    node.set_log(port)
    result = node.read()
    assert codes(result) == set()
    assert "0000:10:01.0" in the(result, "not_measured")["message"]
    node.set_log(f"{port}[ 80.2] nvidia 0000:1b:00.0: AER: can't recover (no error_detected callback)\n")
    assert the(node.read(), "pcie_error")["gpu"] == bus(1)


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.integers(0x18, 0x1D), st.integers(0, 1), st.integers(0, 7))
def test_a_root_port_is_not_blamed_for_the_error_that_it_passes_on(number: int, domain: int, function: int) -> None:
    gpus = [bus(number - 0x1A)] if domain == 0 and number in (0x1A, 0x1B) else []
    assert blamed(f"{FROM} {domain:04x}:{number:02x}:00.{function}") == gpus
