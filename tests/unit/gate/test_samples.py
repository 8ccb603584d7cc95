"""Real captures and logs, where they lie beside the checkout."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import passed
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.judge import judge_reading
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.reading import take_reading

from tests.unit.gate.node import LOADED, REPOSITORY, VERSION, Node, codes

SAMPLES = REPOSITORY.parent / "shared/samples"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real samples are absent")


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("nvidia-smi/*.xml")))
def test_a_capture_gives_its_values_and_verdict(bare_node: Node, name: str) -> None:
    expected = json.loads((SAMPLES / "nvidia-smi/expected.json").read_text()).get(name, {"fails": False})
    reading = take_reading(30, str(bare_node.tool("player", f"/bin/cat {SAMPLES}/nvidia-smi/{name}")))
    assert passed(judge_reading(reading)) != expected["fails"], judge_reading(reading)
    if "gpus" in expected:
        assert reading.driver_version == expected["driver_version"]
        keys = expected["gpus"][0]
        assert [{key: asdict(gpu)[key] for key in keys} for gpu in reading.gpus] == expected["gpus"]
        assert [gpu.unreadable for gpu in reading.gpus if gpu.unreadable] == []


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("nvidia-smi/r*.xml")))
def test_a_capture_has_not_changed_since_itself(node: Node, name: str) -> None:
    node.write("capture", (SAMPLES / "nvidia-smi" / name).read_bytes())
    baseline = node.read()
    result = node.read(baseline=baseline)
    assert [found["message"] for found in result["findings"]] == [found["message"] for found in baseline["findings"]]
    assert not result["regressed"]


@pytest.mark.parametrize(
    ("name", "failures"), [("dmesg-healthy-h100.log", set()), ("dmesg-xid-119.log", {"xid_firmware", "reset_required"})]
)
def test_a_kernel_log_gives_its_verdict(node: Node, name: str, failures: set[str]) -> None:
    node.set_log((SAMPLES / "logs" / name).read_bytes())
    assert codes(node.read()) == failures


def test_nccl_on_a_duplicate_gpu_fails(node: Node) -> None:
    assert codes(node.check({"say": (SAMPLES / "logs/nccl-duplicate-gpu.log").read_text()})) == {"nccl_warning"}


def test_the_loaded_version_is_read_from_proc(node: Node) -> None:
    node.write("sys/module/nvidia/version", "")
    node.write("proc/driver/nvidia/version", (SAMPLES / "logs/proc-driver-nvidia-version.txt").read_bytes())
    assert node.read()["driver_version"] == "580.178.04"


REPORTS = SAMPLES.parent / "faults/inputs"
CASES = json.loads((REPORTS / "index.json").read_text()) if REPORTS.is_dir() else []


def play(node: Node, folder: Path, **params: Any) -> dict[str, Any]:
    def text(name: str, default: str = "") -> str:
        return (folder / name).read_text() if (folder / name).exists() else default

    for top in ("etc", "usr"):
        shutil.rmtree(node.root / top, ignore_errors=True)
    node.install(VERSION, VERSION, VERSION)
    if (folder / "root").exists():
        shutil.copytree(folder / "root", node.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    node.write("capture", text("smi.xml"))
    node.write("plain", text("plain.txt"))
    node.tool("nvidia-smi", f'case "$1" in -q) cat capture;; "") cat plain; exit {text("plain.rc", "0")};; esac')
    node.set_log(text("kernel.log", LOADED))
    return node.check({"say": text("probe.log")}, **params)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_case_from_a_public_report_gives_its_verdict(node: Node, case: dict[str, Any]) -> None:
    folder = REPORTS / case["name"]
    baseline = play(node, folder / "before") if (folder / "before").exists() else None
    assert not baseline or baseline["passed"]
    result = play(node, folder, baseline=baseline, **case.get("options", {}))
    print(codes(result))
    assert result["passed"] == (case["right"] == "pass"), result["findings"]
