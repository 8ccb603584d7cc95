"""Move a taken node on: make sure that it is still ours and empty, and name its next step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import custody, gate_job, recording, steps
from .context import Context
from .journal import TIDY, Journal, Verdict
from .results import Result, has
from .settings import NodeSettings

DONE = "done"
# Steps on the Slurm host. The controller only waits for them.
_OWN_STEPS = ("registration", "run_job", "resume")
_SLURMD_RESTART_AFTER = 60
_TEXTS = {
    "reconnect": "waiting for it to answer",
    "check_before": "checking it before the update",
    "mitigate": "giving its jobs CUDA_MODULE_LOADING=EAGER until it is accepted",
    "install": "installing {version}",
    "reboot": "rebooting",
    "check_after": "checking {version}, without EAGER",
    "restart_slurmd": "restarting slurmd, which has not registered properly",
    "run_job": "running the probe as a Slurm job",
    "resume": "resuming it",
}


@dataclass(frozen=True)
class Wait:
    why: str


class Journey:
    def __init__(self, context: Context, journal: Journal, host: NodeSettings) -> None:
        self.context, self.journal, self.host = context, journal, host

    def advance(self) -> str | Wait:
        """The next step for the node itself, or DONE."""
        try:
            while True:
                step = self._move()
                if step:
                    return step
        except custody.SomebodyElses as foreign:
            return self._yield_to(foreign)
        finally:
            self.context.store.save(self.journal)

    def instructions(self) -> dict[str, Any]:
        journal = self.journal
        baseline = journal.results.get("check_before", {"findings": []})
        return {
            "install_version": journal.wanted_version,
            "rolling_back": journal.rolling_back,
            "despite_jobs": bool(journal.adopted_reason) and not journal.rolling_back and has(baseline, "node_busy"),
            "rebooted": journal.leg + "reboot" in journal.results,
            "scope": "full",
            "gpus": journal.gpus,
            "expected_version": journal.wanted_version if journal.step == "check_after" else None,
            "seconds": self._seconds(journal.step),
            "plan": journal.plan if journal.step == "install" else None,
            "baseline": baseline if journal.step == "check_after" else None,
            "token": journal.results.get(journal.leg + "stage_job", {}).get("token"),
        }

    def _move(self) -> str | Wait | None:
        journal = self.journal
        self.context.lease(journal, self._seconds(journal.step))
        if journal.step == "run_job":
            return self._watch_job()
        job_gate = bool(gate_job.reservation_for(self.context, journal))
        step = steps.next_step(journal, self.host.site_install, job_gate)
        if isinstance(step, Verdict):
            return self._conclude(step)
        if step == steps.ROLL_BACK:
            verdict = steps.rollback_verdict(journal)
            journal.rolling_back, journal.failure, journal.rechecking = True, True, False
            journal.bar_version(verdict)
            journal.log(self.context.now, step, f"rolling back: {verdict.cause}")
            return None
        if step == steps.REBOOT_AND_RETRY:
            steps.set_first_try_aside(journal)
            return None
        occupant = self._secure()
        if occupant:
            return Wait(occupant)
        if step == "run_job":
            return self._start_job()
        return self._begin("reconnect" if journal.step == "reconnect" else step)

    def _secure(self) -> str | None:
        """Before every step, since anybody may have resumed the node or deleted our reservation since the last."""
        custody.drain_for_update(self.context, self.journal)
        gate_job.cancel(self.context, self.journal, self.host)
        occupant = custody.what_occupies(self.context, self.journal.name)
        if not occupant:
            custody.keep_reserved(self.context, self.journal, self.host.user)
        return occupant

    def _begin(self, step: str) -> str:
        journal = self.journal
        if step != journal.step:
            journal.step, journal.step_started = step, self.context.now
            journal.first_install = step == "install" and not journal.touched
            if step in _TEXTS:
                journal.log(self.context.now, journal.leg + step, _TEXTS[step].format(version=journal.wanted_version))
        if step not in ("reconnect", "check_before", "mitigate"):
            journal.touched = True
        if step == "reboot":
            checks = (journal.results.get(name) for name in ("check_after", "first_try", "check_before"))
            journal.boot_id = next((check["boot_id"] for check in checks if check and check.get("boot_id")), None)
            journal.boot_time = self.context.slurm.node(journal.name).boot_time
        self.context.lease(journal, self._seconds(step))
        return step

    def _finish(self, step: str, result: Result | None, waiting_for: str) -> Wait | None:
        if result is None:
            return Wait(waiting_for)
        recording.record(self.context, self.journal, step, result)
        return None

    def _has_rebooted(self) -> bool:
        return recording.has_rebooted_since_its_check(self.context.slurm.node(self.journal.name), self.journal)

    def _start_job(self) -> str | Wait | None:
        journal = self.journal
        trouble = gate_job.registration_trouble(self.context.slurm.node(journal.name), journal)
        if trouble and journal.step == "restart_slurmd":
            return journal.step
        if trouble:
            self._begin("registration")
            waited = self.context.now - journal.step_started
            restart = journal.results.get(journal.leg + "restart_slurmd")
            if not restart:
                hopeless = "INVAL" in trouble or self._slurmd_is_overdue()
                return self._begin("restart_slurmd") if hopeless else Wait(trouble)
            gone = restart.get("unreachable")
            if waited <= self.host.slurm_timeout and not gone:
                return Wait(trouble)
            self._begin("run_job")
            return self._finish("run_job", dict(restart) if gone else gate_job.not_registered(trouble), trouble)
        refusal = gate_job.start(self.context, journal, self.host)
        self._begin("run_job")
        return self._finish("run_job", refusal, "the probe's job")

    def _watch_job(self) -> Wait | None:
        journal, node = self.journal, self.context.slurm.node(self.journal.name)
        if recording.has_rebooted_since_its_check(node, journal):
            return self._finish("run_job", recording.rebooted_by_itself(), "")
        if custody.is_off(node) and self._slurmd_is_overdue():
            journal.step = "registration"  # it died after we had last looked
            return None
        return self._finish("run_job", gate_job.watch(self.context, journal, self.host), "the probe's job")

    def _slurmd_is_overdue(self) -> bool:
        return self.context.now - self.journal.step_started >= min(_SLURMD_RESTART_AFTER, self.host.slurm_timeout // 2)

    def _conclude(self, verdict: Verdict) -> str | Wait:
        journal, context = self.journal, self.context
        if verdict.outcome == "held":
            return self._hold(verdict)
        if verdict.outcome in ("refused", "skipped"):
            custody.give_back(context, journal, verdict)
            return self._end(verdict)
        self._begin("resume")
        trouble = gate_job.registration_trouble(context.slurm.node(journal.name), journal)
        if not trouble and not self._has_rebooted():
            custody.resume(context, journal)
            node = context.slurm.node(journal.name)
            trouble = None if custody.is_schedulable(node) else custody.describe(node)
        if self._has_rebooted():  # Slurm may learn of it only when it calls the node that we have resumed
            cause = "it passed, but then rebooted by itself"
            return self._hold(Verdict("held", cause, "Find out why, and run again.", True))
        if trouble and context.now - journal.step_started <= self.host.slurm_timeout:
            return Wait(trouble)
        if trouble:
            return self._hold(
                Verdict("held", f"it passed, but {trouble}", "Look at slurmd on it, and run again.", True)
            )
        custody.unreserve(context, journal.name)
        self._accept(verdict)
        self._end(verdict)
        journal.step = TIDY
        return DONE

    def _accept(self, verdict: Verdict) -> None:
        journal, store = self.journal, self.context.store
        custody.let_go(journal)
        journal.accepted_version = journal.results[journal.leg + "check_after"]["driver_version"]
        if verdict.outcome == "rolled_back":
            return
        store.drop_logs(journal.name)
        rollout = store.rollout()
        if journal.results["check_before"]["passed"] and journal.kind not in rollout.proven_kinds:
            rollout.proven_kinds.append(journal.kind)
            store.save_rollout(rollout)

    def _hold(self, verdict: Verdict) -> str | Wait:
        self._count(verdict)  # now, since a foreign drain may cut this short
        custody.drain(self.context, self.journal, f"held: {verdict.cause[:200]}. {verdict.action}")
        gate_job.cancel(self.context, self.journal, self.host)
        # A reservation cannot be deleted while a job uses it. One that hangs must not keep us here.
        if self.context.slurm.probe_jobs(self.journal.name, self.host.user):
            self._begin("cancel_job")
            if self.context.now - self.journal.step_started <= self.host.slurm_timeout:
                return Wait("the probe's job to end")
        else:
            custody.unreserve(self.context, self.journal.name)
        self.journal.phase = "held"
        return self._end(verdict)

    def _yield_to(self, foreign: custody.SomebodyElses) -> str:
        """Somebody else has closed the node, and may be working on it."""
        journal = self.journal
        gate_job.cancel(self.context, journal, self.host)
        if not journal.touched:
            verdict = Verdict("skipped", str(foreign), "Run again once whoever closed it has resumed it.")
            custody.give_back(self.context, journal, verdict)
            return self._end(verdict)
        # It is not accepted, so our reservation must keep jobs off it when they resume it.
        custody.keep_reserved(self.context, journal, self.host.user)
        journal.phase = "held"
        cause = f"somebody else closed it during the update: {foreign}"
        # While the node is resumed, it is most likely the site's Prolog, Epilog or health check that objects.
        failure = journal.failure or journal.step in ("run_job", "resume")
        return self._end(Verdict("held", cause, "Once they have resumed it, run again.", failure))

    def _count(self, verdict: Verdict) -> None:
        """Finding a held node's fault again is no new failure, or no reset could get past that node."""
        self.journal.failure = verdict.failure and (self.journal.failure or not self.journal.rechecking)

    def _end(self, verdict: Verdict) -> str:
        journal = self.journal
        journal.decide(verdict)
        self._count(verdict)
        journal.step, journal.lease = "", None
        journal.log(self.context.now, verdict.outcome, verdict.cause or f"in service on {journal.accepted_version}")
        return DONE

    def _seconds(self, step: str) -> int:
        host = self.host
        limits = {
            "install": 2 * host.install_timeout,
            "reboot": 2 * host.reboot_timeout,
            "reconnect": 2 * host.reboot_timeout,
        }
        if step in _OWN_STEPS:
            return 0  # renewed as we wait
        return host.check_seconds if step.startswith("check_") else limits.get(step, host.slurm_timeout)
