"""The end of check.yml and of audit.yml: a table and a report of what was read."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ...module_utils.redaction import Redactor
from ...module_utils.rollout import results
from ...module_utils.rollout.model import driver_of, journal_from_record
from ...module_utils.storage import StorageError
from ...module_utils.text import printable
from ..report import audit as auditing
from ..report.names import natural
from . import diagnosis, reporting, tables
from .closing import end_with
from .roster import node_settings
from .task import StepError, Task


def close_check(task: Task) -> dict[str, Any]:
    from ..report.files import write_check_report  # most steps never need it, and every step is a new process

    unfinished = {"outcome": "failed", "cause": "its tasks did not finish", "action": "Read the run's output."}
    visits = [
        {
            "host": host,
            "result": results.from_task("check", task.registered("gpufleet_check", host)),
            "verdict": task.fact("step", host).get("verdict") or unfinished,
            "simulated": task.fact("settings", host)["simulate"],
        }
        for host in task.fact("run")["selected"]
    ]
    summed = diagnosis.sum_up(task)
    try:
        line = f"Report: {write_check_report(Path(task.fleet['report_dir']), visits, int(time.time()))}"
    except (OSError, StorageError) as error:
        line = f"The report could not be written: {error}"
    return {**summed, "summary": summed["summary"] + end_with(line)["summary"]}


def audit(task: Task) -> dict[str, Any]:
    from ..report.files import write_audit

    state = reporting.read_state(task)
    found = _audit(task, state)
    rows = ((node["name"], *auditing.cells(node)) for node in found["nodes"])
    counts = ", ".join(f"{len(names)} {group}" for group, names in auditing.groups(found).items())
    lines = [tables.table([title.upper() for title in ("Node", *auditing.HEADING)], rows, every_name=True), ""]
    lines.append(f"GPU nodes: {counts}.")
    if found["slurm_error"]:
        lines.append(printable(f"Slurm could not list its nodes, so some may be missing: {found['slurm_error']}"))
    try:
        lines.append(f"CSV: {write_audit(Path(task.fleet['report_dir']), found)}")
        lines.append(f"Report: {reporting.write(task, state)}")
    except (OSError, StorageError) as error:
        return end_with("\n".join(lines), f"The audit's files could not be written: {error}")
    return end_with("\n".join(lines))


def _audit(task: Task, state: dict[str, Any]) -> dict[str, Any]:
    settings = {host: task.fact("settings", host) for host in task.variables["ansible_play_hosts_all"]}
    journals = {journal.name: journal for journal in map(journal_from_record, state["journals"])}
    if state["slurm_error"]:
        stored = {journal.host: name for name, journal in journals.items()}
        names = {host: stored.get(host, each["slurm_names"][0]) for host, each in settings.items()}
        states = dict.fromkeys({*names.values(), *journals})
    else:
        located = task.ask("locate", {"nodes": [node_settings(each) for each in settings.values()]})
        names, states = located["names"], located["states"]
    groups = task.variables["groups"]
    absent = "not asked" if set(groups.get("gpu_nodes", groups["all"])) - set(settings) else "not in the inventory"

    def entry(name: str, host: str | None) -> dict[str, Any]:
        read: Any = absent
        if host:
            read = task.registered("_gpufleet_audit", host) if settings[host]["selected"] else "not asked"
        target = (settings[host]["version"] if host else None) or driver_of(state["rollout"]["targets"].get(name))
        return {**auditing.entry(name, host, read, journals.get(name), target), "slurm_state": states.get(name)}

    hosts = {name: host for host, name in names.items()}
    nodes = [entry(name, hosts.get(name)) for name in states]
    for node in (entry(host, host) for host in settings if host not in names):
        # Without a group gpu_nodes, the play has the login nodes too.
        if "gpu_nodes" in groups or node["loaded"] or node["installed"]:
            nodes.append({**node, "drift": [*(node["drift"] or ()), "Slurm has no GPU node of this name"]})
    if not nodes:
        raise StepError("Slurm lists no GPU node, and no host of the inventory has an NVIDIA driver.")
    return {
        "format": auditing.FORMAT,
        "generated": state["now"],
        "slurm_error": state["slurm_error"] and Redactor().text(state["slurm_error"]),
        "nodes": sorted(nodes, key=lambda node: natural(node["name"])),
    }
