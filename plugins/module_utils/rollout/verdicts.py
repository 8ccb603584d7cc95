"""The fleet's verdicts in a rollout: on a node that has been checked, and on the change that it has had.

Whatever is stored here is stored before the node's journal. A run that dies in between has the node checked again,
and its row is then replaced.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ..peers.driver_verdict import judge_driver
from ..peers.node_verdict import enter_node
from ..peers.record import Record
from ..peers.sample import Sample, as_a_name, sample_of
from ..probe.rates import Rates, lost_shares
from . import machine
from .context import Context
from .model import Journal
from .results import Result
from .settings import NodeSettings

_LEFT_TO_THE_FLEET = {"severity": "warn", "action": "See what the report shows for the other nodes of its kind."}


def review(context: Context, journal: Journal, host: NodeSettings, check: Result) -> Result:
    """A step's result, with the verdict on the node if it is a check that the fleet has a say in."""
    if (journal.state, journal.direction) != ("check_after", "forward"):
        return check
    dropped = _only_drops(journal, check)
    if not (check["passed"] or dropped) or not machine.would_pass(journal, {**check, "passed": True}):
        return check
    before = _sample(journal, journal.results["check_before"], is_after=False)
    afters = [_sample(journal, each) for each in (*journal.short_checks, check)]
    if not (afters[-1].rates or afters[-1].links):
        return check
    hardware = afters[-1].hardware
    record = context.store.peers(hardware)
    verdict = enter_node(record, journal.name, before, afters, dropped=dropped, is_unlike=host.unlike_peers)
    if verdict.blames_the_change:
        return check
    if journal.purpose == "update":  # whoever goes back knows that the old driver may be slower
        _stop_if_slower(context, hardware, Record(changes=[record.changes_like(before, afters[-1])]))
        context.store.save_peers(hardware, record)
    found = [each.to_dict() for each in verdict.findings]
    if verdict.measure_again:
        return {**check, "findings": [*check["findings"], *found], "passed": False, "measure_again": True}
    own = [{**each, **_LEFT_TO_THE_FLEET} if each["code"] == "rate_dropped" else each for each in check["findings"]]
    judged = {"passed": verdict.passed, "regressed": False, "behind_peers": not verdict.passed}
    return {**check, **judged, "findings": [*found, *own]}


def accept(context: Context, journal: Journal, host: NodeSettings) -> None:
    """From now on it is a peer of others."""
    after = _sample(journal, journal.results["check_after"])
    if (after.rates or after.links) and not host.unlike_peers:
        record = context.store.peers(after.hardware)
        record.add_accepted(journal.name, after)
        context.store.save_peers(after.hardware, record)


def forget_changes(context: Context) -> None:
    for hardware, record in context.store.all_peers().items():
        record.forget_changes()
        context.store.save_peers(hardware, record)


def on_the_driver(context: Context) -> list[dict[str, Any]]:
    """For the status and the report."""
    margin = context.settings.slowdown_margin
    return [
        {
            **asdict(verdict),
            "hardware": as_a_name(hardware),
            "margin": margin,
            "stops": verdict.stops,
            "sentence": verdict.sentence,
            "rates": [{**asdict(rate), "sentence": rate.sentence} for rate in verdict.rates],
        }
        for hardware, record in sorted(context.store.all_peers().items())
        for verdict in judge_driver(record, margin)
    ]


def _only_drops(journal: Journal, check: Result) -> dict[str, float]:
    """What is left of each rate that is below its baseline's floor, if nothing else failed the check."""
    evidence = check.get("evidence") or {}
    if check["passed"] or journal.purpose != "update" or journal.simulated or not evidence.get("probe_finished"):
        return {}
    rates, baseline = evidence["rates"], journal.results["check_before"]["evidence"].get("rates", {})
    failures = [each["code"] for each in check["findings"] if each["severity"] == "fail"]
    is_all = failures == [each.code for each in Rates(rates).judge(baseline, simulate=False)]
    return lost_shares(rates, baseline) if failures and is_all else {}


def _sample(journal: Journal, check: Result, is_after: bool = True) -> Sample:
    site = journal.change("site")
    has = (site.after if is_after else site.before) if site.is_needed else journal.site_change
    return sample_of(check, {"kernel": check.get("kernel"), **({"site change": has} if has else {})})


def _stop_if_slower(context: Context, hardware: str, record: Record) -> None:
    """Before the record is saved, so that no run can find a slower driver on record and the rollout going."""
    rollout = context.store.rollout()
    for verdict in judge_driver(record, context.settings.slowdown_margin):
        if verdict.stops and not rollout.stopped:
            advice = "rollback.yml takes it back, and a higher driver_update_slowdown_margin accepts it"
            rollout.stop("update", f"on {as_a_name(hardware)}, {verdict.sentence}; {advice}")
            context.store.save_rollout(rollout)
