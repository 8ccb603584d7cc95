"""A node's checks side by side."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, get_args

from ...module_utils.findings import Severity
from ...module_utils.probe.rates import NODE
from .templating import shown

RATES = {
    "matmul_tflop_s": ("Matmul", "TFLOP/s"),
    "memory_gb_s": ("Memory", "GB/s"),
    "host_to_device_gb_s": ("Host to device", "GB/s"),
    "all_reduce_gb_s": ("All-reduce", "GB/s"),
    "nic_all_reduce_gb_s": ("All-reduce through the adapters", "GB/s"),
}
_READINGS = {
    "pcie_width_current": ("PCIe", "lanes"),
    "nvlinks_active": ("NVLinks", "up"),
    "ecc": ("ECC", "mode"),
    "ecc_uncorrected_aggregate": ("ECC errors", "uncorrected"),
    "remapped_rows_uncorrectable": ("Remapped rows", "uncorrected"),
}
_FAULT_COUNTERS = ("ecc_uncorrected_aggregate", "remapped_rows_uncorrectable")
_NOTABLE_FALL = 0.1
_ARROW = " \N{RIGHTWARDS ARROW} "


@dataclass(frozen=True)
class Row:
    label: str
    device: str
    is_lost: bool  # a later check did not see it
    cells: list[tuple[str, bool]]  # the text, and whether it got notably worse


def rate_title(rate: str) -> tuple[str, str]:
    return RATES.get(rate, (rate, ""))


def merge_findings(findings: list[dict[str, Any]]) -> list[tuple[dict[str, Any], list[str]]]:
    """Each finding once, the worst first, with the steps that reported it."""
    merged: dict[tuple[str, ...], tuple[dict[str, Any], list[str]]] = {}
    for finding in findings:
        key = (finding["severity"], finding["code"], finding["gpu"], finding["message"], finding["cured"])
        merged.setdefault(key, (finding, []))[1].append(finding["step"])
    return sorted(merged.values(), key=lambda pair: (pair[0]["cured"], get_args(Severity).index(pair[0]["severity"])))


def compare_gpus(checks: dict[str, Any]) -> tuple[list[tuple[str, str]], list[Row]]:
    """The columns' titles and units, and a row for each device that any check saw."""
    seen = [_by_device(check) for check in checks.values()]
    labels = {device: values.get("bus_id", device) for check in seen for device, values in check.items()}
    rates = {
        rate for check in checks.values() for device, row in check["rates"].items() if device != NODE for rate in row
    }
    columns = {rate: rate_title(rate) for rate in (*RATES, *sorted(rates)) if rate in rates} | _READINGS
    listed = [{gpu["uuid"] or gpu["bus_id"] for gpu in check["gpus"]} for check in checks.values() if check["gpus"]]
    rows = [
        Row(
            label,
            device,
            any(device in earlier - later for earlier, later in zip(listed, listed[1:])),
            [_cell([check.get(device, {}).get(key) for check in seen], key) for key in columns],
        )
        for device, label in labels.items()
    ]
    return list(columns.values()), rows


def compare_node(checks: dict[str, Any]) -> list[tuple[str, list[tuple[str, bool]]]]:
    """What is measured of the whole node: a title, and for each check a text and whether it got notably worse."""
    rows = {("GPUs seen", "gpus"): [len(check["gpus"]) or None for check in checks.values()]}
    rates = [check["rates"].get(NODE, {}) for check in checks.values()]
    for rate in dict.fromkeys(rate for each in rates for rate in each):
        rows[", ".join(rate_title(rate)), rate] = [each.get(rate) for each in rates]
    return [
        (title, [(shown(value), _is_worse(values[0], value, key)) for value in values])
        for (title, key), values in rows.items()
    ]


def device_label(checks: dict[str, Any], device: str) -> str:
    """As in the table of GPUs."""
    gpus = (gpu for check in checks.values() for gpu in check["gpus"])
    return next((gpu["bus_id"] for gpu in gpus if gpu["uuid"] == device), "all GPUs" if device == NODE else device)


def _by_device(check: dict[str, Any]) -> dict[str, dict[str, Any]]:
    devices = {gpu["uuid"] or gpu["bus_id"]: gpu for gpu in check["gpus"]}
    for device, rates in check["rates"].items():
        if device != NODE:
            devices[device] = devices.get(device, {}) | rates
    return devices


def _cell(values: list[Any], key: str) -> tuple[str, bool]:
    texts = ["\N{EN DASH}" if value is None else shown(value) for value in values]
    if len(set(values)) == 1:
        return texts[0], False
    return _ARROW.join(texts), any(_is_worse(values[0], value, key) for value in values[1:])


def _is_worse(before: Any, now: Any, key: str) -> bool:
    if before is None or now is None:
        return False
    if key == "ecc":
        return bool(now != before)
    if key in _FAULT_COUNTERS:
        return bool(now > before)
    return bool(now < before * (1 if key in (*_READINGS, "gpus") else 1 - _NOTABLE_FALL))
