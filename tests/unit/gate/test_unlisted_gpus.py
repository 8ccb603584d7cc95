"""Faults that `nvidia-smi -q -x` does not show: a GPU that has no driver, and plain nvidia-smi's warnings."""

from __future__ import annotations

import pytest

from tests.unit.gate.node import LOADED, VERSION, Node, bus, codes, the

VGA = "0x030000"
REFUSED = (
    "[3.0] nvidia-nvlink: Nvlink Core is being initialized, major device number 510\n"
    "[3.1] NVRM: The NVIDIA GPU 0000:1c:00.0 (PCI ID: 10de:2330) installed in this system\n"
    f"      NVRM: is not supported by the NVIDIA {VERSION} driver release.\n"
    f"[3.2] NVRM: The NVIDIA probe routine failed for 1 device(s).\n{LOADED}"
)


def test_a_gpu_that_the_driver_refused_fails_with_the_kernels_reason(node: Node) -> None:
    node.add_pci(2, None)
    node.set_log(REFUSED)
    result = node.check()
    assert (result["passed"], the(result, "gpu_unbound")["gpu"]) == (False, bus(2))
    assert "is not supported by" in the(result, "gpu_unbound")["message"]


@pytest.mark.parametrize(
    ("driver", "kind", "device", "failures"),
    [
        (None, "0x030200", 0x2330, {"gpu_unbound"}),
        ("nouveau", "0x030200", 0x2330, {"other_driver_bound"}),
        ("vfio-pci", "0x030200", 0x2330, set()),
        ("nvgrace_gpu_vfio_pci", "0x030200", 0x2342, set()),
        ("pci-stub", "0x030200", 0x2330, set()),
        (None, "0x040300", 0x22BA, set()),  # a card's sound
        (None, VGA, 0x128B, set()),  # Kepler
        ("nouveau", VGA, 0x128B, set()),
        (None, "0x030200", 0x102D, {"gpu_unbound"}),  # a Kepler that computes
        (None, VGA, 0x1CB3, {"gpu_unbound"}),  # Pascal, which this driver supports
        (None, VGA, 0x2684, {"gpu_unbound"}),
        (None, VGA, 0, {"gpu_unbound"}),
    ],
)
def test_what_may_be_on_the_bus_unlisted(
    node: Node, driver: str | None, kind: str, device: int, failures: set[str]
) -> None:
    node.add_pci(2, driver, kind, device=device)
    assert codes(node.read()) == failures


@pytest.mark.parametrize(("refused", "failures"), [(1, set()), (2, {"driver_error"})])
def test_an_old_display_adapter_explains_one_failed_probe(node: Node, refused: int, failures: set[str]) -> None:
    node.add_pci(2, None, VGA, device=0x128B)
    node.set_log(REFUSED.replace("for 1 device", f"for {refused} device"))
    assert codes(node.read()) == failures


def test_the_open_module_leaves_a_pascal_display_adapter_alone(node: Node) -> None:
    node.add_pci(2, None, VGA, device=0x1CB3)
    node.write("proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {VERSION}")
    result = node.read()
    assert (codes(result), the(result, "display_adapter_unused")["gpu"]) == (set(), bus(2))


@pytest.mark.parametrize(("kept_for", "failures"), [("vfio-pci", set()), ("(null)", {"gpu_unbound"})])
def test_a_gpu_may_be_kept_for_a_guest(node: Node, kept_for: str, failures: set[str]) -> None:
    node.add_pci(2, None)
    node.write("sys/bus/pci/devices/0000:1c:00.0/driver_override", kept_for)
    assert codes(node.read()) == failures


def plain(node: Node, script: str) -> None:
    node.tool("nvidia-smi", f'echo >>calls; case "$1" in -q) cat capture;; nvlink) cat nvlink;; *) {script};; esac')


@pytest.mark.parametrize(
    ("script", "failures", "gpu"),
    [
        ("echo 'WARNING: infoROM is corrupted at gpu 0000:1B:00.0'; exit 14", {"inforom_corrupt"}, bus(1)),
        ("echo 'WARNING: infoROM is corrupted at gpu 0000:1B:00.0' >&2", {"inforom_corrupt"}, bus(1)),
        ("exit 14", {"inforom_corrupt"}, None),
        ("exit 8", {"power_cable"}, None),
        ("echo 'Unable to determine the device handle for GPU0000:1A:00.0: Unknown Error'", {"gpu_lost"}, bus(0)),
        ("exit 15", {"gpu_lost"}, None),
        ("echo 'WARNING: something'; exit 10", {"nvidia_smi_failed"}, None),
        ("kill -SEGV $$", {"nvidia_smi_failed"}, None),
        ("echo '|  0  77  C  ./infoROM is corrupted, GPU is lost  |'", set(), None),
        ("printf '+---+\\n| 77 a\\nGPU is lost\\nb |\\n+---+\\n'", set(), None),
        ("printf '+---+\\n| 0 |\\n+---+\\nWARNING: infoROM is corrupted\\n'", {"inforom_corrupt"}, None),
        ("cat capture", set(), None),
    ],
)
def test_plain_nvidia_smi_is_heard(node: Node, script: str, failures: set[str], gpu: str | None) -> None:
    plain(node, script)
    result = node.read()
    assert [(found["code"], found["gpu"]) for found in result["findings"] if found["severity"] == "fail"] == [
        (code, gpu) for code in failures
    ]


def test_a_warning_beside_the_document_counts(node: Node) -> None:
    node.write("capture", (node.root / "capture").read_text() + "WARNING: infoROM is corrupted at gpu 0000:1A:00.0\n")
    assert codes(node.read()) == {"inforom_corrupt"}


def test_an_unknown_warning_only_warns(node: Node) -> None:
    plain(node, "echo 'WARNING: something new'")
    assert (codes(node.read()), codes(node.read(), "warn")) == (set(), {"nvidia_smi_warning"})


def test_a_hang_is_waited_for_once_and_the_capture_is_kept(node: Node) -> None:
    plain(node, "exec sleep 600")
    result = node.check(timeout=1)
    assert (codes(result), result["probe_ran"], len(result["evidence"]["gpus"])) == ({"nvidia_smi_hung"}, False, 2)
    assert (node.root / "calls").read_text() == "\n" * 3


def test_the_side_queries_run_side_by_side(node: Node) -> None:
    meet = "touch {}; until [ -e {} ]; do sleep 0.01; done"
    cases = f"-q) cat capture;; nvlink) {meet.format('a', 'b')}; cat nvlink;; *) {meet.format('b', 'a')};;"
    node.tool("nvidia-smi", f'case "$1" in {cases} esac')
    assert node.read(timeout=20)["passed"]
