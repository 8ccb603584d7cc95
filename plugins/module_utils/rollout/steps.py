"""The table of a journey's steps: what follows each, and whether a node needs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Literal

from ..versions import satisfies
from .model import Journal, State, StepName


@dataclass(frozen=True)
class Site:
    """What a run's settings say about the journey."""

    accepts_eager: bool = False
    has_after_reboot_tasks: bool = False
    job_gate: bool = True
    reboot_timeout: int = 1200


def _needs_mitigation(journal: Journal, _site: Site) -> bool:
    return journal.purpose != "certify"


def _needs_install(journal: Journal, _site: Site) -> bool:
    """Our own transaction also puts the holds in place."""
    is_begun = journal.direction == "forward" or journal.has_begun("install")
    return journal.result("install") is None and is_begun and bool(journal.driver.is_needed or journal.driver.plan)


def _needs_site_change(journal: Journal, step: str) -> bool:
    """A change that the node had before, and only got again, is not undone."""
    change = journal.change("site")
    is_due = journal.direction == "forward" or (journal.has_met_site_change and change.before != change.after)
    is_its_way = journal.heads_for_the_old == (step == "undo_change")
    return change.is_needed and is_due and is_its_way and journal.result(step) is None


def _may_reboot(journal: Journal) -> bool:
    """Processes that Slurm could not kill are why a node is adopted, and only a reboot ends them."""
    return journal.purpose != "certify" or bool(journal.adopted_reason)


def _needs_reboot(journal: Journal, _site: Site) -> bool:
    before = journal.results["check_before"]
    at_target = not journal.driver.after or satisfies(before.get("driver_version"), journal.driver.after)
    running_well = before["passed"] and at_target and "first_try" not in journal.results
    return journal.result("reboot") is None and (journal.needs_change or not running_well) and _may_reboot(journal)


def _needs_site_tasks(journal: Journal, site: Site) -> bool:
    return site.has_after_reboot_tasks and journal.result("reboot") is not None


def _needs_job(_journal: Journal, site: Site) -> bool:
    return site.job_gate


def _is_mitigated(journal: Journal, _site: Site) -> bool:
    mitigated = "mitigate" in journal.results or journal.results.get("check_after", {}).get("mitigated")
    if journal.purpose == "certify":  # EAGER that the site has given it stays
        mitigated = journal.has_our_eager
    return bool(mitigated) and journal.direction == "forward" and not journal.under_eager


def _tries_a_kernel(journal: Journal, _site: Site) -> bool:
    """Also one that runs already, since an earlier journey may have booted it only once."""
    return bool(journal.change("kernel").after) and journal.direction == "forward"


def _needs_boot_once(journal: Journal, site: Site) -> bool:
    return _tries_a_kernel(journal, site) and _needs_reboot(journal, site) and not journal.leaving


@dataclass(frozen=True)
class Step:
    text: str  # for the journal and the operator; none for a step that only waits
    passed: State
    failed: StepName | Literal["undo"]
    is_needed: Callable[[Journal, Site], bool] = lambda _journal, _site: True


# To undo is to go through the same steps again from undo_change, back to what the node ran before.
STEPS: dict[str, Step] = {
    "try_job": Step("", "check_before", "give_back"),
    "check_before": Step("checking it{before}", "undo_change", "mitigate"),
    "mitigate": Step(
        "giving its jobs CUDA_MODULE_LOADING=EAGER until it is accepted",
        "undo_change",
        "undo_change",
        _needs_mitigation,
    ),
    "undo_change": Step(
        "undoing the site's change",
        "install",
        "undo",
        lambda journal, _site: _needs_site_change(journal, "undo_change"),
    ),
    "install": Step("installing {version}{kernel}", "change", "undo", _needs_install),
    "change": Step(
        "making the site's change", "boot_once", "undo", lambda journal, _site: _needs_site_change(journal, "change")
    ),
    "boot_once": Step("", "reboot", "undo", _needs_boot_once),
    "reboot": Step("rebooting", "after_reboot", "hold", _needs_reboot),
    "after_reboot": Step("", "check_after", "undo", _needs_site_tasks),
    "reconnect": Step("waiting for it to answer", "check_after", "hold"),  # or on to the step that needed it
    "check_after": Step("checking {version}, {eager} EAGER", "stage_job", "undo"),
    "keep_eager": Step("giving its jobs CUDA_MODULE_LOADING=EAGER, to serve that way", "check_after", "hold"),
    "stage_job": Step("", "registration", "hold", _needs_job),
    "registration": Step("", "run_job", "restart_slurmd", _needs_job),
    "restart_slurmd": Step("restarting slurmd, which has not registered properly", "registration", "registration"),
    "run_job": Step("running the probe as a Slurm job", "job", "undo", _needs_job),
    "job": Step("", "unmitigate", "undo", _needs_job),
    "unmitigate": Step("", "keep_kernel", "hold", _is_mitigated),
    "keep_kernel": Step("making its kernel the default", "resume", "hold", _tries_a_kernel),
    "resume": Step("resuming it", "tidy", "hold"),
    "hold": Step("", "held", "hold"),
    "give_back": Step("", "in_service", "give_back"),
}
