"""What a waiting node is told, and whether this run should go on waiting for it."""

from __future__ import annotations

from collections import Counter
from typing import Collection, NamedTuple

from .. import times
from ..planner.model import Obstacle
from . import power, site_reservations
from .context import Context
from .model import ACCEPTED, Journal
from .survey import Survey

_RESET = "Find the cause, then run with driver_update_reset=true."
OBSTACLES: dict[Obstacle, tuple[str, str]] = {
    "jobs": ("its jobs are still running", "Run again later."),
    "budget": ("the budget has no room for it", "Run again later."),
    "canary": ("the canary of its kind has yet to pass", "Run again later."),
    "foreign_reservation": ("somebody else's reservation overlaps its slot", "Run again when that has ended."),
    "window_not_open": ("the window has not opened", "Run again inside the window."),
    "window_too_short": ("it could not finish inside the window", "Run again with another window."),
    "held_budget": ("held nodes use up the budget", "Deal with them, or raise driver_update_max_unavailable."),
    "stopped": ("the rollout is stopped", _RESET),
}


class Prospect(NamedTuple):
    cause: str
    action: str
    worth_waiting: bool


def prospect(
    context: Context, survey: Survey, journal: Journal, obstacle: Obstacle, coming: Collection[str]
) -> Prospect:
    cause, action = OBSTACLES[obstacle]
    if obstacle in ("window_too_short", "held_budget", "stopped"):
        return Prospect(cause, action, False)
    soak = survey.rollout.soaks.get(journal.kind)
    if soak and survey.is_soak_over(journal.kind) and survey.journals[soak["node"]].standing != "in_service":
        return Prospect(f"another run has the canary {soak['node']}", "Let that finish, and run again.", False)
    if soak:
        cause = f"the canary {soak['node']} serves jobs until {times.local(soak['until'])}, and is then read"
        return Prospect(cause, "Run again after that.", context.settings.wait or survey.is_soak_over(journal.kind))
    theirs = survey.reserved_by_others(journal.name)
    is_long = theirs and journal.standing == "in_service" and theirs.end > survey.opening + context.settings.slot
    if theirs and (is_long or obstacle == "foreign_reservation"):
        cause = f"the reservation {theirs.name} has it until {times.local(theirs.end)}"
        action = f"Run again after that. {site_reservations.advice(theirs)}"
        return Prospect(cause, action, context.settings.wait and not is_long)
    if power.is_asleep(survey.nodes[journal.name]) and obstacle != "window_not_open":
        return Prospect("Slurm is waking it", "Run again later.", context.settings.wait)
    if obstacle in ("budget", "canary"):
        return _behind_others(context, survey, journal, obstacle, coming)
    job = survey.last_job(journal.name)
    if obstacle == "jobs" and job:
        end = f"runs until {times.local(job.end)} at the latest" if job.end else "has no known end"
        cause = f"job {job.id} {end}"
    return Prospect(cause, action, context.settings.wait)


def _behind_others(
    context: Context, survey: Survey, journal: Journal, obstacle: Obstacle, coming: Collection[str]
) -> Prospect:
    """Room comes only from a node that some run is still working on."""
    ahead = [
        each
        for each in survey.journals.values()
        if each.standing in ("draining", "taken") and each.name != journal.name
    ]
    moving = [
        each
        for each in ahead
        if each.name in coming or context.is_leased(each) or (each.standing == "draining" and context.is_mine(each))
    ]
    if not context.settings.wait:
        ours = any(each.standing == "taken" and not context.is_another_runs(each) for each in moving)
        return Prospect(*OBSTACLES[obstacle], ours)
    if ahead and not moving:
        return Prospect(
            f"a run has left {ahead[0].name} unfinished", f"Run again with {ahead[0].host} included.", False
        )
    return Prospect(*OBSTACLES[obstacle], True)


def fleet_line(survey: Survey) -> str:
    outcomes = Counter("done" if each.outcome in ACCEPTED else each.outcome for each in survey.journals.values())
    line = ", ".join(f"{count} {outcome.replace('_', ' ')}" for outcome, count in sorted(outcomes.items()))
    jobs = [(name, survey.last_job(name)) for name, each in survey.journals.items() if each.outcome == "waiting"]
    ends = [(job.end, name, job.id) for name, job in jobs if job and job.end and name in survey.ours]
    if ends:
        end, name, job_id = min(ends)
        line += f"; next is {name}, when job {job_id} ends, by {times.local(end)}"
    return line
