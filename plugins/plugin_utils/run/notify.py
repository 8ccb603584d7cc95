"""Tell the site's hook of each event. No trouble with that may disturb a node, or change how the run ends."""

from __future__ import annotations

import time
from typing import Callable

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.notices import Facts
from ...module_utils.rollout.waiting import OBSTACLES
from ...module_utils.text import printable
from .task import StepError, Task

_SECONDS_BETWEEN_PASSES = 20  # nodes may be waiting for the run; the other events keep until its next look
_MOST_FAILURES_AT_THE_CLOSE = 3
_SECONDS_BEFORE_A_RETRY = 5
_NAMES = {"update": "the driver update to {target}", "certify": "the certification", "rollback": "the rollback"}
_AFTER_A_ROLLBACK = "There is nothing to do. It starts again only with a reset."
_WITH_EAGER = " with EAGER"
_DECISIONS = {"held": "is held out of service", "refused": "was refused", "skipped": "was skipped"}


def deliver(task: Task, closing: bool) -> None:
    if not task.fleet["notify_tasks"] or task.check_mode:
        return
    from .hook import run_hook  # most runs never need it, and every step is a new process

    try:
        hand_over(task.ask, lambda event: run_hook(task, event), lambda text: task.say("notify", text), closing)
    except StepError as error:
        task.say("notify", f"events have to wait for later, after this {error}")


def hand_over(
    ask: Callable[[str, Facts], Facts],
    hook: Callable[[Facts], str | None],
    say: Callable[[str], None],
    closing: bool,
    pause: Callable[[float], None] = time.sleep,
) -> None:
    """The `hook` returns why it has failed, if it has."""
    give_up, failures = time.monotonic() + _SECONDS_BETWEEN_PASSES, 0
    while closing or time.monotonic() < give_up:
        claimed = ask("next_notice", {"closing": closing})
        if claimed["dropped"]:
            say(f"{claimed['dropped']} events were dropped, since too many were waiting for the hook")
        if not claimed["event"]:
            return
        event = in_words(claimed["event"])
        trouble = hook(event)
        ask("settle_notice", {"event_id": event["id"], "delivered": not trouble})
        if trouble:
            then = "That was the last try" if claimed["is_last_try"] else "It will be tried again"
            say(f"driver_update_notify_tasks {trouble.rstrip('.')}. {then} for: {event['message']}")
            failures += 1
            if not closing or failures >= _MOST_FAILURES_AT_THE_CLOSE:
                return
            pause(_SECONDS_BEFORE_A_RETRY)


def in_words(event: Facts) -> Facts:
    """With a `subject` and a `message`. It leaves the site, so it gets no secret and no control character."""
    redactor = Redactor()
    event = {key: printable(redactor.text(each)) if isinstance(each, str) else each for key, each in event.items()}
    if event["kind"] == "stopped":
        event["action"] = OBSTACLES["stopped"][1] if event["needs_attention"] else _AFTER_A_ROLLBACK
    subject = ("SIMULATED: " if event["simulated"] else "") + _subject(event)
    words = {"updated": "taken back", "rolled_back": "could not go back"} if event["purpose"] == "rollback" else {}
    counts = ", ".join(
        f"{count} {words.get(outcome, outcome.replace('_', ' '))}" for outcome, count in sorted(event["counts"].items())
    )
    # The cause of a node that serves with EAGER says so.
    lead = subject.removesuffix(_WITH_EAGER)
    parts = [
        f"{lead}: {event['cause']}" if event["cause"] else subject,
        event["action"],
        f"Nodes: {counts}" if counts and event["kind"] in ("stopped", "finished") else "",
    ]
    message = " ".join(f"{part.rstrip('.')}." for part in parts if part)
    return {**event, "subject": subject, "message": message}


def _subject(event: Facts) -> str:
    name = _NAMES[event["purpose"]].format(target=event["target"]).removesuffix(" to ")
    if event["kind"] == "node_decided":
        return f"In {name}, {event['node']} {_DECISIONS.get(event['outcome']) or _in_service(event)}"
    size = sum(event["counts"].values())
    on = f" on {size} node{'s' * (size != 1)}" if event["kind"] == "started" else ""
    return f"{name[0].upper()}{name[1:]} has {event['kind']}{on}"


def _in_service(event: Facts) -> str:
    how = "was rolled back" if event["outcome"] == "rolled_back" else "passed"
    return f"{how} and serves on driver {event['version']}" + (_WITH_EAGER if event["mitigated"] else "")
