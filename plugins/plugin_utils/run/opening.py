"""The steps before any node is touched: settings, the rollout's state, and the end of preflight."""

from __future__ import annotations

import time
from dataclasses import fields
from typing import Any

from ansible import context
from ansible.utils.display import Display

from ...module_utils.rollout.settings import FleetSettings
from ..settings.times import require_lasting_window, resolve_window
from ..settings.variables import LONE_ROLES, SettingsError, check_role, read_settings
from . import next_step, reporting, tables
from .identity import dead_among
from .passes import load_roster, run_fact
from .roster import Roster
from .task import Facts, StepError, Task, facts

_SAME_EVERYWHERE = (*(field.name for field in fields(FleetSettings)), "slurm_host", "nodes")
_PREFLIGHT = {"info": "_driver_update_info", "check": "_driver_update_check", "packages": "_driver_update_packages"}
_IN_LOCKSTEP = ("linear", "debug")


def check_settings(task: Task) -> dict[str, Any]:
    purpose = task.arguments.get("purpose")
    extra_vars = context.CLIARGS.get("extra_vars") or ()
    try:
        if purpose in LONE_ROLES:
            check_role(purpose, task.variables, task.render, extra_vars)
            return {}
        _require_nodes(task.variables["groups"], or_this_machine=purpose == "check")
        settings = read_settings(task.variables, task.render, extra_vars)
    except SettingsError as error:
        raise StepError(str(error)) from error
    if purpose == "update" and not task.strategy.endswith(_IN_LOCKSTEP):
        raise StepError(f"This role needs Ansible's default strategy, linear, and the play has {task.strategy}.")
    if purpose == settings["purpose"] == "update" and not settings["version"]:
        raise StepError('driver_update_version is not set. Give a branch like "580", or a full version.')
    if purpose == "update" and settings["simulate_bug"]:
        raise StepError("gpu_check_simulate_bug is for check.yml only: no node could pass with it.")
    if purpose in ("update", "rollout") and not settings["slurm_host"]:
        raise StepError(
            "Name the host that runs Slurm commands: driver_update_slurm_host, or a group slurm_controller."
        )
    settings["selected"] = not settings["nodes"] or not set(settings["nodes"]).isdisjoint(settings["slurm_names"])
    # A fact cache, or an earlier play, may have left the other two.
    return facts(settings={**settings, "started": time.time()}, step=next_step.NOTHING, run={})


def _require_nodes(groups: Facts, or_this_machine: bool) -> None:
    no_inventory = not groups["all"] and "gpu_nodes" not in groups
    if not groups.get("gpu_nodes", groups["all"]) and not (no_inventory and or_this_machine):
        raise StepError("The inventory lists no GPU node. Name one with -i, or start the lab with `make demo`.")


def selected(task: Task) -> dict[str, Facts]:
    """The settings of the hosts that this run is for."""
    settings = {host: task.fact("settings", host) for host in task.variables["ansible_play_batch"]}
    names = {name for each in settings.values() for name in each["slurm_names"]}
    missing = set(task.fact("settings")["nodes"] or ()) - names
    if missing and len(settings) == len(task.variables["ansible_play_hosts_all"]):  # or they are in another batch
        raise StepError(
            f"driver_update_nodes names {', '.join(sorted(missing)[:5])}, which this run's inventory lacks."
        )
    return {host: each for host, each in settings.items() if each["selected"]}


def select_hosts(task: Task) -> dict[str, Any]:
    return facts(run={"selected": list(selected(task)), "started": task.started})


def open_rollout(task: Task) -> dict[str, Any]:
    settings = selected(task)
    task.fleet = _fleet_settings(task, list(settings.values()) or [task.fact("settings")])
    task.dead_runs = dead_among(task.ask("holders", {})["holders"])
    roster = Roster.of(settings, context.CLIARGS.get("forks") or 1, task.fleet["wait"])
    opened = _open(task, roster)
    roster.opened(opened)
    prepare = {host: member.for_preflight() for host, member in roster.members.items() if member.todo == "prepare"}
    if prepare:
        task.say("fleet", f"preflight on {len(prepare)} of {len(settings)} nodes, while their jobs run")
        reporting.refresh(task, roster)
    known = {key: opened[key] for key in ("resolved", "health_check_program")}
    return run_fact(task, roster, prepare=prepare, **known)


def _open(task: Task, roster: Roster) -> dict[str, Any]:
    """Nodes that Slurm is waking get the time of a reboot. One that needs more is found unreachable."""
    request = {"nodes": [member.settings for member in roster.members.values()]}
    opened = task.ask("open", request)
    if opened["waking"]:
        task.say("fleet", f"waking {len(opened['waking'])} nodes")
    give_up = time.monotonic() + task.fact("settings")["reboot_timeout"]
    while opened["waking"] and time.monotonic() < give_up:
        time.sleep(task.fleet["poll_interval"])
        opened = task.ask("open", request, patient=True)
    return opened


def _fleet_settings(task: Task, settings: list[Facts]) -> Facts:
    first = settings[0]
    for each in settings:
        for key in _SAME_EVERYWHERE:
            if each[key] != first[key]:
                raise StepError(
                    f"driver_update_{key} is one setting for the fleet, but {first['host']} and {each['host']} differ."
                )
    now = int(time.time())
    try:
        if not first["wait"]:
            require_lasting_window(first["window_start"], first["window_end"])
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
    return {**fleet, "nodes": None, "window_start": start, "window_end": end}


def admit(task: Task) -> dict[str, Any]:
    roster, entries = load_roster(task), []
    for host, member in roster.members.items():
        ran = {part: task.registered(name, host) for part, name in _PREFLIGHT.items() if member.todo == "prepare"}
        entry = roster.entry(host, ran)
        if entry:
            entries.append(entry)
            findings = [finding for result in entry.get("preflight", {}).values() for finding in result["findings"]]
            task.say_findings(host, findings, ("warn",), advise=True)
    admitted = task.ask("admit", {"entries": entries})
    task.say_all(
        (host, f"warning: {each['warning']}") for host, each in admitted["nodes"].items() if each.get("warning")
    )
    if task.check_mode:
        for host, selection in admitted["nodes"].items():
            roster.members[host].hear(selection)
        planned = {host: selection for host, selection in admitted["nodes"].items() if selection["todo"]}
        Display().display(tables.plan(planned))
        return {**run_fact(task, roster, prepare={}), "changed": bool(planned)}
    roster.admitted(admitted)
    if roster.hosts("waiting"):
        reporting.refresh(task, roster, urgent=True)
    return run_fact(task, roster, prepare={})
