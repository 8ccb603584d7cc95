"""What the site's hook has been told, and what it has yet to hear.

Events are found by comparing the journals with what was announced, so no kill can fall between a change and its event.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Dict, Iterator, Sequence, get_args

from ..storage import StorageError
from .context import LEASE_MARGIN, Context
from .model import Journal, Purpose
from .rollback import BY_ROLLBACK

Facts = Dict[str, Any]
HOOK_SECONDS = 60
MOST_TRIES = 10
_REST_AFTER_A_FAILURE = 300
_LONGEST_OUTBOX = 2000
_UNDECIDED = ("waiting", "updating")
_FOUND_BY_EACH_RUN = ("refused", "skipped")  # the other outcomes end a journey, and have an event in the journal


@dataclass
class Notices:
    nodes: dict[str, Facts] = field(default_factory=dict)  # the last decision: target, outcome, at
    rollouts: dict[str, Facts] = field(default_factory=dict)  # by purpose: is_open, stopped, targets, nodes
    outbox: list[Facts] = field(default_factory=list)  # event, tries, claim
    count: int = 0
    dropped: int = 0  # for want of room, and not yet said
    rest_until: int = 0


def collect(context: Context) -> None:
    """Before a run changes anything, since it may overwrite what a killed one had yet to announce."""
    if context.settings.notify_tasks and not context.read_only:
        with contextlib.suppress(StorageError, OSError):  # next_notice meets it again, and the operator is told
            context.store.save_notices(vars(_up_to_date(context, closing=False)))


def next_notice(context: Context, closing: bool) -> dict[str, Any]:
    """Claim an `event` for this run's hook. A run that is `closing` holds up no node, so it need not rest."""
    notices = _up_to_date(context, closing)
    free = [each for each in notices.outbox if not _is_another_runs(context, each)]
    answer: dict[str, Any] = {"event": None, "dropped": notices.dropped}
    if free and (closing or context.now >= notices.rest_until):
        entry = min(free, key=lambda each: each["tries"])  # one that the hook chokes on must not block the rest
        until = context.now + HOOK_SECONDS + LEASE_MARGIN
        entry["claim"] = {"run": context.run.id, "process": context.run.process, "until": until}
        answer.update(event=entry["event"], is_last_try=entry["tries"] + 1 >= MOST_TRIES)
    notices.dropped = 0
    context.store.save_notices(vars(notices))
    return answer


def settle(context: Context, event_id: str, delivered: bool) -> dict[str, Any]:
    notices = _up_to_date(context, closing=False)
    for entry in [each for each in notices.outbox if each["event"]["id"] == event_id]:
        if delivered or entry["tries"] + 1 >= MOST_TRIES:
            notices.outbox.remove(entry)
        entry.update(claim=None, tries=entry["tries"] + 1)
    notices.rest_until = 0 if delivered else context.now + _REST_AFTER_A_FAILURE
    context.store.save_notices(vars(notices))
    return {}


def holders(context: Context) -> dict[str, str]:
    with contextlib.suppress(StorageError, OSError):
        outbox = (context.store.notices() or {}).get("outbox", ()) if context.settings.notify_tasks else ()
        return {entry["claim"]["run"]: entry["claim"]["process"] for entry in outbox if entry["claim"]}
    return {}


def _is_another_runs(context: Context, entry: Facts) -> bool:
    claim = entry["claim"]
    return bool(claim) and claim["until"] > context.now and claim["run"] not in (context.run.id, *context.run.dead_runs)


def _up_to_date(context: Context, closing: bool) -> Notices:
    stored = context.store.notices()
    notices = Notices(**stored or {})
    events = [
        event for purpose in get_args(Purpose) for event in _news(context, notices, purpose, closing or not stored)
    ]
    for event in events if stored else ():  # what happened before there was a hook is no news
        notices.count += 1
        stamped = {"id": f"{context.now}-{notices.count}", "at": context.now, **event}
        notices.outbox.append({"event": stamped, "tries": 0, "claim": None})
    for entry in sorted(notices.outbox, key=_importance)[: max(len(notices.outbox) - _LONGEST_OUTBOX, 0)]:
        notices.outbox.remove(entry)
        notices.dropped += 1
    return notices


def _importance(entry: Facts) -> tuple[bool, bool]:
    return entry["event"]["kind"] != "node_decided", entry["event"]["needs_attention"]


def _news(context: Context, notices: Notices, purpose: Purpose, closing: bool) -> Iterator[Facts]:
    """Only a run that is closing can tell a finished rollout from one that its last node is about to stop."""
    rollout = context.store.rollout()
    journals = [each for each in context.store.journals().values() if each.purpose == purpose]
    told = notices.rollouts.setdefault(purpose, {"is_open": False, "stopped": None, "targets": [], "nodes": []})
    before = {each.name: notices.nodes.get(each.name, {}) for each in journals}
    decided = [each for each in journals if _has_a_new_decision(notices, each)]
    undecided = [each for each in journals if each.outcome in _UNDECIDED and rollout.includes(each)]
    moving = [each for each in (*undecided, *decided) if not _is_only_looked_at_again(each, before[each.name], told)]
    stopped = rollout.why_stopped(purpose)

    targets = sorted({each.target for each in moving})
    starts = moving and not (told["is_open"] and set(targets) <= set(told["targets"]))
    if starts and not (stopped and told["stopped"]):
        told.update(is_open=True, targets=targets, nodes=told["nodes"] if told["stopped"] else [])
        yield _about("started", purpose, targets, [*undecided, *decided])
    told["nodes"] = sorted({*told["nodes"], *(each.name for each in (*undecided, *decided))})
    # An update is of the fleet. The others are of the nodes that they were asked for.
    asked_for = set(told["nodes"])
    members = [each for each in journals if purpose == "update" or each.name in asked_for]
    for journal in decided:
        yield _about("node_decided", purpose, [journal.target], members, journal)
    if stopped and stopped != told["stopped"]:
        told["is_open"] = False
        about = _about("stopped", purpose, told["targets"], members)
        yield {**about, "cause": stopped, "needs_attention": stopped != BY_ROLLBACK}
    elif told["is_open"] and closing and not undecided:
        told["is_open"] = False
        unwell = any(_needs_attention(each) for each in members)
        yield {**_about("finished", purpose, told["targets"], members), "needs_attention": unwell}
    told["stopped"] = stopped


def _has_a_new_decision(notices: Notices, journal: Journal) -> bool:
    """Also notes it as announced."""
    told = notices.nodes.get(journal.name, {})
    ends = [event["at"] for event in journal.events if event["step"] == journal.outcome]
    if journal.outcome in _FOUND_BY_EACH_RUN:
        is_new = (told.get("target"), told.get("outcome")) != (journal.target, journal.outcome)
    elif journal.outcome in _UNDECIDED or not ends or ends[-1] == told.get("at"):
        return False
    else:
        is_new = not (journal.rechecking and journal.outcome == told.get("outcome") == "held")
    at = ends[-1] if ends else told.get("at")
    notices.nodes[journal.name] = {"target": journal.target, "outcome": journal.outcome, "at": at}
    return is_new


def _is_only_looked_at_again(journal: Journal, decision: Facts, told: Facts) -> bool:
    """Each pass of a timer does that with a node that is held, refused or skipped. It starts no rollout."""
    if journal.outcome in _FOUND_BY_EACH_RUN:
        return journal.target in told["targets"]
    if decision.get("target") != journal.target:
        return False
    is_at_work = journal.touched or journal.outcome not in _UNDECIDED
    return decision["outcome"] == "held" or (decision["outcome"] in _FOUND_BY_EACH_RUN and not is_at_work)


def _needs_attention(journal: Journal) -> bool:
    return journal.outcome in ("held", *_FOUND_BY_EACH_RUN) or bool(journal.outcome == "rolled_back" and journal.action)


def _about(
    kind: str, purpose: Purpose, targets: Sequence[str], members: Sequence[Journal], node: Journal | None = None
) -> Facts:
    """Every event has every key, so that a hook needs no defaults."""
    return {
        "kind": kind,
        "purpose": purpose,
        "target": ", ".join(targets),
        "counts": dict(Counter(each.outcome for each in members)),
        "simulated": any(each.simulated for each in ([node] if node else members)),
        "needs_attention": bool(node and _needs_attention(node)),
        "node": node and node.name,
        "host": node and node.host,
        "outcome": node and node.outcome,
        "from_version": node and node.driver.before,
        "version": node.accepted_version if node and node.outcome not in ("held", *_FOUND_BY_EACH_RUN) else None,
        "mitigated": bool(node and node.mitigated),
        "cause": node.cause if node else "",
        "action": node.action if node else "",
    }
