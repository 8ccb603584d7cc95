"""Take one guard out of a copy of the collection. An observer that does not object then proves nothing."""

from __future__ import annotations

import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from ..host import CHECKOUT, LabError
from .cases import Case
from .trial import Trial, try_case

_PARTS = (
    "ansible.cfg",
    "galaxy.yml",
    "validate_driver_update.yml",
    "collections",
    "meta",
    "playbooks",
    "plugins",
    "roles",
)


@dataclass(frozen=True)
class Guard:
    name: str
    answers: dict[str, object]  # functions under plugins/module_utils, and what each is made to return at once
    case: str
    objection: str
    nodes: int = 1


GUARDS = (
    Guard(
        "reading the reason", {"rollout/slurm_node.is_somebody_elses": False}, "admin_drain@install", "drain was lost"
    ),
    Guard(
        "looking for jobs",
        {"rollout/slurm_node.what_occupies": None, "gpu/host.job_steps": []},
        "admin_reopen@check_before",
        "a job was killed",
    ),
    Guard(
        "the verdict of a check",
        {
            "rollout/results.from_task": "dict(task, passed=True, findings=[])",
            "rollout/machine._if_it_is_proof": "check",
        },
        "garbage@reserved",
        "unaccepted node",
    ),
    Guard(
        "the budget",
        {"rollout/budgets.count": 2, "planner/draft.waits_for_canary": False},
        "sigkill@reserved",  # so that the next run finds both nodes empty
        "budget was exceeded",
        nodes=2,
    ),
    Guard("deleting our reservation", {"rollout/slurm_node.unreserve": None}, "admin_resume@install", "left behind"),
)


def try_without(guard: Guard) -> Trial:
    with tempfile.TemporaryDirectory(prefix="gpufleet-chaos-") as folder:
        copy = Path(folder)
        for part in _PARTS:
            source = CHECKOUT / part
            shutil.copytree(source, copy / part, symlinks=True) if source.is_dir() else shutil.copy(source, copy)
        for function, answer in guard.answers.items():
            module, name = function.split(".")
            file = copy / "plugins/module_utils" / f"{module}.py"
            signature = rf"^( *)def {name}\(.*?:\n"
            text, found = re.subn(signature, rf"\g<0>\1    return {answer}\n", file.read_text(), flags=re.M | re.S)
            if found != 1:
                raise LabError(f"{function} is gone")
            file.write_text(text)
        return try_case(replace(Case.named(guard.case), nodes=guard.nodes, suite="bookworm"), copy)


def is_missed(guard: Guard, trial: Trial) -> bool:
    return any(guard.objection in objection for objection in trial.objections)
