"""One look at the whole fleet: ask the planner, carry out its actions, and tell each waiting node where it stands."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Mapping

from .. import times
from ..planner.model import Action, Obstacle, Span
from ..planner.plan import plan
from ..slurm.client import SlurmError
from . import budgets, machine, outages, select_nodes, slurm_node, soak, waiting
from .catch_up import catch_up
from .context import Context
from .model import WORK, Journal, Purpose, Verdict, in_words
from .slurm_node import SlurmNode
from .survey import Survey

_LONGEST_CREDIBLE_GAP = 3600


def poll(
    context: Context,
    wanted: Collection[str],
    attended: Mapping[str, str],
    coming: Collection[str],
    tidied: Collection[str],
    room: int,
) -> dict[str, Any]:
    """`attended` maps the nodes on which this run could start at once to their targets. It is working on `coming`.

    At most `room` more nodes are taken.
    Each attended node is answered with `yours`, with `wait` and a text, or with a verdict.
    """
    survey = Survey(context)
    for name in tidied:
        context.store.save(machine.tidied(survey.journals[name]))
    catch_up(context, survey)
    _stop_if_too_many_failed(context, survey)
    soak.watch(context, survey)
    outages.note(context, survey.rollout, survey.nodes)
    _count_idle_gpus(context, survey)
    context.store.save_rollout(survey.rollout)

    answers = {
        name: _answer_at_once(context, survey, name, attended.get(name)) for name in sorted({*wanted, *attended})
    }
    open_names = {name for name, answer in answers.items() if answer is None}
    survey.keep_awake(open_names)
    decided = plan(survey.planner_nodes(open_names, attended), survey.policy(room), context.now)
    for action in decided.actions:
        if not _carry_out(context, survey, action):
            break  # the later ones counted on it
    for name in sorted(open_names):
        answers[name] = _answer_after_plan(context, survey, name, decided.obstacles.get(name, "jobs"), coming)
    survey.let_sleep()
    return {
        "nodes": {name: answers[name] for name in attended},
        "to_read": soak.to_read(context, survey, [name for name in attended if "wait" in (answers[name] or {})]),
        "changed": bool(decided.actions),
        "fleet": waiting.fleet_line(survey),
        "holders": holders(survey.journals.values()),
    }


def holders(journals: Iterable[Journal]) -> dict[str, str]:
    return {journal.lease["run"]: journal.lease["process"] for journal in journals if journal.lease}


def _stop_if_too_many_failed(context: Context, survey: Survey) -> None:
    purpose = context.settings.purpose
    failures = [name for name, journal in survey.journals.items() if _has_failed(survey, journal, purpose)]
    allowed = budgets.count(context.settings.max_failures, len(survey.gpu_nodes))
    if len(failures) >= allowed and not survey.stopped:
        what = purpose if purpose == "update" else WORK[purpose]
        survey.rollout.stop(purpose, f"the {what} failed on {', '.join(failures[:5])}")


def _has_failed(survey: Survey, journal: Journal, purpose: Purpose) -> bool:
    if purpose == "update" and journal.purpose == "certify":  # its rollback still counts
        blocked = journal.blocked_versions.get(survey.rollout.targets.get(journal.name, ""))
        return bool(blocked and blocked.outcome == "rolled_back")
    return journal.failure and journal.purpose == purpose and survey.rollout.includes(journal)


def _count_idle_gpus(context: Context, survey: Survey) -> None:
    rollout = survey.rollout
    emptying = [
        survey.nodes[name]
        for name, journal in survey.journals.items()
        if name in survey.nodes
        and (journal.standing == "draining" or (journal.standing == "in_service" and name in survey.ours))
    ]
    seconds = min(context.now - rollout.polled_at, _LONGEST_CREDIBLE_GAP)
    for node in emptying:
        idle = (node.gpus - node.gpus_in_use) * seconds
        rollout.idle_gpu_seconds[node.name] = rollout.idle_gpu_seconds.get(node.name, 0) + idle
    if survey.unfinished():
        rollout.polled_at = context.now


def _answer_at_once(context: Context, survey: Survey, name: str, target: str | None) -> dict[str, Any] | None:
    """None if it is for the planner to say."""
    journal = survey.journals[name]
    if context.is_another_runs(journal):
        until = journal.lease["until"] if journal.lease else context.now
        cause = f"another run has it, with a claim that ends by {times.local(until)} unless that run renews it"
        return (
            {"wait": cause, "for": "another run"}
            if context.settings.wait
            else _over(Verdict("waiting", cause, "Run again later."))
        )
    asked = f"another run has asked for {in_words(journal.target)} on it"
    overruled = _over(Verdict("waiting", asked, "Run again after that."))
    same_target = target in (None, journal.target)
    if journal.state in ("in_service", "tidy"):
        return {**_over(journal.verdict), "needs_cleanup": journal.state == "tidy"} if same_target else overruled
    verdict = select_nodes.why_not_ours(context, survey, journal)
    if verdict and not journal.touched and name in survey.nodes:
        _give_back(survey, SlurmNode(context, name), verdict)
    if verdict:
        return _over(verdict)
    if journal.standing == "taken" or (journal.state == "held" and not journal.awaits_its_start):
        return _claim(context, survey, name) if target else {}
    return None if same_target else overruled


def _claim(context: Context, survey: Survey, name: str) -> dict[str, Any]:
    node = SlurmNode(context, name)
    if node.journal.state == "held":
        node.adopt(survey.nodes[name])
    journal = node.journal
    if not (journal.standing == "taken" and context.is_mine(journal)):
        journal = machine.take(journal, context.now)
    context.store.save(context.lease(journal))
    return {"yours": True, "text": journal.events[-1]["text"]}


def _carry_out(context: Context, survey: Survey, action: Action) -> bool:
    """Returns False if the fleet is not as the planner thought."""
    node = SlurmNode(context, action.node)
    if action.verb == "release":
        _give_back(survey, node)
    elif action.span:
        return _reserve(survey, node, action.span)
    elif node.journal.state == "held":
        _claim(context, survey, node.name)
    else:
        return _close(survey, node, take=action.verb == "take")
    return True


def _reserve(survey: Survey, node: SlurmNode, span: Span) -> bool:
    context, is_new = node.context, survey.ours.pop(node.name, None) is None
    try:
        node.reserve(span, is_new)
    except SlurmError as error:
        return _refuse_unreserved(survey, node, error)
    survey.ours[node.name] = span
    if is_new:
        text = f"reserved from {times.local(span.start)}"
        context.store.save(machine.note(node.journal, context.now, "reserved", text))
    return True


def _close(survey: Survey, node: SlurmNode, take: bool) -> bool:
    """A drain would hide that the Epilog of a user's job has failed, so a node with jobs is reserved if it may be."""
    context, seen = node.context, survey.nodes[node.name]
    if take and node.has_jobs():  # one got in first
        return True
    was_draining = node.journal.state == "draining"
    adopted = seen.reason if slurm_node.is_closed(seen) and not was_draining else None
    context.store.put(context.lease(machine.drain(node.journal, adopted)))
    try:
        if take or not context.settings.use_reservations:
            node.drain_for_update()
        elif not _reserve_from_now(survey, node):
            return False
    except slurm_node.SomebodyElses:
        _give_back(survey, node)
        return False
    if not take:
        text = "closed to new jobs, while its own finish"
        context.store.save(machine.note(node.journal, context.now, "draining", text))
    elif not node.what_occupies():
        _claim(context, survey, node.name)
    elif not was_draining:
        node.undo_drain()
        context.store.save(machine.release(node.journal, context.now, ""))
    return True


def _reserve_from_now(survey: Survey, node: SlurmNode) -> bool:
    node.context.store.save(node.journal)  # first, so that a run which is killed here still knows its reservation
    try:
        node.keep_reserved(node.journal.job_user)
    except SlurmError as error:
        return _refuse_unreserved(survey, node, error)
    return True


def _refuse_unreserved(survey: Survey, node: SlurmNode, error: SlurmError) -> bool:
    """This raises too if Slurm is away. Otherwise the trouble is with this node, and must not stall the rest."""
    action = "Remove the cause, or set driver_update_use_reservations=false."
    _give_back(survey, node, Verdict("refused", f"Slurm would not reserve it: {error}", action))
    return False


def _give_back(survey: Survey, node: SlurmNode, verdict: Verdict | None = None) -> None:
    node.give_back(verdict)
    survey.ours.pop(node.name, None)


def _answer_after_plan(
    context: Context, survey: Survey, name: str, obstacle: Obstacle, coming: Collection[str]
) -> dict[str, Any]:
    journal = survey.journals[name]
    if journal.standing == "taken":
        return _claim(context, survey, name)
    if journal.state == "in_service":
        return _over(journal.verdict)
    if journal.state == "draining" and not context.is_leased(journal):
        journal = context.lease(journal)
    prospect = waiting.prospect(context, survey, journal, obstacle, coming)
    verdict = Verdict("waiting", prospect.cause, "" if prospect.worth_waiting else prospect.action)
    if journal.state == "held":
        verdict = Verdict("held", journal.cause, f"Its update waits: {prospect.cause}. {prospect.action}")
    context.store.save(machine.decide(journal, verdict))
    waits_for = "soak" if journal.kind in survey.rollout.soaks else obstacle
    return {"wait": prospect.cause, "for": waits_for} if prospect.worth_waiting else _over(verdict)


def refuse(context: Context, name: str, cause: str, action: str) -> dict[str, Any]:
    """The site's own tasks will not have the node taken. One that is ours already stays as it is."""
    node = SlurmNode(context, name)
    if node.journal.state in ("tidy", "in_service"):  # its journey is over, and its outcome stands
        return _over(node.journal.verdict)
    if node.journal.touched or context.is_another_runs(node.journal):
        return _over(
            Verdict(node.journal.outcome, "; and now ".join(filter(None, (node.journal.cause, cause))), action)
        )
    node.give_back(Verdict("refused", cause, action))
    return _over(node.journal.verdict)


def _over(verdict: Verdict) -> dict[str, Any]:
    return {"verdict": vars(verdict)}
