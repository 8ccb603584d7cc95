"""Call a rollout off."""

from __future__ import annotations

from typing import Any

from . import custody, waiting
from .context import Context
from .journal import Verdict
from .survey import Survey


def abort(context: Context) -> dict[str, Any]:
    """Stop the rollout, or a timer would only reserve the nodes again, and give back every untouched one."""
    survey = Survey(context)
    ours = [
        journal
        for journal in survey.journals.values()
        if not journal.touched and not context.is_another_runs(journal) and journal.name in survey.nodes
        if journal.phase != "in_service" or journal.name in survey.ours
    ]
    stops = survey.is_unfinished() and not survey.rollout.stopped
    if stops:
        survey.rollout.stopped = "it was aborted"
        context.store.save_rollout(survey.rollout)
    for journal in ours:
        custody.give_back(context, journal, Verdict("waiting", *waiting.OBSTACLES["stopped"]))
    return {"changed": stops or bool(ours), "given_back": [journal.name for journal in ours]}
