"""Between two passes: let Slurm empty nodes, and wait until some have a step to take."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from ...module_utils.rollout import results
from . import next_step, notify, reporting
from .identity import dead_among
from .roster import Roster
from .task import StepError, Task, facts, plain

_POLLS_PER_FLEET_LINE = 20
_PAUSE_FOR_TAKEN_NODES = 5


def load_roster(task: Task) -> Roster:
    return Roster.load(task.fact("run")["roster"])


def run_fact(task: Task, roster: Roster, **more: Any) -> dict[str, Any]:
    for_the_tasks = {
        "remaining": roster.hosts("waiting", "taken"),
        "ready": roster.ready,
        "to_read": roster.to_read,
        "passes_ahead": roster.passes_ahead,
    }
    for_the_actions = {"fleet": task.fleet, "dead_runs": task.dead_runs, "started": task.started}
    return facts(run={**task.fact("run"), **for_the_tasks, **for_the_actions, "roster": roster.dump(), **more})


def next_pass(task: Task) -> dict[str, Any]:
    roster = load_roster(task)
    end_pass(task, roster)
    roster.passes, roster.to_read = roster.passes + 1, []
    try:
        changed = _wait(task, roster)
    except StepError as error:
        task.say_all(roster.give_up(error))
        changed = False
    return {**run_fact(task, roster, ready_at=time.time()), "changed": changed}


def judge_soaks(task: Task) -> dict[str, Any]:
    """If the Slurm host cannot be told, a later pass reads the canary again."""
    for canary, read in zip(task.fact("run")["to_read"], task.arguments["readings"]):
        reading = results.from_task("check", plain(read))
        task.say_findings(canary["host"], reading["findings"], ("fail", "warn"), advise=True)
        with contextlib.suppress(StepError):
            if task.ask("judge_soak", {"kind": canary["kind"], "reading": reading}, patient=True)["passed"]:
                task.say(canary["host"], "it has passed its soak")
        if reading.get("unreachable"):
            time.sleep(task.fleet["poll_interval"])
    return {}


def end_pass(task: Task, roster: Roster) -> None:
    alive = set(task.variables["ansible_play_hosts"])
    for host in roster.hosts("waiting", "taken"):
        member = roster.members[host]
        if host not in alive:
            roster.end_pass(host, next_step.given_up("one of its tasks failed"))
        elif member.answer or (not roster.passes and member.settings["site_before_take"]):
            roster.end_pass(host, task.fact("step", host))


def _wait(task: Task, roster: Roster) -> bool:
    """Returns whether anything was changed in Slurm."""
    changed, next_poll, has_news = False, 0.0, roster.passes > 1
    while roster.hosts("waiting", "taken"):
        if time.monotonic() >= next_poll:
            notify.deliver(task, closing=False)  # never between making sure of a node and its step
        _advance(task, roster)  # first, since those that are under way must get their forks
        if time.monotonic() >= next_poll:
            taken = roster.hosts("taken")
            changed |= poll(task, roster)
            next_poll = time.monotonic() + task.fleet["poll_interval"]
            if roster.hosts("taken") != taken:
                _advance(task, roster)
        if has_news or roster.ready:
            has_news = not reporting.refresh(task, roster)
        if roster.ready or roster.to_read:
            break
        if roster.hosts("waiting", "taken"):
            pause = max(next_poll - time.monotonic(), 0)
            time.sleep(min(pause, _PAUSE_FOR_TAKEN_NODES) if roster.hosts("taken") else pause)
    return changed


def _advance(task: Task, roster: Roster) -> None:
    request = roster.advance_request()
    if request:
        task.say_all(roster.advanced(task.ask("advance_some", request, patient=True)))


def poll(task: Task, roster: Roster, patient: bool = True) -> bool:
    reply = task.ask("poll", roster.poll_request(), patient)
    task.dead_runs = dead_among(reply["holders"])
    task.say_all(roster.polled(reply))
    if time.time() >= roster.fleet_line_due:
        if roster.fleet_line_due and roster.hosts("waiting"):
            task.say("fleet", reply["fleet"])
        roster.fleet_line_due = time.time() + _POLLS_PER_FLEET_LINE * task.fleet["poll_interval"]
    return bool(reply["changed"])
