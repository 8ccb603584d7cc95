"""The closing table, each node's fact, and whether the run has failed."""

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.model import ACCEPTED, WORK, Purpose, Rollout, journal_from_record
from ...module_utils.storage import StorageError
from ...module_utils.text import printable
from ..report import overview, verdicts
from ..report.build import standing
from ..report.nodes import describe_nodes, other_nodes
from ..report.progress import status_line
from ..report.stats import stats
from . import notify, passes, reporting, tables
from .identity import dead_among
from .roster import Member, Roster
from .task import StepError, Task

_BAD = ("refused", "rolled_back", "held", "updating")
_NOT_LIVE = "No node was asked: these versions are from earlier runs. audit.yml reads what the nodes run now."


def close(task: Task) -> dict[str, Any]:
    roster, changed = passes.load_roster(task), False
    passes.end_pass(task, roster)
    if not task.check_mode:
        try:
            changed = passes.poll(task, roster, patient=False)
        except StepError as error:
            raise StepError(f"The run cannot be closed, {error}. Run it again to carry on.") from error
        _note_current(task, roster)
        notify.deliver(task, closing=True)
    state = reporting.read_state(task)
    stored, described = _stored_nodes(state), _described(state)
    nodes = {host: _as_left(host, member, stored) for host, member in roster.members.items()}
    if task.check_mode:
        shown = [node for host, node in nodes.items() if roster.members[host].verdict]
        summary = f"Not in the plan:\n{tables.outcomes(shown)}" if shown else "Nothing was changed."
    else:
        shown = list(nodes.values())
        ours = [described[node["name"]] for node in shown if node["name"] in described]
        eager = overview.lines(overview.last_seen(ours, state["now"], only_eager=True))
        summary = _summary(task, state, shown, described, eager, "DRIVER")
    bad = [node["host"] for node in shown if node["outcome"] in _BAD]
    troubles = []
    if nodes and sum(node["outcome"] == "skipped" for node in shown) == len(nodes):
        troubles.append("Every node was skipped.")
    stopped = _stopped(state, task.fleet["purpose"])
    if stopped and not (task.check_mode and task.fleet["reset"]):
        troubles.append(stopped)
    for node in nodes.values():
        node["failed"] = node["host"] in bad or (bool(troubles) and node["outcome"] not in ACCEPTED)
    trouble = " ".join([f"Attention is needed on {len(bad)} of {len(nodes)} nodes."] * bool(bad) + troubles)
    return {
        **end_with(summary),
        **passes.run_fact(task, roster, nodes=nodes, trouble=trouble),
        "stats": stats(state, list(nodes.values()), described, task.check_mode, trouble),
        "changed": changed,
    }


def _note_current(task: Task, roster: Roster) -> None:
    """The Slurm host hears of other nodes' preflight when it admits them."""
    infos = {
        member.name: task.registered("_driver_update_info", host)
        for host, member in roster.members.items()
        if member.accepted_version and (member.verdict or {}).get("outcome") == "current"
    }
    try:
        task.ask("note_run", {"ended": True})
        task.ask("note_current", {"nodes": infos, "since": roster.since})
    except StepError as error:
        task.say("fleet", f"what this run saw could not be stored for status.yml, {error}")


def status(task: Task) -> dict[str, Any]:
    state = reporting.read_state(task)
    reporting.restore_evidence(task, state)
    nodes, described, others = list(_stored_nodes(state).values()), _described(state), other_nodes(state)
    seen = overview.lines(overview.last_seen([*described.values(), *others], state["now"]))
    remarks = [*([_NOT_LIVE] if seen else []), *seen, *overview.left_out(others, state["slurm_error"])]
    summary = _summary(task, state, nodes, described, remarks, "STORED DRIVER")
    stopped = _stopped(state, state["purpose"]) or _stopped(state, "update")
    return {
        **end_with(summary),
        "stats": stats(state, nodes, described, task.check_mode, stopped),
    }


def abort(task: Task) -> dict[str, Any]:
    task.dead_runs = dead_among(task.ask("holders", {})["holders"])
    aborted = task.ask("abort", {})
    verb = "would give" if task.check_mode else "gave"
    task.say("fleet", f"{verb} back {', '.join(aborted['given_back']) or 'no node'}")
    notify.deliver(task, closing=True)
    return {**status(task), "changed": aborted["changed"]}


def end_with(summary: str, trouble: str = "") -> dict[str, Any]:
    Display().display(f"\n{summary}\n")
    return {"summary": summary.splitlines(), **({"failed": True, "msg": trouble} if trouble else {})}


def _stored_nodes(state: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        journal.name: {
            **{key: getattr(journal, key) for key in ("name", "host", "outcome", "cause", "action", "simulated")},
            "from_version": journal.driver.before,
            "version": journal.driver.after,
            "accepted_version": journal.accepted_version,
            "mitigated": journal.mitigated,
        }
        for journal in map(journal_from_record, state["journals"])
    }


def _described(state: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """As in the report, by name."""
    nodes = describe_nodes(state, map(journal_from_record, state["journals"]), Redactor())
    return {node["name"]: node for node in nodes}


def _as_left(host: str, member: Member, stored: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A node as this run leaves it. In check mode, one that would be updated is waiting."""
    unknown = {"outcome": "waiting", "cause": "", "action": "", "simulated": False, "accepted_version": None}
    unknown["mitigated"] = False
    found = {"name": member.name, "host": host, "from_version": member.from_version, "version": member.to_version}
    verdict = {key: value for key, value in (member.verdict or {}).items() if key != "failure"}
    return {**unknown, **stored.get(member.name, {}), **found, **verdict}


def _summary(
    task: Task,
    state: dict[str, Any],
    nodes: list[dict[str, Any]],
    described: dict[str, dict[str, Any]],
    remarks: list[str],
    driver_heading: str,
) -> str:
    warned = [{**node, "warnings": overview.warnings(described.get(node["name"]))} for node in nodes]
    lines = [tables.outcomes(warned, driver_heading), ""] if nodes else []
    turns = {node["host"]: state["forecast"][node["name"]] for node in nodes if node["name"] in state["forecast"]}
    if turns:
        lines += [tables.forecast(turns), ""]
    remarks = [*remarks, *verdicts.lines(verdicts.of_the_fleet(state, Redactor()))]
    if remarks:
        lines += [*map(printable, remarks), ""]
    if any(node["simulated"] for node in nodes):
        lines.append("SIMULATED: the probe ran on the CPU, and says nothing about any GPU.")
    status_now = status_line(standing(state, list(described.values()), state["finished"]), with_counts=True)
    lines.append(printable(" ".join(status_now)).strip())
    try:
        lines.append(f"Report: {reporting.write(task, state)}")
    except (OSError, StorageError) as error:
        lines.append(f"The report could not be written: {error}")
    return "\n".join(lines)


def _stopped(state: dict[str, Any], purpose: Purpose) -> str:
    why = Rollout(**state["rollout"]).why_stopped(purpose)
    return f"The {WORK[purpose]} is stopped: {why}. To go on, run with driver_update_reset=true." if why else ""
