"""One look at the whole fleet: ask the planner, carry out its actions, and tell each waiting node where it stands."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping

from ..planner.model import Action, Obstacle, Span
from ..planner.plan import plan
from ..slurm.client import SlurmError
from . import budgets, custody, intake, steps, waiting
from .context import Context
from .journal import TIDY, Journal, Verdict
from .survey import Survey

_LONGEST_CREDIBLE_GAP = 3600


def poll(
    context: Context,
    wanted: Collection[str],
    attended: Mapping[str, str],
    coming: Collection[str],
    tidied: Collection[str],
) -> dict[str, Any]:
    """`attended` maps the nodes on which this run could start at once to their targets. It will get to `coming` next.

    Each attended node is answered with `yours`, with `wait` and a text, or with a verdict.
    """
    survey = Survey(context)
    for journal in (survey.journals[name] for name in tidied if survey.journals[name].step == TIDY):
        journal.step = ""
        context.store.save(journal)
    intake.catch_up(context, survey)
    _stop_if_too_many_failed(context, survey)
    _count_idle_gpus(context, survey)
    context.store.save_rollout(survey.rollout)

    answers = {name: _answer_at_once(context, survey, name, attended.get(name)) for name in {*wanted, *attended}}
    open_names = {name for name, answer in answers.items() if answer is None}
    decided = plan(survey.planner_nodes(open_names, attended), survey.policy(), context.now)
    for action in decided.actions:
        if not _carry_out(context, survey, action):
            break  # the later ones counted on it
    for name in open_names:
        answers[name] = _answer_after_plan(context, survey, name, decided.obstacles.get(name, "jobs"), coming)
    return {
        "nodes": {name: answers[name] for name in attended},
        "changed": bool(decided.actions),
        "fleet": waiting.fleet_line(survey),
        "holders": holders(survey.journals.values()),
    }


def holders(journals: Iterable[Journal]) -> dict[str, str]:
    return {journal.lease["run"]: journal.lease["process"] for journal in journals if journal.lease}


def _stop_if_too_many_failed(context: Context, survey: Survey) -> None:
    failures = [journal.name for journal in survey.journals.values() if journal.failure]
    allowed = budgets.count(context.settings.max_failures, len(survey.gpu_nodes))
    if len(failures) >= allowed and not survey.rollout.stopped:
        survey.rollout.stopped = f"the update failed on {', '.join(failures[:5])}"


def _count_idle_gpus(context: Context, survey: Survey) -> None:
    rollout = survey.rollout
    emptying = [
        survey.nodes[name]
        for name, journal in survey.journals.items()
        if name in survey.nodes
        and (journal.phase == "draining" or (journal.phase == "in_service" and name in survey.ours))
    ]
    seconds = min(context.now - rollout.polled_at, _LONGEST_CREDIBLE_GAP)
    for node in emptying:
        idle = (node.gpus - node.gpus_in_use) * seconds
        rollout.idle_gpu_seconds[node.name] = rollout.idle_gpu_seconds.get(node.name, 0) + idle
    if survey.is_unfinished():
        rollout.polled_at = context.now


def _answer_at_once(context: Context, survey: Survey, name: str, target: str | None) -> dict[str, Any] | None:
    """None if it is for the planner to say."""
    journal = survey.journals[name]
    if context.is_another_runs(journal):
        until = journal.lease["until"] if journal.lease else context.now
        cause = f"another run has it, with a claim that ends by {waiting.clock(until)} unless that run renews it"
        return (
            {"wait": cause, "for": "another run"}
            if context.settings.wait
            else _over(Verdict("waiting", cause, "Run again later."))
        )
    overruled = _over(Verdict("waiting", f"another run has asked for {journal.target} on it", "Run again after that."))
    same_wish = target in (None, journal.target)
    if journal.phase == "in_service" and journal.outcome != "waiting":
        untidy = {"untidy": journal.outcome} if journal.step == TIDY else {}
        return {**_over(Verdict(journal.outcome, journal.cause, journal.action)), **untidy} if same_wish else overruled
    verdict = intake.why_not_ours(context, survey, journal)
    if verdict and not journal.touched and name in survey.nodes:
        custody.give_back(context, journal, verdict)
        survey.ours.pop(name, None)
    if verdict:
        return _over(verdict)
    if journal.phase == "taken" or (journal.phase == "held" and not steps.awaits_its_start(journal)):
        return _claim(context, survey, journal) if target else {}
    return None if same_wish else overruled


def _claim(context: Context, survey: Survey, journal: Journal) -> dict[str, Any]:
    if not (journal.phase == "taken" and context.is_mine(journal)):
        carried_on = journal.phase != "draining"
        text = "carrying on from an earlier run" if carried_on else "drained and empty, so its turn has come"
        journal.log(context.now, "taken", text)
        if journal.phase == "held":
            journal.rechecking = not steps.awaits_its_start(journal)
            custody.adopt(survey.nodes[journal.name], journal, context.settings.adoptable_reasons)
        steps.forget_evidence(journal)
        journal.phase, journal.step = "taken", "reconnect" if journal.step in ("reboot", "reconnect") else ""
        journal.decide(Verdict("updating"))
    context.lease(journal)
    context.store.save(journal)
    return {"yours": True, "text": journal.events[-1]["text"]}


def _carry_out(context: Context, survey: Survey, action: Action) -> bool:
    """Returns False if the fleet is not as the planner thought."""
    journal = survey.journals[action.node]
    if action.verb == "release":
        custody.give_back(context, journal)
        survey.ours.pop(journal.name, None)
    elif action.span:
        return _reserve(context, survey, journal, action.span)
    elif journal.phase == "held":
        _claim(context, survey, journal)
    else:
        return _close(context, survey, journal, take=action.verb == "take")
    return True


def _reserve(context: Context, survey: Survey, journal: Journal, span: Span) -> bool:
    is_new = survey.ours.pop(journal.name, None) is None
    try:
        custody.reserve(context, journal.name, span, is_new)
    except SlurmError as error:
        # This raises too if Slurm is away. Otherwise the trouble is with this node, and must not stall the rest.
        action = "Remove the cause, or set driver_update_use_reservations=false."
        custody.give_back(context, journal, Verdict("refused", f"Slurm would not reserve it: {error}", action))
        return False
    survey.ours[journal.name] = span
    if is_new:
        journal.log(context.now, "reserved", f"reserved from {waiting.clock(span.start)}")
        context.store.save(journal)
    return True


def _close(context: Context, survey: Survey, journal: Journal, take: bool) -> bool:
    was_draining, node = journal.phase == "draining", survey.nodes[journal.name]
    if not was_draining and custody.is_closed(node):
        journal.adopted_reason = node.reason
    journal.phase = "draining"
    context.lease(journal)
    try:
        custody.drain_for_update(context, journal)
    except custody.SomebodyElses:
        custody.give_back(context, journal)
        return False
    if not take:
        journal.log(context.now, "draining", "drained, while its jobs finish")
        context.store.save(journal)
    elif not custody.what_occupies(context, journal.name):
        _claim(context, survey, journal)
    elif not was_draining:  # a job got in first
        custody.undo_drain(context, journal)
        context.store.save(journal)
    return True


def _answer_after_plan(
    context: Context, survey: Survey, name: str, obstacle: Obstacle, coming: Collection[str]
) -> dict[str, Any]:
    journal = survey.journals[name]
    if journal.phase == "taken":
        return _claim(context, survey, journal)
    if journal.phase == "in_service" and journal.outcome != "waiting":
        return _over(Verdict(journal.outcome, journal.cause, journal.action))
    if journal.phase == "draining" and not context.is_leased(journal):
        context.lease(journal)
    prospect = waiting.prospect(context, survey, journal, obstacle, coming)
    verdict = Verdict("waiting", prospect.cause, "" if prospect.worth_waiting else prospect.action)
    if journal.phase == "held":
        verdict = Verdict("held", journal.cause, f"Its update waits: {prospect.cause}. {prospect.action}")
    journal.decide(verdict)
    context.store.save(journal)
    return {"wait": prospect.cause, "for": obstacle} if prospect.worth_waiting else _over(verdict)


def _over(verdict: Verdict) -> dict[str, Any]:
    return {"verdict": vars(verdict)}
