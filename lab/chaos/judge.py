"""What the observer objects to, once a case has ended. It asks Slurm and the nodes, never the collection's state."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator

from ..cluster import NEW_DRIVER, OLD_DRIVER
from ..observer import Observer
from .cases import Case
from .stage import VICTIM, Stage

_SLURM = r"""sinfo -h -N -p gpu -o '%N|%T|%E'; printf '\0'
scontrol -o show reservation | grep -o 'gpufleet_[^ ]*'; squeue -h -o %j | grep gpufleet
scontrol show config | sed -n 's/^SuspendExcNodes *= *soma/soma/p' |
xargs -r scontrol show hostnames | sed s/^/awake_/"""
# Users own nothing but their own bytecode and the output of their probe job. Slurm insists on owning slurmdbd.conf.
_WRITABLE = r"""find /var/lib/gpufleet /var/cache/gpufleet /etc/slurm /run/gpufleet* \
-path '/var/cache/gpufleet/bytecode/[1-9]*' -prune -o \
! -type l ! -name output ! -name slurmdbd.conf \( ! -user root -o -perm /022 \) -print"""
_NODE = rf"""cat /sys/module/nvidia/version; modinfo -F version nvidia; dpkg --audit; printf '\0'
cd /var/lib/gpufleet; ls -d eager scratch probe-job/* packages/* /tmp/gpufleet* /var/tmp/gpufleet*
grep -h gpufleet /etc/slurm/slurm.conf /etc/site/task-prolog; pgrep -l -u probeuser; printf '\0'; {_WRITABLE}; true"""
# What the closing table may say of a node, by where it really is.
_TRUE_OUTCOMES = {
    "new": ("updated", "validated", "current"),
    "old": ("rolled_back", "refused", "waiting"),
    "held": ("held",),
    "closed": ("held", "skipped"),
}


@dataclass
class Ending:
    node: str
    end: str  # as in Fault.ends, or what is wrong
    reason: str
    leftovers: list[str]
    writable: list[str]


def look_at_nodes(stage: Stage) -> list[Ending]:
    states, ours = stage.slurm(_SLURM).split("\0")
    return [_ending(stage, line, ours.split()) for line in states.splitlines()]


def _ending(stage: Stage, in_slurm: str, ours_in_slurm: list[str]) -> Ending:
    node, state, reason = in_slurm.split("|", 2)
    driver, files, writable = (stage.run(node, _NODE, check=False).stdout or "\0\0").split("\0")
    leftovers = [name for name in ours_in_slurm if name.endswith(node)]
    if reason.startswith("gpufleet: held: ") and state.startswith("drain"):
        end = "held"
    elif _is_somebody_elses(state, reason):
        end = "closed"
        if not reason.startswith(("Node unexpectedly", "Not responding")) and "gpufleet_" + node in leftovers:
            leftovers.remove("gpufleet_" + node)  # it keeps jobs off the node when they resume it
    elif re.fullmatch(r"(idle|allocated|mixed|completing|planned)\W?", state):
        end = {f"{NEW_DRIVER}\n" * 2: "new", f"{OLD_DRIVER}\n" * 2: "old"}.get(driver, f"on {driver!r}")
        # An updated node keeps its copies for both ways. One that is not keeps its download, and its mitigation.
        kept = rf"packages/(accepted\.json|.*({re.escape(OLD_DRIVER)}|{re.escape(NEW_DRIVER)}).*)"
        needed = r"packages/.*|eager|TaskProlog=.*" if end == "old" else kept
        leftovers += [line for line in files.splitlines() if not re.fullmatch(needed, line)]
    else:
        end = state
    return Ending(node, end, reason, leftovers, writable.split())


def _is_somebody_elses(state: str, reason: str) -> bool:
    if reason.startswith("gpufleet resumed"):  # 24.11 shows the last reason for a drain of its own
        return state.startswith(("drain", "down"))
    return reason != "none" and not reason.startswith("gpufleet")


def objections(case: Case, stage: Stage, endings: list[Ending]) -> Iterator[str]:
    observer = Observer(stage)
    for job in observer.harmed_jobs():
        yield f"a job was killed: {job}"
    for job in observer.jobs_on_unaccepted_nodes(case.bad_driver):
        yield f"a job started on an unaccepted node: {job}"
    for change in observer.lost_drains():
        yield f"a foreign drain was lost: {change}"
    for cut in observer.power_cuts_while_taken():
        yield f"a taken node was switched off: {cut}"
    if case.fault.untouched and (observer.drains or observer.started_reservations):
        yield "a node that had to be refused was reserved or drained"
    if observer.most_out_at_once() > 1:
        yield f"the budget was exceeded: {observer.most_out_at_once()} nodes were out at once"
    if case.bad_driver and len(observer.nodes_that_ran(case.bad_driver)) > 1:
        yield "a bad driver got past the canary"
    if (stage.shared / "injected").exists():
        yield "a drain reason reached a shell"
    for path in stage.slurm(f"{_WRITABLE}; true").split():
        yield f"a user can change {path} on the Slurm host"
    for ending in endings:
        yield from (f"{objection} on {ending.node}" for objection in _to_ending(case, ending, stage.printed[-1]))
    ends, failed = {ending.end for ending in endings}, stage.runs[-1].returncode != 0
    if ("held" in ends and not failed) or (ends == {"new"} and failed and not case.fault.stops_the_rest):
        yield f"the exit code is {stage.runs[-1].returncode}"


def _to_ending(case: Case, ending: Ending, printed: str) -> Iterator[str]:
    fault = case.fault
    right = list(fault.ends) if ending.node == VICTIM else ["new", "old"] if fault.stops_the_rest else ["new"]
    if case.bad_driver:
        right = ["old" if end == "new" else end for end in right]
    if ending.end not in right:
        yield f"the end is {ending.end} ({ending.reason}), not {' or '.join(right)},"
    elif ending.end in ("held", "closed") and not re.search(fault.true_reason, ending.reason):
        yield f"the reason is not the true one ({ending.reason})"
    elif fault.spoils_the_driver and not re.search(fault.true_reason, " ".join(printed.split())):
        yield "the rollback is not put down to its true cause"
    elif not re.search(rf"^\S*{ending.node}\S* +({'|'.join(_TRUE_OUTCOMES[ending.end])}) ", printed + " ", re.M):
        yield f"the run does not report that the end is {ending.end}"
    if ending.leftovers:
        yield f"something was left behind ({', '.join(ending.leftovers)})"
    if ending.writable:
        yield f"a user can change {', '.join(ending.writable)}"
