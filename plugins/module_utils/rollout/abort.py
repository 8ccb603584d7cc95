"""Call a rollout off."""

from __future__ import annotations

from typing import Any

from . import waiting
from .context import Context
from .model import Verdict
from .slurm_node import SlurmNode
from .survey import Survey


def abort(context: Context) -> dict[str, Any]:
    """Stop the rollout, or a timer would only reserve the nodes again, and give back every untouched one."""
    survey = Survey(context)
    ours = [
        name
        for name, journal in survey.journals.items()
        if not journal.touched and not context.is_another_runs(journal) and name in survey.nodes
        if journal.standing != "in_service" or (journal.state == "waiting" and name in survey.ours)
    ]
    stops = survey.is_unfinished() and not survey.rollout.stopped
    if stops:
        survey.rollout.stopped = "it was aborted"
        context.store.save_rollout(survey.rollout)
    for name in ours:
        SlurmNode(context, name).give_back(Verdict("waiting", *waiting.OBSTACLES["stopped"]))
    survey.let_sleep()
    return {"changed": stops or bool(ours), "given_back": ours}
