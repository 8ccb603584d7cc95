"""Find uncorrected PCIe errors in the kernel log, and the device that each is about."""

from __future__ import annotations

import re

from .smi import bus_id

_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_ON_DEVICE = re.compile(
    rf"(?P<driver>[\w-]+) (?P<device>{_ADDRESS})(?::pcie\w+)?: (?:AER: |DPC: )?(?:"
    # A root port passes on the errors of all devices below it, so only the source counts.
    rf"(?:Multiple )?Uncorrect\w+ \([\w-]+\) error (?:message )?received(?::| from) (?P<source>{_ADDRESS})"
    r"|PCIe Bus Error: (?:severity=)?Uncorrect"
    r"|[Cc]an't recover \(no error_detected|device has no AER-aware driver"
    r"|(?:DPC )?containment event)"  # the port has cut off all devices below it
)
# Where the firmware handles errors (APEI), the severity and the device are on lines of their own.
_FIRMWARE = re.compile(
    r"(?:\{\d+\})?\[Hardware Error\]: +"
    rf"(?:(?:event severity|Error \d+, type): (?P<severity>\w+)|device_id: (?P<device>{_ADDRESS}))"
)


class PcieReader:
    def __init__(self) -> None:
        self.severity = ""

    def read(self, message: str) -> tuple[str | None, str, str] | None:
        """The device's address, its driver if the line names it, and a description."""
        error = _ON_DEVICE.match(message)
        if error:
            device = error["source"] or error["device"]
            return bus_id(device), error["driver"] if device == error["device"] else "", message
        record = _FIRMWARE.match(message)
        if record and record["severity"]:
            self.severity = record["severity"]
        elif record and self.severity in ("recoverable", "fatal"):
            return bus_id(record["device"]), "", f"The firmware reported a {self.severity} error: {message}"
        return None
