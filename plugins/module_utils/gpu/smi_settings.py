"""Pick out of `nvidia-smi -q -x` what an administrator can set, and a reboot or a new driver may reset."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element

DEFAULT = " (the default)"
_NO_VALUE = re.compile(r"^$|N/A|not supported|deprecated|error|ERR!|insufficient|lost|requires reset", re.IGNORECASE)
_POWER = ("power_readings", "gpu_power_readings", "gpu_power_readings/gpu_ceiling_power_limit")
# Each setting's place, and that of its default. Where a tag has moved, the first that has a value counts.
_WITH_DEFAULT = {
    "power limit": [
        (f"{parent}/{tag}", f"{parent}/default_power_limit")
        for parent in _POWER
        for tag in ("power_limit", "requested_power_limit")
    ],
    "enforced power limit": [
        (f"{parent}/{tag}", f"{parent}/default_power_limit")
        for parent in _POWER
        for tag in ("enforced_power_limit", "current_power_limit")
    ],
    "module power limit": [("module_power_readings/current_power_limit", "module_power_readings/default_power_limit")],
    "base power": [
        (
            "gpu_power_readings/gpu_base_power/requested_base_power",
            "gpu_power_readings/gpu_base_power/default_base_power",
        )
    ],
    "application clock": [("applications_clocks/graphics_clock", "default_applications_clocks/graphics_clock")],
    "application memory clock": [("applications_clocks/mem_clock", "default_applications_clocks/mem_clock")],
}
_PLAIN = {
    "accounting mode": "accounting_mode",
    "operation mode": "gpu_operation_mode/current_gom",
    "virtualization mode": "gpu_virtualization_mode/virtualization_mode",
    "heterogeneous vGPU mode": "gpu_virtualization_mode/vgpu_heterogeneous_mode",
    "licensed product": "vgpu_software_licensed_product/licensed_product_name",
    "auto boost": "clock_policy/auto_boost_default",
    "target temperature": "temperature/gpu_target_temperature",
    "DRAM encryption": "dram_encryption_mode/current_dram_encryption",
    "sparse operation mode": "sparse_operation_mode",
}
# These say N/A until somebody sets them.
_UNSET_IS_NA = {
    "deferred memory clock": "deferred_clocks/mem_clock",
    "power profile": "power_profiles/power_profile_requested_profiles",
}


def _text(gpu: Element, path: str) -> str:
    return " ".join((gpu.findtext(path) or "").split())[:100]


def _value(gpu: Element, path: str) -> str | None:
    text = _text(gpu, path)
    return None if _NO_VALUE.search(text) else text


def parse_settings(gpu: Element) -> dict[str, str]:
    """What this driver does not show is left out."""
    settings = {name: _value(gpu, path) for name, path in _PLAIN.items()}
    for name, path in _UNSET_IS_NA.items():
        settings[name] = f"unset{DEFAULT}" if _text(gpu, path) == "N/A" else _value(gpu, path)
    for name, places in _WITH_DEFAULT.items():
        for path, default in places:
            value = _value(gpu, path)
            if value:
                settings[name] = value + DEFAULT if value == _value(gpu, default) else value
                break
    return {name: value for name, value in settings.items() if value}


def parse_licence(gpu: Element) -> str | None:
    """The vGPU licence's status. Its expiry moves with every lease, and may itself be unreadable."""
    status = _text(gpu, "vgpu_software_licensed_product/license_status").partition(" (Expiry")[0]
    return None if status in ("", "N/A") else status
