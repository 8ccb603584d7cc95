"""One case, in a lab of its own: run, strike, cure, run the same command again, and judge."""

from __future__ import annotations

import os
import random
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from .. import power, site
from ..cluster import CONTROLLER, CPU_NODE, wait_for
from ..host import CHECKOUT, LabError
from . import judge
from .cases import ROLLBACK, Case
from .stage import SUSPEND_TIME, VICTIM, Stage

_EPILOG = """#!/bin/sh
while [ -e /srv/lab/stuck ]; do /bin/sleep 0.5; done
[ ! -e /run/lab-gpu/faults/epilog_fails ]
"""


@dataclass
class Trial:
    case: Case
    ends: list[str] = field(default_factory=list)
    objections: list[str] = field(default_factory=list)
    log: str = ""


def try_case(case: Case, checkout: Path = CHECKOUT) -> Trial:
    stage, trial = Stage(f"chaos-{uuid.uuid4().hex[:8]}", random.Random(case.seed)), Trial(case)
    stage.checkout = checkout
    try:
        _play(case, stage, _set_up(case, stage))
        endings = judge.look_at_nodes(stage)
        trial.ends = [ending.end for ending in endings]
        trial.objections = list(judge.objections(case, stage, endings))
    except LabError as error:
        trial.objections.append(f"the case could not be played: {error}")
    finally:
        for run in stage.runs:
            run.kill()
        stage.finish_runs()
        records = stage.run(
            CONTROLLER, "cat /var/log/slurm/slurmctld.log /srv/lab/{boots,power_cuts,acts}", check=False
        )
        trial.log = "\n-----\n".join([str(case), *trial.objections, *stage.printed, records.stdout])
        stage.down()
    return trial


def _set_up(case: Case, stage: Stage) -> list[str]:
    conf = [f"ReturnToService={case.return_to_service}", "OverTimeLimit=UNLIMITED"]
    conf += [] if case.fault.on_site else ["Epilog=/srv/lab/epilog"]
    nodes = stage.up(case.nodes, case.suite, conf, owner=os.getpid(), site=case.fault.on_site)
    for rule in case.fault.rules:
        site.set_rule(stage, rule)
    (stage.shared / "epilog").write_text(_EPILOG)
    (stage.shared / "epilog").chmod(0o755)
    if case.has_incident:
        stage.set_fault(VICTIM, "ddp_lazy", "570")
    for node in nodes if case.moment in ROLLBACK else ():
        stage.set_fault(node, "nvlink_down", "580")
    stage.start_jobs(nodes, minutes=1 if case.fault.name == "job_overtime" else 60)
    if case.fault.saves_power:
        power.start(stage, SUSPEND_TIME)
        wait_for(lambda: CPU_NODE in power.nodes_off(stage), "power saving to switch the idle CPU node off")
    return nodes


def _play(case: Case, stage: Stage, nodes: list[str]) -> None:
    stage.start_run()
    if case.moment not in ("preflight", "reserved"):
        stage.reach("reserved")
        if case.holds_the_queue:
            stage.hold_queued_job(VICTIM)
        stage.keep_busy(VICTIM, False)
    stage.reach(case.moment)
    time.sleep(case.delay)
    with stage.cure:
        case.fault.strike(stage)
        stage.keep_busy(VICTIM, False)
        for node in nodes if not case.fault.spoils_the_driver else ():
            stage.keep_busy(node, False)
        stage.finish_runs()
    stage.start_run()
    stage.finish_runs()
