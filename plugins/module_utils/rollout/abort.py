"""Call a rollout off."""

from __future__ import annotations

from typing import Any, Collection

from . import waiting
from .context import Context
from .model import Purpose, Verdict
from .slurm_node import SlurmNode
from .survey import Survey


def abort(context: Context) -> dict[str, Any]:
    """Stop all that is unfinished, or a timer would only reserve the nodes again."""
    survey = Survey(context)
    stopping = [purpose for purpose in survey.unfinished() if not survey.rollout.why_stopped(purpose)]
    for purpose in stopping:
        survey.rollout.stop(purpose, "it was aborted")
    if stopping:
        context.store.save_rollout(survey.rollout)
    given_back = give_back_untouched(context, survey, ("update", "certify", "rollback"))
    return {"changed": bool(stopping or given_back), "given_back": given_back}


def give_back_untouched(context: Context, survey: Survey, purposes: Collection[Purpose]) -> list[str]:
    ours = [
        name
        for name, journal in survey.journals.items()
        if journal.purpose in purposes and name in survey.nodes
        if not journal.touched and not context.is_another_runs(journal)
        if journal.standing != "in_service" or (journal.state == "waiting" and name in survey.ours)
    ]
    for name in ours:
        SlurmNode(context, name).give_back(Verdict("waiting", *waiting.OBSTACLES["stopped"]))
        survey.ours.pop(name, None)
    survey.let_sleep()
    return ours
