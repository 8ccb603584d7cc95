"""Our jobs on a taken node: the probe, which is the last gate, and an empty trial job before anything is changed.

No job starts on a drained node, so the node is resumed inside our reservation. It is drained again only when the job
and its Epilog have ended, since Slurm would not tell of a failed Epilog on a drained node.
"""

from __future__ import annotations

from dataclasses import replace

from ..findings import Finding
from ..slurm.client import SlurmError
from ..slurm.parse import NodeState
from ..slurm.sbatch import JobRequest
from . import job_fit, site_reservations, slurm_node
from .model import Journal
from .results import PASSED, Result, failed
from .settings import NodeSettings
from .slurm_node import SlurmNode

TRIAL = "#!/bin/sh\n"
_LONGEST_TRIAL = 180  # a few cycles of Slurm's schedulers
_LONGEST_CLEARING = 90
# Why a job pends when the trouble is with the node, and not with the site's rules.
_NODES_TROUBLE = ("ReqNodeNotAvail", "launch failed", "Nodes required")
_TOO_MANY_JOBS = ("MaxSubmit", "GrpSubmit")


def registration_trouble(node: NodeState, journal: Journal) -> str | None:
    """Resuming a node before slurmd has told of the reboot would hide from us whether slurmd works."""
    if slurm_node.is_off(node):
        return slurm_node.describe(node)
    if journal.result("reboot") and not is_in_a_new_boot(node, journal):
        return "slurmd has not registered since the reboot"
    return None


def is_in_a_new_boot(node: NodeState, journal: Journal) -> bool:
    return not journal.old_boot_time or (node.boot_time or 0) > journal.old_boot_time + 1  # it jitters by a second


def not_registered(trouble: str) -> Result:
    action = "Read slurmd's log on the node: it may find fewer GPUs or less memory than Slurm expects, or no NVML."
    return failed(Finding("slurm_registration", "fail", f"Slurm cannot use the node: {trouble}", action))


def request(node: SlurmNode, host: NodeSettings) -> JobRequest | Result:
    """It is fitted afresh, since preflight may be days old."""
    fit = job_fit.Fitter(node.context, {}, [node.name]).fit(node.read(), host, node.journal.job_partition)
    if isinstance(fit, Finding):
        return {**failed(fit, True), "never_started": True}
    node.context.store.save(replace(node.journal, job_shape=job_fit.shape(fit.request), job_user=host.user))
    return fit.request


def needs_trial(node: SlurmNode) -> bool:
    """An adopted node must not be resumed before it has passed."""
    journal = node.journal
    starts = node.context.store.rollout().job_starts.get(journal.job_shape, journal.job_is_certain)
    return not starts and not journal.adopted_reason


def start(node: SlurmNode, host: NodeSettings, job: JobRequest, script: str) -> Result | str | None:
    """Returns a result if the job cannot start, and a text if it may after a wait."""
    context = node.context
    until = context.now + 60 * job.minutes
    own = job.reservation if context.settings.use_reservations else None
    rival = site_reservations.job_that_could_get_in(context.slurm, node.name, until, own, job.user)
    if rival:
        refusal = _not_started(f"{rival} before ours", "Let that job finish elsewhere, or hold it.")
        return {**refusal, "only_here": True}
    try:
        context.slurm.submit(job, script)
    except SlurmError as error:
        node.read()  # raises if it is Slurm that is away, and the call is repeated
        is_early = context.now - node.journal.events[-1]["at"] <= host.slurm_timeout + 60 * job.minutes
        if is_early and any(limit in str(error) for limit in _TOO_MANY_JOBS) and context.slurm.has_probe_jobs(job.user):
            return "for another node's job to end, since their user may have no more"
        return _not_started(job_fit.sbatch_said(error), "Check the job's user, account, QOS and options.")
    node.resume()
    return None


def watch(node: SlurmNode, host: NodeSettings) -> Result | str:
    """A result once the job has ended, and until then what it is doing."""
    context, journal = node.context, node.journal
    state, _space, why = next(iter(context.slurm.probe_jobs(node.name, host.user).values()), "").partition(" ")
    by_rule = state == "PENDING" and not why.startswith(_NODES_TROUBLE)
    patience = host.slurm_timeout + (0 if state in ("PENDING", "CONFIGURING") else 60 * job_fit.time_limit(host))
    if by_rule and journal.state == "try_job":
        patience = min(patience, _LONGEST_TRIAL)
    if state and context.now <= (journal.began or 0) + patience:
        node.keep_reserved(host.user)
        node.resume()  # notices a foreign drain, and finishes a start that was cut short
        what = "the trial job" if journal.state == "try_job" else "the probe's job"
        return f"{what}, which is pending: {why}" if by_rule and why != "None" else what
    node.drain_for_update()
    if not state:
        return PASSED
    node.cancel_jobs(host.user)
    if by_rule:
        action = "Look that reason up in `man squeue`. Lift the limit, or set the job's account, QOS or options."
        return _not_started(f"it was still pending, with the reason {why}", action)
    message = f"the probe's job did not run: it was still {state} {why} at its deadline"
    return failed(Finding("job_did_not_run", "fail", message, "Look at slurmd's log, and at the Prolog."), True)


def is_clearing_our_reason(node: SlurmNode, host: NodeSettings) -> bool:
    """Where a reason outlasts the resume it would hide Slurm's next one, and only a job's start removes it."""
    if node.context.now > (node.journal.began or 0) + _LONGEST_CLEARING:
        node.cancel_jobs(host.user)
        return False
    if node.context.slurm.probe_jobs(node.name, host.user):
        return True
    state = node.read()
    if state.reason != slurm_node.LEFT_AFTER_RESUME:
        return not slurm_node.is_schedulable(state)  # its Epilog may have failed just now
    job = request(node, host)
    return isinstance(job, JobRequest) and start(node, host, job, TRIAL) is None


def _not_started(why: str, action: str) -> Result:
    finding = Finding("job_did_not_run", "fail", f"Slurm would not start the probe's job: {why}", action)
    return {**failed(finding, True), "never_started": True}
