"""What the controller can ask of the Slurm host. Each call works under the rollout's lock."""

from __future__ import annotations

import time
from typing import Any, Callable, Mapping

from ..slurm.client import Slurm
from . import aborting, enrolment, intake, loan, polling, recording
from .context import Context, RolloutError
from .journey import DONE, Journey, Wait
from .settings import FleetSettings, NodeSettings, pick

_WAIT_PER_CALL = 15
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 3.0
_LOANS = ("borrow", "hand_back")


def call(
    name: str, settings: Mapping[str, Any], run: Mapping[str, Any], request: Any, check_mode: bool
) -> dict[str, Any]:
    if name in _LOANS:
        return _loan(name, settings, request, check_mode)
    began = time.monotonic()
    while True:
        context = Context.of(settings, run, read_only=check_mode or name in ("status", "holders"))
        with context.store.locked():
            context.now = int(time.time())
            answer = _CALLS[name](context, request)
        if context.store.repairs:
            return {**answer, "repairs": context.store.repairs}
        # Short waits happen here, without the lock, to spare the controller a connection each time.
        waited = time.monotonic() - began
        if not answer.get("wait") or answer["events"] or waited > _WAIT_PER_CALL:
            return answer
        request.pop("finished", None)
        time.sleep(min(max(_SHORTEST_PAUSE, waited / 2), _LONGEST_PAUSE))


def _advance(context: Context, request: dict[str, Any]) -> dict[str, Any]:
    journal = context.store.journal(request["name"])
    known_events = len(journal.events)
    journey = Journey(context, journal, pick(NodeSettings, request["node"]))
    if journal.phase == "taken" and not context.is_mine(journal):
        raise RolloutError("this run's claim on the node had ended, and another run has taken it over")
    step: str | Wait = DONE
    if journal.phase == "taken":
        # The first answer to a repeated call was lost, and the journey has moved on.
        if "finished" in request and (request["finished"], request["rolling_back"]) == (
            journal.step,
            journal.rolling_back,
        ):
            recording.record(context, journal, request["finished"], request["result"])
        step = journey.advance()
    answer: dict[str, Any] = {"events": journal.events[known_events:], "target": journal.target}
    if isinstance(step, Wait):
        return {**answer, "wait": step.why}
    if step == DONE:
        answer["verdict"] = {"outcome": journal.outcome, "cause": journal.cause, "action": journal.action}
    return {**answer, "step": step, **journey.instructions()}


def _status(context: Context, request: Mapping[str, Any]) -> dict[str, Any]:
    store, only = context.store, request.get("evidence_of")
    if only:
        return {"journal": vars(store.journal(only)), "logs": store.logs(only)}
    journals = [{**vars(journal), "plan": None} for journal in store.journals().values()]
    return {"state": {"now": context.now, "rollout": vars(store.rollout()), "journals": journals}}


def _loan(name: str, settings: Mapping[str, Any], request: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    fleet = pick(FleetSettings, settings)
    if name == "hand_back":
        loan.hand_back(Slurm(fleet.slurm_bin), request["name"])
        return {}
    if request["slurm_optional"] and not loan.slurm_is_here(fleet.slurm_bin):
        return {"scope": "auto"}
    return loan.borrow(Slurm(fleet.slurm_bin), pick(NodeSettings, request["node"]), fleet.use_reservations, check_mode)


_CALLS: dict[str, Callable[[Context, Any], dict[str, Any]]] = {
    "open": lambda context, request: intake.open_rollout(context, [pick(NodeSettings, n) for n in request["nodes"]]),
    "enrol": lambda context, request: enrolment.enrol(context, request["entries"]),
    "poll": lambda context, request: polling.poll(context, **request),
    "abort": lambda context, _request: aborting.abort(context),
    "advance": _advance,
    "status": _status,
    "holders": lambda context, _request: {"holders": polling.holders(context.store.journals().values())},
}
NAMES = [*_CALLS, *_LOANS]
