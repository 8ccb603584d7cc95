"""What was last seen on each node, and when: its `driver`, and whether its jobs get `eager`.

A journal tells of one journey. This outlasts it, and takes in what a later preflight or eager.yml has found.
"""

from __future__ import annotations

from typing import Any, Dict, Iterator, Mapping, TypedDict

from .context import Context
from .model import Journal
from .results import Result, has


class Sighting(TypedDict):
    value: str | None  # a driver of None could not be read; EAGER is on, off or not_hooked
    at: int


Seen = Dict[str, Sighting]
_CHECKS = ("check_before", "check_after", "rollback_check_after")
_IN_ORDER = ("check_before", "mitigate", "check_after", "unmitigate", "rollback_check_after")
_FLAGGED = "flagged"  # a check sees the flag, and not whether the TaskProlog heeds it
# The same thing, seen again sooner than this, is not worth a write.
_STILL_FRESH = 3600


def latest(journal: Journal | None, stored: Seen) -> Seen:
    seen: Seen = {}
    for what, sighting in sorted([*stored.items(), *(_in(journal) if journal else ())], key=lambda one: one[1]["at"]):
        if sighting["value"] == _FLAGGED:
            unhooked = what in seen and seen[what]["value"] == "not_hooked"
            sighting = Sighting(value="not_hooked" if unhooked else "on", at=sighting["at"])
        seen[what] = sighting
    return seen


def from_module(result: Result, at: int) -> Seen:
    """What node_info or slurm_eager has returned."""
    keys = {"driver": "driver_version", "eager": "eager"}
    return {what: Sighting(value=result[key], at=at) for what, key in keys.items() if key in result}


def note(context: Context, news: Mapping[str, Seen]) -> None:
    """Store the news, and what the journals know, since a node's next journey begins with an empty one."""
    stored, journals = context.store.seen(), context.store.journals()
    nodes = {name: latest(journals.get(name), stored.get(name, {})) for name in {*stored, *journals, *news}}
    for name, seen in news.items():
        nodes[name].update({what: new for what, new in seen.items() if _is_news(new, nodes[name].get(what))})
    nodes = {name: seen for name, seen in nodes.items() if seen}
    if nodes != stored:
        context.store.save_seen(nodes)


def _is_news(new: Sighting, old: Sighting | None) -> bool:
    return old is None or new["at"] >= old["at"] + (_STILL_FRESH if new["value"] == old["value"] else 0)


def _in(journal: Journal) -> Iterator[tuple[str, Sighting]]:
    for step in _IN_ORDER:
        result = journal.results.get(step)
        at = result and (result.get("at") or _began(journal, step))
        if result and at:
            yield from ((what, Sighting(value=value, at=at)) for what, value in _seen_by(step, result).items())


def _began(journal: Journal, step: str) -> int | None:
    """Format 1 kept no time with a result. The step unmitigate has no event of its own."""
    steps = ("check_after", "run_job") if step == "unmitigate" else (step,)
    return max((event["at"] for event in journal.events if event["step"] in steps), default=None)


def _seen_by(step: str, result: Result) -> dict[str, Any]:
    if step in _CHECKS:
        flag = {"eager": _FLAGGED if result["mitigated"] else "off"} if "mitigated" in result else {}
        return {"driver": result.get("driver_version"), **flag}
    if "eager" in result:
        return {"eager": result["eager"]}
    if result["passed"]:
        return {"eager": "on" if step == "mitigate" else "off"}
    return {"eager": "not_hooked"} if has(result, "eager_not_hooked") else {}
