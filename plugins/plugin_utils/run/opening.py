"""The steps before any node is touched: settings, the rollout's state, and the end of preflight."""

from __future__ import annotations

import time
from dataclasses import fields
from typing import Any

from ansible import context
from ansible.utils.display import Display

from ...module_utils.rollout import results
from ...module_utils.rollout.settings import FleetSettings, NodeSettings
from ..settings.times import require_lasting_start, resolve_window
from ..settings.variables import SettingsError, read_settings
from . import agenda, preflight, reporting, tables
from .task import StepError, Task

_SAME_EVERYWHERE = (*(field.name for field in fields(FleetSettings)), "slurm_host", "nodes")
_NOT_YET_KNOWN = dict.fromkeys(
    ("next", "verdict", "gpus", "expected_version", "baseline", "health_check_program", "install_version")
)


def check_settings(task: Task) -> dict[str, Any]:
    purpose = task.arguments.get("purpose")
    groups = task.variables["groups"]
    if not groups.get("gpu_nodes", groups["all"]) and (purpose != "check" or groups["all"]):
        raise StepError("The inventory lists no GPU node. Name one with -i, or start the lab with `make demo`.")
    try:
        settings = read_settings(task.variables, task.render)
    except SettingsError as error:
        raise StepError(str(error)) from error
    if purpose == "update" and not settings["version"]:
        raise StepError('driver_update_version is not set. Give a branch like "580", or a full version.')
    if purpose == "update" and settings["simulate_bug"]:
        raise StepError("gpu_check_simulate_bug is for check.yml only: no node could pass with it.")
    if purpose in ("update", "rollout") and not settings["slurm_host"]:
        raise StepError(
            "Name the host that runs Slurm commands: driver_update_slurm_host, or a group slurm_controller."
        )
    task.folder.write("host", {**settings, **_NOT_YET_KNOWN}, task.host)
    task.folder.remove("fleet")  # left by an earlier playbook of this run
    if not task.folder.read("started"):
        task.folder.write("started", time.time())
    return {}


def node_settings(state: dict[str, Any]) -> dict[str, Any]:
    return {field.name: state[field.name] for field in fields(NodeSettings)}


def selected(task: Task) -> list[dict[str, Any]]:
    states = [task.state(host) for host in task.variables["ansible_play_hosts"]]
    named = set(states[0]["nodes"] or ())
    missing = named - {name for state in states for name in state["slurm_names"]}
    if missing:
        raise StepError(
            f"driver_update_nodes names {', '.join(sorted(missing)[:5])}, which this run's inventory lacks."
        )
    return [state for state in states if not named or named & set(state["slurm_names"])]


def select_hosts(task: Task) -> dict[str, Any]:
    task.folder.write("hosts", [state["host"] for state in selected(task)], "selected")
    return {}


def open_rollout(task: Task) -> dict[str, Any]:
    states = selected(task)
    _settle_fleet_settings(task, states)
    task.folder.notice_dead_runs(task.ask("holders", {})["holders"])
    opened = task.ask("open", {"nodes": [node_settings(state) for state in states]})
    known = {key: opened[key] for key in ("resolved", "health_check_program", "now")}
    for host, answer in opened["nodes"].items():
        state = task.state(host)
        first = {"scope": "preflight", "expected_version": state["version"], "accepted_version": None}
        first["seconds"] = state["check_seconds"] + 2 * state["install_timeout"]
        task.update(host, **{**first, **answer, **known})
    task.folder.write("hosts", list(opened["nodes"]), "selected")
    to_prepare = [host for host, answer in opened["nodes"].items() if answer["todo"] == "prepare"]
    task.folder.write("hosts", to_prepare, "prepare")
    if to_prepare:
        task.say("fleet", f"preflight on {len(to_prepare)} of {len(states)} nodes, while their jobs run")
        reporting.note_news(task)
    return {}


def _settle_fleet_settings(task: Task, states: list[dict[str, Any]]) -> None:
    first = states[0]
    for state in states:
        for key in _SAME_EVERYWHERE:
            if state[key] != first[key]:
                raise StepError(
                    f"driver_update_{key} is one setting for the fleet, but {first['host']} and {state['host']} differ."
                )
    now = int(time.time())
    try:
        if not first["wait"]:
            require_lasting_start(first["window_start"], first["window_end"])
        start, end = resolve_window(first["window_start"], first["window_end"], now)
    except ValueError as error:
        raise StepError(str(error)) from error
    if start and end and end - start < first["slot"]:
        raise StepError(f"The window is shorter than driver_update_slot ({first['slot']} s), so no node could start.")
    if start or end:
        task.say(
            "fleet", f"the window is from {tables.clock(start or now)}" + (f" to {tables.clock(end)}" if end else "")
        )
    fleet = {key: first[key] for key in (*_SAME_EVERYWHERE, "slurm_timeout", "report_dir", "textfile_dir")}
    task.folder.write("fleet", {**fleet, "window_start": start, "window_end": end})


def enrol(task: Task) -> dict[str, Any]:
    entries = [entry for host in task.folder.read("hosts", "selected") if (entry := _entry(task, task.state(host)))]
    enrolled = task.ask("enrol", {"entries": entries})
    for host, answer in enrolled["nodes"].items():
        task.update(host, **answer, **agenda.start({**task.state(host), **answer}))
    waiting = {host: answer for host, answer in enrolled["nodes"].items() if answer["todo"]}
    task.folder.write("enrolled", {answer["name"]: answer["ours"] for answer in waiting.values()})
    # Hosts get forks in this order. Those that already use the budget must never queue behind those that need it.
    order = sorted(waiting, key=lambda host: (not waiting[host]["ours"], waiting[host]["free_at"] or float("inf")))
    if not task.fleet()["wait"]:
        order = [host for host in order if waiting[host]["ours"] or waiting[host]["could_start"]]
    task.folder.write("hosts", [] if task.check_mode else order, "update")
    if task.check_mode:
        Display().display(tables.plan(waiting))
    else:
        _tell_if_forks_limit(task, len(order), enrolled["budget"])
        if order:
            reporting.note_news(task, urgent=True)
    return {}


def _entry(task: Task, state: dict[str, Any]) -> dict[str, Any] | None:
    if not state["todo"]:
        return None
    entry = {"name": state["name"], "settings": node_settings(state), "since": state["now"]}
    if state["todo"] == "prepare":
        ran = preflight.take_parts(task, state["host"])
        if preflight.is_current(ran["info"], state):
            if state["untidy"]:
                return entry
            task.update(state["host"], verdict={"outcome": "current", "cause": "", "action": ""})
            return None
        entry["preflight"] = {
            key: {**results.from_task("node_info" if key == "info" else "preflight", result), "log": None}
            for key, result in ran.items()
        }
        findings = [finding for result in entry["preflight"].values() for finding in result["findings"]]
        task.say_findings(state["host"], findings, ("warn",), advise=True)
    return entry


def _tell_if_forks_limit(task: Task, nodes: int, budget: int) -> None:
    forks = context.CLIARGS.get("forks") or nodes
    if task.fleet()["wait"] and forks < nodes:
        advice = "Raise --forks (each costs 4 open files), or let a timer run this with driver_update_wait=false."
        task.say("fleet", f"forks limit the speed: only {forks} of {nodes} nodes are emptied at a time. {advice}")
    elif forks < min(nodes, budget):
        task.say("fleet", f"forks limit the speed: the budget allows {budget} nodes at once, and --forks is {forks}.")
