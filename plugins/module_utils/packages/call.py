"""One call of driver_packages. For a caller that gives no plan, the node keeps its own, and looks for jobs."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Dict

from .. import storage
from ..findings import Finding
from ..gpu import host
from ..versions import satisfies
from . import boot, copies, kernels, system
from .commands import Commands
from .driver import Driver
from .generation import PREVIOUS
from .model import Refusal, Transaction
from .plan import Plan
from .prepare import parse_request
from .progress import Progress
from .states import reach

Result = Dict[str, Any]
_FORMAT = 1
_NOT_FETCHED = "not-fetched"  # the checksum that check mode gives a package


def run(options: dict[str, Any], check_mode: bool) -> Result:
    if options["version"] is None and options["state"] in ("prepared", "installed") and not options["plan"]:
        raise ValueError(f"state={options['state']} needs a version.")
    if options["kernel"]:
        options = {**options, "kernel": kernels.parse_kernel(options["kernel"])}
    call = _Call(options, check_mode)
    work = {
        "prepared": call.prepare,
        "installed": call.install,
        **dict.fromkeys(("boot_once", "accepted"), call.go_on_with_the_kernel),
        "rolled_back": call.roll_back,
        "cleaned": call.clean,
    }
    try:
        work[options["state"]]()
    except Refusal as refusal:
        call.refuse(refusal.finding)
    except (storage.StorageError, OSError) as error:
        call.refuse(Finding("package_storage_failed", "fail", str(error), "Repair that, then run again."))
    return {**call.result, "reboot_needed": call.result["passed"] and call.needs_reboot()}


class _Call:
    def __init__(self, options: dict[str, Any], check_mode: bool) -> None:
        self.options, self.check_mode = options, check_mode
        self.result: Result = {"changed": False, "passed": True, "findings": [], "log": ""}
        self.driver: Driver | None = None  # the one that the node has after the call
        self.kernel: str | None = None  # the one that it is to run, if the call changes that
        self.moved = False
        self._began = time.monotonic()

    def prepare(self) -> None:
        self._reach("prepared")
        if self.check_mode and self.result.get("plan"):
            checksums = Plan.from_dict(self.result["plan"]).checksums
            wanted = [package for package, checksum in checksums.items() if checksum == _NOT_FETCHED]
            manager = system.detect(Commands(self.options["timeout"], copies.FOLDER)).manager
            self.result["changed"] |= bool(copies.lacking(manager, wanted))

    def clean(self) -> None:
        self._reach("cleaned")

    def go_on_with_the_kernel(self) -> None:
        plan = Plan.from_dict(self.options["plan"]) if self.options["plan"] else _last_install()[1]
        if plan:
            self.kernel = plan.kernel if plan.old_kernel else None
            self._reach(self.options["state"], plan)

    def install(self) -> None:
        if self.options["plan"]:
            self._move(Plan.from_dict(self.options["plan"]))
            return
        target = parse_request(self.options["version"])
        progress, last, verified = _last_install()
        on_trial = (
            last and progress and last.old_kernel and not progress.rolled_back and progress.kernel_stage != "accepted"
        )
        if last and progress and (progress.unfinished or on_trial):
            self._require_same_target(last, target)
            self._install(last)
            return
        self.prepare()
        if not self.result["passed"]:
            return
        plan = Plan.from_dict(self.result["plan"])
        self.driver = plan.driver
        if plan.transaction.packages or plan.old_kernel:
            self._install(plan)
        elif (
            last
            and progress
            and last.driver == plan.driver
            and not (verified or progress.rolled_back or last.old_kernel)
        ):
            # The packages are there, but their holds and the module were never confirmed.
            self._install(replace(last, kernel=plan.kernel))

    def roll_back(self) -> None:
        if self.options["plan"]:
            self._move(Plan.from_dict(self.options["plan"]))
            return
        target = None if self.options["version"] is None else parse_request(self.options["version"])
        _progress, last, _verified = _last_install()
        instead = "Install the version that you want instead."
        if not last:
            message = "The node keeps no plan of an install, or has been cleaned since."
            raise Refusal("no_way_back", message, f"Install the version `{PREVIOUS}`, or the one that you want.")
        # A rescue after an install that never began must not undo the one before it.
        if target and not _leads_to(last, target):
            message = f"The last install was of driver {last.driver.version}, not {target}, so it was not undone."
            raise Refusal("no_way_back", message, "To undo that one, give its version or none.")
        if not last.can_roll_back:
            raise Refusal("no_way_back", f"Driver {last.driver.version} was installed with no way back.", instead)
        self._require_no_jobs(last)
        self._move(last)

    def refuse(self, finding: Finding) -> None:
        self.result.update(passed=False, findings=[*self.result["findings"], finding.to_dict()])

    def needs_reboot(self) -> bool:
        if self.moved or self.kernel not in (None, boot.running_kernel()):
            return True
        node = host.read_host()
        if not node.loaded:
            return bool(node.on_disk)
        flavour = "open" if node.open_module else "proprietary"
        return node.loaded not in node.on_disk or bool(self.driver and self.driver.flavour != flavour)

    def _install(self, plan: Plan) -> None:
        self._require_no_jobs(plan)
        self._keep(plan, verified=False)
        self._move(plan)
        if self.result["passed"]:
            self._keep(plan, verified=True)
        if self.result["passed"] and plan.old_kernel and boot.running_kernel() != plan.kernel:
            self._reach("boot_once", plan)  # the caller only reboots

    def _keep(self, plan: Plan, verified: bool) -> None:
        if not self.check_mode:
            storage.trusted_folder(copies.FOLDER, 0o700)
            storage.save(_file(plan.identity), _FORMAT, {"plan": plan.to_dict(), "verified": verified})

    def _move(self, plan: Plan) -> None:
        forwards = self.options["state"] == "installed"
        transaction = plan.transaction if forwards else plan.transaction.reversed()
        self.driver = plan.driver if forwards else plan.previous
        self.kernel = plan.old_kernel and (plan.kernel if forwards else plan.old_kernel)
        self.moved = self._reach(self.options["state"], plan)
        changes = transaction.changes() if self.moved else []
        self.result.update(version=self.driver.version if self.driver else None, changes=changes)
        if self.moved and self.result["passed"]:
            self.result["diff"] = _diff(transaction)

    def _reach(self, state: str, plan: Plan | None = None) -> bool:
        """Add one state's work to the result, and say whether it changed anything."""
        timeout = self.options["timeout"]
        left = max(timeout - int(time.monotonic() - self._began), min(timeout, 1))
        given = {"state": state, "plan": plan.to_dict() if plan else None, "timeout": left}
        done = reach({**self.options, **given}, self.check_mode)
        added = {key: self.result[key] + done[key] for key in ("findings", "log")}
        self.result.update(done, **added, changed=self.result["changed"] or done["changed"])
        return bool(done["changed"])

    def _require_no_jobs(self, plan: Plan) -> None:
        steps, progress = host.job_steps(), Progress.load()
        if not steps:
            return
        foreseen = reach({**self.options, "plan": plan.to_dict()}, True)
        if foreseen["changed"] or not foreseen["passed"] or (progress and progress.unfinished):
            raise Refusal(
                "node_busy",
                f"The packages were not changed: the node has Slurm jobs ({', '.join(steps[:5])}).",
                "Drain the node, and run again when it is empty.",
            )

    def _require_same_target(self, plan: Plan, target: str) -> None:
        """A plan made from half of a driver would have no working way back."""
        begun, kinds = plan.driver, () if target == PREVIOUS else ("source", "flavour", "modules")
        fitting = (kernels.LATEST, plan.kernel) if plan.old_kernel else (None, "", kernels.LATEST, plan.kernel)
        other_kernel = target != PREVIOUS and self.options["kernel"] not in fitting
        other_kind = any(self.options[k] not in (None, getattr(begun, k)) for k in kinds)
        if other_kernel or other_kind or not _leads_to(plan, target):
            with_kernel = f" and kernel {plan.kernel}" if plan.old_kernel else ""
            raise Refusal(
                "packages_broken",
                f"The change to driver {begun.version} ({begun.kind}){with_kernel} is unfinished.",
                f"Install that one again{', accept it' * bool(with_kernel)}, or roll it back first.",
            )


def _leads_to(plan: Plan, target: str) -> bool:
    return plan.goes_back if target == PREVIOUS else satisfies(plan.driver.version, target)


def _file(identity: str) -> Path:
    """One for each plan, so that an install which is refused leaves the last one's way back."""
    return copies.FOLDER / f"plan-{identity[:16]}.json"


def _last_install() -> tuple[Progress | None, Plan | None, bool]:
    """How far it came, its plan, and whether it was seen to succeed."""
    progress = Progress.load()
    record = storage.load(_file(progress.plan), _FORMAT) if progress else None
    return (progress, Plan.from_dict(record["plan"]), record["verified"]) if record else (progress, None, False)


def _diff(transaction: Transaction) -> dict[str, str]:
    sides = {"before": transaction.outgoing, "after": transaction.incoming}
    return {side: "".join(f"{package}\n" for package in sorted(packages)) for side, packages in sides.items()}
