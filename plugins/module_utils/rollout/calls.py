"""What the controller can ask of the Slurm host. Each call works under the rollout's lock."""

from __future__ import annotations

import time
from typing import Any, Callable, Mapping

from ..slurm.client import Slurm, SlurmError
from . import (
    abort,
    check_reservation,
    feature,
    fleet_pass,
    kept_evidence,
    notices,
    outlook,
    preflight,
    runs,
    seen,
    select_nodes,
    soak,
)
from .context import Context, slurm_of
from .journey import Journey, Wait
from .model import Verdict, journal_to_record
from .settings import FleetSettings, NodeSettings, pick

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 3.0
_FOR_A_CHECK = ("reserve", "release")
_ONLY_READ = ("status", "holders", "kept_evidence", "locate")
_TAKEN_OVER = Verdict(
    "updating", "this run's claim on the node had ended, and another run has taken it over", "Run again to carry on."
)


def call(
    name: str, settings: Mapping[str, Any], run: Mapping[str, Any], request: Any, check_mode: bool
) -> dict[str, Any]:
    if name in _FOR_A_CHECK:
        return _for_a_check(name, settings, request, check_mode)
    began = time.monotonic()
    while True:
        context = Context.of(settings, run, read_only=check_mode or name in _ONLY_READ)
        with context.store.locked():
            context.now = int(time.time())
            runs.hear(context)
            answer = _with_notices_and_features(name, context, request)
        if context.store.repairs:
            return {**answer, "repairs": context.store.repairs}
        # Short waits happen here, without the lock, to spare the controller a connection each time.
        waited = time.monotonic() - began
        if not answer.get("is_brief") or answer["events"] or waited >= request.get("patience", 0):
            return answer
        time.sleep(min(max(_SHORTEST_PAUSE, waited / 2), _LONGEST_PAUSE))


def _with_notices_and_features(name: str, context: Context, request: Any) -> dict[str, Any]:
    if name in ("open", "abort"):
        notices.collect(context)
    if name == "open":
        feature.set_up(context)
    answer = _CALLS[name](context, request)
    if name in ("admit", "poll", "note_current"):
        feature.keep(context)
    if "holders" in answer:
        answer["holders"].update(notices.holders(context))
    return answer


def _advance(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    """Answers with the node's next `step`, with what it must `wait` for, or with its `verdict`."""
    journey = Journey(context, request["name"], pick(NodeSettings, request["node"]))
    journal = journey.journal
    if journal.standing == "taken" and not context.is_mine(journal):
        return {"events": [], "verdict": vars(_TAKEN_OVER), "target": journal.target, "needs_cleanup": False}
    # Otherwise the first answer to a repeated call was lost, and the journey has moved on.
    if "result" in request and journal.standing == "taken" and request["turn"] == journal.turn:
        journey.record(request["result"])
    feature.keep(context, journal.name, make_sure=request.get("told_to") == "resume")  # before any user's job
    following = journey.advance(request.get("told_to"))
    now = journey.journal
    answer = {"events": now.events[len(journal.events) :]}
    if isinstance(following, Wait):
        return {**answer, "wait": following.why, "is_brief": following.is_brief}
    if following:
        return {**answer, "step": following}
    return {**answer, "verdict": vars(now.verdict), "target": now.target, "needs_cleanup": now.state == "tidy"}


def _advance_some(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    """Until `room` of the nodes have something for the run to do."""
    answers: dict[str, dict[str, Any]] = {}
    for node in request["nodes"]:
        if sum("wait" not in answer for answer in answers.values()) < request["room"]:
            answers[node["name"]] = _advance(context, node)
    return {"nodes": answers}


def _status(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    store, only = context.store, request.get("evidence_of")
    if only:
        return {"journal": journal_to_record(store.journal(only)), "logs": store.logs(only)}
    journals = [journal_to_record(journal) for journal in store.journals().values()]
    for journal in journals:
        journal["changes"] = [{**change, "plan": None} for change in journal["changes"]]
        journal["accepted_evidence"] = None
        journal["earlier_update"] = journal["earlier_update"] and {**journal["earlier_update"], "baseline": {}}
    stored = {"rollout": vars(store.rollout()), "journals": journals, "seen": store.seen()}
    evidence = {name: sorted(sizes) for name, sizes in store.evidence_sizes().items()}
    stored.update(outlook.outlook(context) if request.get("outlook") else {})
    return {"state": {"now": context.now, **stored, "evidence": evidence, **_gpu_nodes(context.slurm)}}


def _note_run(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    runs.note(context, request["ended"])
    return {}


def _gpu_nodes(slurm: Slurm) -> dict[str, Any]:
    """The stored state is needed most when slurmctld is down."""
    try:
        return {"gpu_nodes": [node.name for node in slurm.nodes().values() if node.gpus], "slurm_error": None}
    except SlurmError as error:
        return {"gpu_nodes": [], "slurm_error": str(error)}


def _admit(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    read = (entry for entry in request["entries"] if "preflight" in entry)
    seen.note(context, {each["name"]: seen.from_module(each["preflight"]["info"], each["since"]) for each in read})
    return preflight.admit(context, request["entries"])


def _note_current(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    """`nodes` has node_info's answers, by name, for the nodes that needed no admission."""
    seen.note(context, {name: seen.from_module(info, request["since"]) for name, info in request["nodes"].items()})
    return {}


def _note_eager(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    """`results` has slurm_eager's answers, by inventory name."""
    hosts = [pick(NodeSettings, node) for node in request["nodes"]]
    names = select_nodes.find_in_slurm(hosts, [node for node in context.slurm.nodes().values() if node.gpus])
    seen.note(context, {name: seen.from_module(request["results"][host], context.now) for host, name in names.items()})
    return {}


def _for_a_check(name: str, settings: Mapping[str, Any], request: Mapping[str, Any], dry_run: bool) -> dict[str, Any]:
    fleet = pick(FleetSettings, settings)
    slurm = slurm_of(fleet)
    if name == "release":
        check_reservation.release(slurm, request["name"])
        return {}
    if request["slurm_optional"] and not check_reservation.slurm_is_here(fleet.slurm_bin):
        return {"scope": "auto"}
    return check_reservation.reserve(slurm, pick(NodeSettings, request["node"]), fleet, dry_run)


def _open(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    return select_nodes.open_rollout(context, [pick(NodeSettings, node) for node in request["nodes"]])


_CALLS: dict[str, Callable[[Context, Any], dict[str, Any]]] = {
    "open": _open,
    "admit": _admit,
    "refuse": lambda context, request: fleet_pass.refuse(context, **request),
    "poll": lambda context, request: fleet_pass.poll(context, **request),
    "abort": lambda context, _request: abort.abort(context),
    "judge_soak": lambda context, request: soak.judge(context, **request),
    "advance": _advance,
    "advance_some": _advance_some,
    "status": _status,
    "locate": lambda context, request: outlook.locate(context, **request),
    "note_run": _note_run,
    "note_current": _note_current,
    "note_eager": _note_eager,
    "keep_evidence": lambda context, request: {"left_out": kept_evidence.keep(context.store, **request)},
    "kept_evidence": lambda context, request: kept_evidence.read(context.store, **request),
    "next_notice": lambda context, request: notices.next_notice(context, **request),
    "settle_notice": lambda context, request: notices.settle(context, **request),
    "holders": lambda context, _request: {"holders": fleet_pass.holders(context.store.journals().values())},
}
NAMES = [*_CALLS, *_FOR_A_CHECK]
