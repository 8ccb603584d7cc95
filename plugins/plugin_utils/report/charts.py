"""Where things go in the page's charts. The templates only draw."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ...module_utils.times import utc_parts

DETAILED_LANES = 30  # up to here, each bar tells its step and how long that took
NAMED_LANES = 100  # above this, the rows begin squeezed into one screen
BAR_HEIGHT = 0.75  # in lanes
MOST_TICKS = 8
_TICK_SECONDS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)
_ACTIVITIES = {
    **dict.fromkeys(("check_before", "check_after", "run_job", "job"), "check"),
    **dict.fromkeys(("reboot", "reconnect"), "reboot"),
    "install": "install",
    "held": "held",
}
PLOT_WIDTH, PLOT_HEIGHT = 220, 120
_LEAST_REACH, _MOST_WIDENED = 0.05, 4


@dataclass(frozen=True)
class Bar:
    x: float  # this and the width in per cent
    width: float
    activity: str
    span: dict[str, Any]


@dataclass(frozen=True)
class Lane:
    node: dict[str, Any]
    bars: list[Bar]


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    ticks: list[tuple[float, str, str]]  # where, the day and the time
    detailed: bool
    named: bool
    start: int
    end: int

    def outlines(self) -> dict[str, str]:
        """A path for each activity, since thousands of elements make a page slow. A lane is 1 high."""
        parts: dict[str, list[str]] = {"reserved": []}  # at the back
        for number, lane in enumerate(self.lanes):
            for piece in lane.bars:
                box = f"M{piece.x} {number}h{piece.width}v{BAR_HEIGHT}h-{piece.width}z"
                parts.setdefault(piece.activity, []).append(box)
        return {activity: "".join(boxes) for activity, boxes in parts.items()}


def lay_out_timeline(nodes: list[dict[str, Any]]) -> Timeline | None:
    """One lane for each node that the rollout has touched, in the order of their turns."""
    active = sorted((node for node in nodes if node["spans"]), key=_turn)
    if not active:
        return None
    start = min(node["spans"][0]["start"] for node in active)
    length = max(max(node["spans"][-1]["end"] for node in active) - start, 1)

    def percent(seconds: int) -> float:
        return round(100 * seconds / length, 3)

    lanes = []
    for node in active:
        bars = [
            Bar(percent(span["start"] - start), max(percent(span["end"] - span["start"]), 0.1), _activity(span), span)
            for span in node["spans"]
        ]
        lanes.append(Lane(node, bars))
    whole_days = math.ceil(length / MOST_TICKS / 86400) * 86400
    step = next((step for step in _TICK_SECONDS if length / step <= MOST_TICKS), whole_days)
    moments = range(math.ceil(start / step) * step, start + length + 1, step)
    ticks = [(percent(at - start), *utc_parts(at, seconds=step < 60)) for at in moments]
    return Timeline(lanes, ticks, len(lanes) <= DETAILED_LANES, len(lanes) <= NAMED_LANES, start, start + length)


def _turn(node: dict[str, Any]) -> float:
    return next((span["start"] for span in node["spans"] if span["taken"]), math.inf)


def _activity(span: dict[str, Any]) -> str:
    if not span["taken"]:
        return "draining" if span["step"] == "draining" else "reserved"
    return "rollback" if span["step"].startswith(("rollback_", "roll_back")) else _ACTIVITIES.get(span["step"], "other")


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    top: float  # the node's fastest GPU
    point: dict[str, Any]


@dataclass(frozen=True)
class Plot:
    group: dict[str, Any]
    dots: list[Dot]
    ticks: list[tuple[float, float]]
    medians: dict[str, float]
    radius: float

    def paths(self, check: str) -> tuple[str, str]:
        """The lines from slowest to fastest, and the dots."""
        dots = [dot for dot in self.dots if dot.point["check"] == check]
        return "".join(f"M{d.x} {d.y}V{d.top}" for d in dots), "".join(f"M{d.x} {d.y}h0" for d in dots)

    def outliers(self) -> list[Dot]:
        return [dot for dot in self.dots if dot.point["outlier"]]


def lay_out_plot(group: dict[str, Any]) -> Plot:
    """Nodes run left to right by name, so that a slow rack shows as a dip."""
    columns = {name: number for number, name in enumerate(dict.fromkeys(point["node"] for point in group["points"]))}
    pitch = PLOT_WIDTH / len(columns)
    ceiling = _round_up(max(point["fastest"] for point in group["points"]))

    def height(value: float) -> float:
        return round(PLOT_HEIGHT * (1 - value / ceiling), 1)

    dots = []
    for point in group["points"]:
        aside = {"before": -1, "after": 0, "rollback": 1}[point["check"]] * min(pitch / 3.5, 14)
        x = round((columns[point["node"]] + 0.5) * pitch + aside, 1)
        dots.append(Dot(x, height(point["slowest"]), height(point["fastest"]), point))
    ticks = [(height(ceiling * share), ceiling * share) for share in (0.0, 0.5, 1.0)]
    medians = {check: height(norm["median"]) for check, norm in group["norms"].items() if norm}
    return Plot(group, dots, ticks, medians, round(min(max(pitch / 7, 0.8), 4), 1))


@dataclass(frozen=True)
class ChangeRow:
    rate: dict[str, Any]
    x: float  # all in per cent of the width, with no change in the middle
    interval: tuple[float, float] | None
    look: str


@dataclass(frozen=True)
class ChangePlot:
    verdict: dict[str, Any]
    rows: list[ChangeRow]
    margin: float | None
    ticks: list[tuple[float, str]]


def lay_out_changes(verdict: dict[str, Any]) -> ChangePlot:
    """An early interval can be vast, and is then cut off at the end of the axis."""
    rates, margin = verdict["rates"], 0 if verdict["simulated"] else verdict["margin"]
    needed = max(_LEAST_REACH, 1.5 * margin, *(abs(rate["change"]) for rate in rates))
    widest = max((abs(rate[end] or 0) for rate in rates for end in ("low", "high")), default=0)
    reach = _round_up(max(needed, min(widest, _MOST_WIDENED * needed)))

    def place(change: float) -> float:
        return round(50 + 50 * max(-1, min(change / reach, 1)), 2)

    rows = []
    for rate in rates:
        low, high = rate["low"], rate["high"]
        look = "other" if low is None or low <= 0 <= high else "passed" if low > 0 else "warn"
        interval = None if low is None else (place(low), place(high))
        rows.append(ChangeRow(rate, place(rate["change"]), interval, "fail" if rate["stops"] else look))
    ticks = [(place(reach * half / 2), f"{50 * reach * half:+g}%" if half else "0") for half in range(-2, 3)]
    return ChangePlot(verdict, rows, None if verdict["simulated"] else place(-margin), ticks)


def _round_up(value: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * magnitude >= value * 1.02)
