"""A node's events as stretches of time, and the GPU time that they cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from ...module_utils.rollout.model import Journal, Outcome

LOSSES = ("emptying", "updating", "held")
_BACK_IN_SERVICE = {"released", *get_args(Outcome)} - {"held", "updating"}


@dataclass(frozen=True)
class Span:
    step: str
    start: int
    end: int
    taken: bool  # no job could run


def spans(journal: Journal, now: int) -> list[Span]:
    """Each event lasts until the next. The last one lasts until now, if the node is still in that state."""
    if not journal.events:
        return []
    last = journal.events[-1]
    still_so = journal.standing != "in_service" or (last["step"] == "reserved" and journal.outcome == "waiting")
    ends = [*(event["at"] for event in journal.events[1:]), now if still_so else last["at"]]
    found = []
    taken = False
    for event, end in zip(journal.events, ends):
        if event["step"] in _BACK_IN_SERVICE:
            taken = False
            continue
        taken = taken or event["step"] in ("taken", "held")
        found.append(Span(event["step"], event["at"], max(end, event["at"]), taken))
    return found


def gpu_seconds_lost(node_spans: list[Span], gpus: int, idle_gpu_seconds: int) -> dict[str, int]:
    taken = sum(span.end - span.start for span in node_spans if span.taken)
    held = sum(span.end - span.start for span in node_spans if span.step == "held")
    return {"emptying": idle_gpu_seconds, "updating": gpus * (taken - held), "held": gpus * held}
