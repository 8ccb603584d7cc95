"""A made-up node: files under a private root, and stand-ins for its tools."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any, Iterable

from ansible_collections.gpufleet.driver.plugins.module_utils.gate.arguments import probe_arguments, request_from
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.check import Request, check
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.preflight import preflight

REPOSITORY = Path(__file__).resolve().parents[3]
INJECTED = Path(__file__).with_name("injected")
VERSION = "580.105.08"
LOADED = f"[    4.1] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {VERSION}  Release Build\n"
WIDTH = "pci/pci_gpu_link_info/link_widths/current_link_width"
HEALTHY = {
    "product_name": "NVIDIA H100 80GB HBM3",
    "persistence_mode": "Enabled",
    "compute_mode": "Default",
    "mig_mode/current_mig": "Disabled",
    "mig_mode/pending_mig": "Disabled",
    "gpu_recovery_action": "None",
    WIDTH: "16x",
    "clocks_event_reasons/clocks_event_reason_gpu_idle": "Active",
    "clocks_event_reasons/clocks_event_reason_hw_slowdown": "Not Active",
    "ecc_mode/current_ecc": "Enabled",
    "ecc_mode/pending_ecc": "Enabled",
    "ecc_errors/volatile/dram_correctable": "3",
    "ecc_errors/volatile/dram_uncorrectable": "0",
    "ecc_errors/aggregate/dram_uncorrectable": "0",
    "remapped_rows/remapped_row_unc": "0",
    "remapped_rows/remapped_row_pending": "No",
    "remapped_rows/remapped_row_failure": "No",
    "fabric/state": "Completed",
    "fabric/status": "Success",
    "fabric/cliqueId": "0",
}
SLICE = (
    "<mig_device><device_attributes><shared><multiprocessor_count>14</multiprocessor_count></shared>"
    "</device_attributes><ecc_error_count><volatile_count><sram_uncorrectable>0</sram_uncorrectable>"
    "</volatile_count></ecc_error_count></mig_device>"
)


def mig(slices: int) -> dict[str, str]:
    return {"mig_mode/current_mig": "Enabled", "mig_mode/pending_mig": "Enabled", "mig_devices": SLICE * slices}


def gpu_process(kind: str) -> dict[str, str]:
    fields = {"pid": "77", "type": kind, "process_name": "leftover"}
    return {f"processes/process_info/{tag}": value for tag, value in fields.items()}


def bus(index: int) -> str:
    return f"00000000:{0x1A + index:02X}:00.0"


def uuid(index: int) -> str:
    return f"GPU-00000000-0000-0000-0000-{index:012x}"


def _elements(fields: dict[str, str | None]) -> str:
    """A value for a whole subtree replaces its leaves, and None leaves it out."""
    xml = ""
    for tag in dict.fromkeys(path.split("/")[0] for path in fields):
        below = {path[len(tag) + 1 :]: value for path, value in fields.items() if path.startswith(f"{tag}/")}
        inside = fields[tag] if tag in fields else _elements(below)
        xml += "" if inside is None else f"<{tag}>{inside}</{tag}>\n"
    return xml


def capture(*gpus: dict[str, Any], attached: int | None = None) -> str:
    blocks = "".join(
        f'<gpu id="{bus(index)}">\n{_elements({"uuid": uuid(index), **HEALTHY, **changes})}</gpu>\n'
        for index, changes in enumerate(gpus)
    )
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>\n'
        f"<driver_version>{VERSION}</driver_version><attached_gpus>{attached or len(gpus)}</attached_gpus>\n"
        f"{blocks}</nvidia_smi_log>\n"
    )


def codes(result: dict[str, Any], severity: str = "fail") -> set[str]:
    return {found["code"] for found in result["findings"] if found["severity"] == severity}


def the(result: dict[str, Any], code: str) -> dict[str, Any]:
    (found,) = (found for found in result["findings"] if found["code"] == code)
    return dict(found)


def request(check_mode: bool = False, **params: Any) -> Request:
    defaults = {name: spec.get("default") for name, spec in probe_arguments().items()}
    return request_from({**defaults, **params}, check_mode)


def torch_python(*faults: str, **environment: str) -> str:
    """The real torch, with faults from injected/torch_faults.py."""
    variables = {"PYTHONPATH": str(INJECTED), "FAULTS": " ".join(faults), **environment} if faults else environment
    return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), sys.executable])


class Node:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.bin = root / "bin"
        self.bin.mkdir(parents=True)
        self.tool("journalctl", "exit 1")
        self.tool("nv-fabricmanager", "exit 127")
        self.tool("nvidia-imex", "exit 127")
        self.install(VERSION, VERSION, VERSION)
        self.set_gpus({}, {})
        self.set_log(LOADED)

    def write(self, path: str, content: str | bytes) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def tool(self, name: str, script: str) -> Path:
        file = self.write(f"bin/{name}", f"#!/bin/sh\ncd {self.root}\n{script}\n")
        file.chmod(0o755)
        return file

    def install(self, loaded: str | None, on_disk: str | None, libraries: str) -> None:
        self.write("sys/module/nvidia/version", loaded or "")
        self.tool("modinfo", f"echo {on_disk}" if on_disk else "exit 1")
        for name in ("libcuda.so", "libnvidia-ml.so"):
            link = self.root / f"usr/lib64/{name}.1"
            link.unlink(missing_ok=True)
            link.symlink_to(self.write(f"usr/lib64/{name}.{libraries}", ""))

    def set_gpus(self, *gpus: dict[str, Any], links: Iterable[int] = (18,) * 8) -> None:
        self.write("capture", capture(*gpus))
        heads = [f"GPU {index}: NVIDIA H100 (UUID: {uuid(index)})\n" for index in range(len(gpus))]
        states = (
            "".join(f"\t Link {n}: {'26.562 GB/s' if n < up else '<inactive>'}\n" for n in range(18)) for up in links
        )
        self.write("nvlink", "".join(map(str.__add__, heads, states)))
        listing = ""
        for index, changes in enumerate(gpus):
            slices = range(changes.get("mig_devices", "").count("<mig_device>"))
            listing += heads[index] + "".join(f"  MIG 1g.10gb Device {n}: (UUID: MIG-{index}-{n})\n" for n in slices)
        self.write("listing", listing)
        self.tool("nvidia-smi", 'case "$1" in -q) cat capture;; -L) cat listing;; nvlink) cat nvlink;; esac')

    def set_log(self, text: str | bytes) -> None:
        self.write("log", text)
        self.tool("dmesg", "cat log")

    def add_pci(
        self, index: int, driver: str | None, kind: str = "0x030200", revision: int = 0xA1, device: int = 0x2330
    ) -> None:
        folder = f"sys/bus/pci/devices/{bus(index)[4:].lower()}"
        self.write(f"{folder}/vendor", "0x10de\n")
        self.write(f"{folder}/class", kind)
        self.write(f"{folder}/device", f"{device:#06x}\n")
        self.write(f"{folder}/config", bytes(8) + bytes([revision]))
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../drivers/{driver}")

    def add_process(self, pid: int, title: str, nested: bool = False) -> None:
        self.write(f"proc/{pid}/cmdline", title.replace(" ", "\0"))
        self.write(f"proc/{pid}/status", f"NSpid:\t{pid}" + "\t9" * nested)
        self.write(f"proc/{pid}/comm", os.path.basename(title.split()[0]).rstrip(":")[:15] + "\n")

    def scripted_python(self, *starts: dict[str, Any]) -> str:
        """A Python without torch, which plays one script at each start and then repeats the last."""
        self.write("starts", "")
        script = self.write("script.json", json.dumps(starts))
        return f"{sys.executable} -IS {INJECTED / 'scripted.py'} {script}"

    @property
    def starts(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.root / "starts").read_text().splitlines()]

    def check(self, *starts: dict[str, Any], **params: Any) -> dict[str, Any]:
        params.setdefault("python", self.scripted_python(*starts or [{}]))
        asked = request(**params)
        result = (preflight(asked) if asked.scope == "preflight" else check(asked)).to_dict()
        return dict(json.loads(json.dumps(result)))

    def read(self, **params: Any) -> dict[str, Any]:
        return self.check(scope="read", **params)
