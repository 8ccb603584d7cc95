"""Parse the probe's output: its events, NCCL's warnings, and the lines meant for people."""

from __future__ import annotations

import json
import math
import signal
from dataclasses import dataclass, field
from typing import Any

from .nccl_network import INFO, Network
from .payload.protocol import DONE, marker

LOG_LIMIT = 32_000  # characters
LINE_LIMIT = 1000
_KILLED = {code for number in (signal.SIGKILL, signal.SIGTERM) for code in (-number, 128 + number)}
_FACT_TYPES: dict[str, type] = {
    **dict.fromkeys(("boot_id", "torch", "cuda", "kernels", "libcuda", "device", "uuid", "pci", "loading_mode"), str),
    **dict.fromkeys(("params", "total_bytes", "free_bytes", "swept_bytes", "memlock"), int),
    "loss": float,
    "rates": dict,
    "devices": list,
}


@dataclass
class Progress:
    """How far one process got."""

    stage: str = "start"
    facts: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    wrong: bool = False  # the error is a wrong result, not an exception
    died: int | None = None  # its exit code, or minus its signal
    unkillable: bool = False

    @property
    def done(self) -> bool:
        return self.stage == DONE and self.error is None and self.died is None

    @property
    def was_killed(self) -> bool:
        return self.died in _KILLED

    @property
    def rates(self) -> dict[str, float]:
        rates = self.facts.get("rates", {})
        return {name: rate for name, rate in rates.items() if isinstance(rate, float) and 0 < rate < math.inf}


@dataclass
class Report:
    launcher: Progress
    ranks: list[Progress]
    ended: str | None = None  # reported, failed or hung
    warnings: list[str] = field(default_factory=list)
    network: Network = field(default_factory=Network)
    garbled: bool = False
    log: str = ""
    exit_code: int | None = None  # of the whole command, as a shell gives it or as minus its signal
    exit_problem: str | None = None
    interrupted: bool = False
    timed_out: bool = False

    @property
    def was_cut_off(self) -> bool:
        """The launcher stopped watching before its time. Its ranks then only look hung."""
        return self.ended is None and not self.timed_out

    @property
    def was_killed(self) -> bool:
        """A fault of the driver ends a process with other signals. These come from a person, a daemon or the kernel."""
        return self.exit_code in _KILLED or any(rank.was_killed for rank in self.ranks)

    @property
    def forked(self) -> bool:
        return self.launcher.stage in ("ranks", DONE)


def shorten(log: str, limit: int = LOG_LIMIT) -> str:
    if len(log) <= limit:
        return log
    return f"{log[: limit // 2]}\n[... {len(log) - limit} characters left out ...]\n{log[-limit // 2 :]}"


def parse_report(text: str, token: str, ranks: int, nic: bool = False) -> Report:
    """With `nic`, NCCL was asked for INFO lines. Most are kept out of the log, which they would fill."""
    report = Report(Progress(), [Progress() for _rank in range(ranks)])
    lines = []
    for whole in text.split("\n"):
        line, is_event, event = whole.partition(marker(token))
        is_detail = nic and INFO in line and not report.network.read(line[:LINE_LIMIT])
        if line.strip() and not is_detail:
            lines.append(line[:LINE_LIMIT])
        # Once the watch has ended the ranks are being killed, which NCCL may remark on.
        if "NCCL WARN" in line and report.ended is None:
            report.warnings.append(line[line.index("NCCL WARN") :][:LINE_LIMIT].strip())
        if is_event:
            try:
                _apply(report, json.loads(event))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                report.garbled = True
    report.log = shorten("\n".join(lines))
    return report


def _apply(report: Report, event: dict[str, Any]) -> None:
    progress = report.ranks[event["rank"]] if "rank" in event else report.launcher
    for name, value in event.get("facts", {}).items():
        if value is not None and not isinstance(value, _FACT_TYPES[name]):
            raise TypeError(name)
        progress.facts.pop(name, None)
        if value is not None:
            progress.facts[name] = value
    if "stage" in event:
        progress.stage = str(event["stage"])[:LINE_LIMIT]
    if "error" in event:
        progress.error, progress.wrong = str(event["error"])[:LINE_LIMIT], bool(event.get("wrong"))
    if "died" in event:
        progress.died = int(str(event["died"]))
    if "ended" in event:
        report.ended = str(event["ended"])
    if "exited" in event:
        report.exit_code = int(str(event["exited"]))
    progress.unkillable |= "unkillable" in event
