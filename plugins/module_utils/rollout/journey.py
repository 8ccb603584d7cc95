"""Move a taken node on: make sure that it is still ours and empty, take Slurm's steps, and name the node's next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence, TypedDict

from ..findings import Finding
from ..slurm.parse import NodeState
from ..slurm.sbatch import JobRequest
from . import baselines, job_fit, machine, power, probe_job, results, slurm_node, soak, verdicts
from .catch_up import catch_up
from .context import Context
from .model import Direction, Journal, Verdict
from .results import PASSED, Result
from .settings import NodeSettings
from .slurm_node import SlurmNode
from .steps import Site
from .survey import Survey

_SLURMD_RESTART_AFTER = 60
_SHORTEST_RETRY = 30  # of a node that does not answer, although Slurm says that it is up
_TRIES_OF_A_SILENT_NODE = 4


@dataclass(frozen=True)
class Wait:
    why: str
    is_brief: bool = True  # worth keeping the other nodes of a pass waiting


class Assignment(TypedDict):
    """The step that a run is to take on the node."""

    name: str
    turn: int
    direction: Direction
    heads_for_the_old: bool
    eager: bool  # the probe is to run under it
    version: str | None
    expected_version: str | None
    gpus: int
    seconds: int
    plan: Mapping[str, Any] | None
    baseline: Mapping[str, Any] | None
    token: str | None
    leave: str | None
    leftover_steps: Sequence[str]
    is_retry: bool


class Journey:
    def __init__(self, context: Context, name: str, host: NodeSettings) -> None:
        self.context, self.host = context, host
        self.node = SlurmNode(context, name)
        job_gate = bool(job_fit.reservation_for(context, name))
        self.site = Site(host.accept_eager, host.site_after_reboot, job_gate, host.reboot_timeout)
        self._is_secure = False

    @property
    def journal(self) -> Journal:
        return self.node.journal

    def record(self, result: Result) -> None:
        journal, result = self.journal, dict(result)
        for key, suffix in (("log", ""), ("nvidia_smi", "_nvidia_smi")):
            text = result.pop(key, None)
            if text:
                self.context.store.save_log(journal.name, journal.key(journal.state) + suffix, text)
        result = verdicts.review(self.context, journal, self.host, result)
        self.context.store.save(machine.finish(journal, result, self.site, self.context.now))

    def advance(self, told_to: str | None) -> Assignment | Wait | None:
        """None once the journey is over. A node is resumed or held only when the run has been `told_to`."""
        while self.journal.standing == "taken":
            self.context.store.save(self.context.lease(self.journal, self._seconds()))
            try:
                answer = self._move(told_to)
            except slurm_node.SomebodyElses as foreign:
                answer = self._yield_to(foreign)
            if answer:
                return answer
        if self.journal.standing == "in_service":
            rollout = self.context.store.rollout()
            power.let_sleep(self.context, rollout, {self.node.name} - rollout.soaking)
        return None

    def _move(self, told_to: str | None) -> Assignment | Wait | None:
        state, begun = self.journal.state, self.journal.began is not None
        if state in ("resume", "hold") and not begun and told_to != state:
            return self._assignment()
        if state == "give_back":
            return self._give_back()
        if state == "hold":
            return self._hold()
        self._keep_awake()
        if begun and state in ("try_job", "run_job", "resume"):  # the node is open on purpose
            return self._resume() if state == "resume" else self._watch_job()
        occupant = self._secure()
        if occupant:
            return Wait(occupant)
        if state == "try_job":
            return self._try_job()
        if state == "run_job":
            return self._run_job()
        self._begin()
        if state == "registration":
            return self._await_slurmd()
        if state == "resume":
            return None
        return self._assignment() if self._is_worth_a_try() else Wait("for it to answer", is_brief=False)

    def _keep_awake(self) -> None:
        rollout = self.context.store.rollout()
        if self.node.name in rollout.kept_awake:
            node = self.node.read()
            power.keep_awake(self.context, rollout, [node])
            if power.is_asleep(node) and not slurm_node.is_somebody_elses(node, self.journal, ()):
                self.node.expect_no_reason()
                power.wake(self.context, [node])

    def _secure(self) -> str | None:
        """Before every step, since anybody may have resumed the node or deleted our reservation since the last."""
        if self._is_secure:
            return None
        if self.node.has_lost_both_locks():  # a killed slurmctld may have put them back on a node that we had released
            catch_up(self.context, Survey(self.context))
        try:
            self.node.drain_for_update()
        except slurm_node.SomebodyElses:
            if self.journal.tried is None:
                raise
            return None  # their drain must not hide that the node never comes back
        self.node.cancel_jobs(self.host.user)
        occupant = self.node.what_occupies()
        if not occupant:
            self.node.keep_reserved(self.host.user)
        self._is_secure = not occupant
        return occupant

    def _begin(self) -> None:
        boot_time = self.node.read().boot_time if self.journal.state == "reboot" else None
        self.context.store.save(machine.begin(self.journal, self.context.now, boot_time))

    def _waited(self) -> int:
        return self.context.now - (self.journal.began or self.context.now)

    def _is_worth_a_try(self) -> bool:
        """A node that did not answer is tried again when Slurm has heard from it, and now and then in any case."""
        journal, timeout = self.journal, self.host.reboot_timeout
        if journal.tried is None or self._waited() >= timeout:
            return True
        node, rest = self.node.read(), timeout // _TRIES_OF_A_SILENT_NODE
        if not slurm_node.is_off(node) and (journal.state == "reconnect" or probe_job.is_in_a_new_boot(node, journal)):
            rest = min(rest, _SHORTEST_RETRY)
        return self.context.now - journal.tried >= rest

    def _assignment(self) -> Assignment:
        journal = self.journal
        baseline = journal.results.get("check_before", {})
        adopted = journal.adopted_reason and journal.direction == "forward"
        return Assignment(
            name=journal.state,
            turn=journal.turn,
            direction=journal.direction,
            heads_for_the_old=journal.heads_for_the_old,
            eager=journal.under_eager,
            version=journal.wanted_version,
            expected_version=journal.wanted_version if journal.state == "check_after" else None,
            gpus=journal.gpus,
            seconds=self._seconds(),
            plan=journal.driver.plan if journal.state in ("install", "boot_once", "keep_kernel") else None,
            baseline={"evidence": baselines.baseline(journal)} if journal.state == "check_after" else None,
            token=(journal.result("stage_job") or {}).get("token"),
            leave=journal.leaving,
            leftover_steps=baseline.get("job_steps", []) if adopted else [],
            is_retry=journal.tried is not None or (journal.rechecking and journal.state == "reconnect"),
        )

    def _await_slurmd(self) -> Wait | None:
        trouble = probe_job.registration_trouble(self.node.read(), self.journal)
        if self.journal.result("restart_slurmd"):
            hopeless = self._waited() > self.host.slurm_timeout
        else:
            hopeless = "INVAL" in (trouble or "") or self._slurmd_is_overdue()
        if trouble and not hopeless:
            return Wait(trouble)
        self.record(probe_job.not_registered(trouble) if trouble else PASSED)
        return None

    def _slurmd_is_overdue(self) -> bool:
        return self._waited() >= min(_SLURMD_RESTART_AFTER, self.host.slurm_timeout // 2)

    def _try_job(self) -> Wait | None:
        """The last moment at which a job that could never start costs nothing."""
        job = probe_job.request(self.node, self.host) if self.site.job_gate else PASSED
        if isinstance(job, JobRequest) and probe_job.needs_trial(self.node):
            return self._start_job(job, probe_job.TRIAL)
        self.record(PASSED if isinstance(job, JobRequest) else job)
        return None

    def _run_job(self) -> Wait | None:
        job = probe_job.request(self.node, self.host)
        if isinstance(job, JobRequest):
            return self._start_job(job, self.journal.results[self.journal.key("stage_job")]["script"])
        self._begin()
        self.record(job)
        return None

    def _start_job(self, job: JobRequest, script: str) -> Wait | None:
        self._is_secure = False
        answer = probe_job.start(self.node, self.host, job, script)
        if isinstance(answer, str):
            return Wait(answer)
        self._begin()
        return self._finish_job(answer or "its job to start")

    def _watch_job(self) -> Wait | None:
        node = self.node.read()
        if self._has_rebooted(node):
            return self._finish_job(results.rebooted_by_itself())
        if slurm_node.is_off(node) and self._slurmd_is_overdue():  # it died after we had last looked
            return self._finish_job(probe_job.not_registered(slurm_node.describe(node)))
        return self._finish_job(probe_job.watch(self.node, self.host))

    def _finish_job(self, result: Result | str) -> Wait | None:
        if isinstance(result, str):
            return Wait(result)
        if result["passed"] or (result.get("never_started") and not result.get("only_here")):
            self._learn_from_job(result)
        self.record(result)
        return None

    def _learn_from_job(self, result: Result) -> None:
        store, shape = self.context.store, self.journal.job_shape
        rollout = store.rollout()
        rollout.job_starts[shape] = result["passed"]
        store.save_rollout(rollout)
        if self.journal.state == "try_job" and not result["passed"]:  # or each would be emptied only to be refused
            cause, action = results.explain(result)
            self._refuse_all_with(shape, Verdict("refused", f"on {self.node.name}, {cause}", action))

    def _refuse_all_with(self, shape: str, verdict: Verdict) -> None:
        store, reserved = self.context.store, {each.name for each in self.context.slurm.reservations()}
        for other in [each for each in store.journals().values() if each.job_shape == shape]:
            if other.state == "waiting" and slurm_node.reservation_name(other.name) not in reserved:
                store.save(machine.decide(other, verdict))
            elif other.state in ("waiting", "draining"):
                SlurmNode(self.context, other.name).give_back(verdict)

    def _has_rebooted(self, node: NodeState) -> bool:
        """Since its check, as far as Slurm knows. It is the only witness once the last step on the node is over."""
        check = self.journal.result("check_after")
        return bool(check and node.boot_time and node.boot_time > check["at"])

    def _resume(self) -> Wait | None:
        self._is_secure = False
        node = self.node.read()
        trouble = probe_job.registration_trouble(node, self.journal)
        if not trouble and not self._has_rebooted(node):
            self.node.resume()
            node = self.node.read()
            trouble = None if slurm_node.is_schedulable(node) else slurm_node.describe(node)
        if self._has_rebooted(self.node.read()):  # Slurm may learn of it only when it calls the node that we resumed
            self.record(results.rebooted_by_itself())
        elif trouble and self._waited() <= self.host.slurm_timeout:
            return Wait(trouble)
        elif trouble:
            self.record(results.failed(Finding("not_resumed", "fail", f"it passed, but {trouble}", "Look at slurmd.")))
        elif self.site.job_gate and probe_job.is_clearing_our_reason(self.node, self.host):
            return Wait("an empty job, which clears our reason")
        else:
            self.node.unreserve()
            self._accept()
        return None

    def _accept(self) -> None:
        journal, store = self.journal, self.context.store
        if journal.direction == "forward":
            store.drop_logs(journal.name)
            verdicts.accept(self.context, journal, self.host)
            rollout = store.rollout()
            soak.prove(self.context, rollout, journal, self.host.devices)
            store.save_rollout(rollout)
        self.record(PASSED)

    def _hold(self) -> Wait | None:
        self._begin()
        ending = self.journal.ending or self.journal.verdict
        self.node.drain(f"held: {ending.cause[:200]}. {ending.action}")
        self.node.cancel_jobs(self.host.user)
        # A reservation cannot be deleted while a job uses it. One that hangs must not keep us here.
        if not self.context.slurm.probe_jobs(self.node.name, self.host.user):
            self.node.unreserve()
        elif self._waited() <= self.host.slurm_timeout:
            return Wait("the probe's job to end")
        self.context.store.save(machine.end(self.journal, self.context.now))
        return None

    def _give_back(self) -> Wait | None:
        self.node.cancel_jobs(self.host.user)
        self.node.undo_drain()
        self.node.unreserve()
        self.context.store.save(machine.end(self.journal, self.context.now))
        return None

    def _yield_to(self, foreign: slurm_node.SomebodyElses) -> Wait | None:
        """Somebody else has closed the node, and may be working on it."""
        self.node.cancel_jobs(self.host.user)
        if self.journal.touched:  # it is not accepted, so our reservation must keep jobs off it when they resume it
            self.node.keep_reserved(self.host.user)
        is_invalid = "INVALID_REG" in self.node.read().states
        self.context.store.save(machine.closed_by_others(self.journal, self.context.now, str(foreign), is_invalid))
        return None

    def _seconds(self) -> int:
        """The longest that the step may take. Slurm's own steps renew the claim as they wait."""
        host = self.host
        limits = {
            **dict.fromkeys(("check_before", "check_after"), host.check_seconds),
            **dict.fromkeys(("reboot", "reconnect"), 2 * host.reboot_timeout),
            **dict.fromkeys(("boot_once", "keep_kernel"), host.install_timeout),
            **dict.fromkeys(("try_job", "registration", "run_job", "resume"), 0),
            **dict.fromkeys(("undo_change", "install", "change"), 2 * host.install_timeout),
        }
        return limits.get(self.journal.state, host.slurm_timeout)
