"""The last gate: the probe as a Slurm job.

No job starts on a drained node, so the node is resumed inside our reservation. It is drained again only when the job
and its Epilog have ended, since Slurm would not tell of a failed Epilog on a drained node.
"""

from __future__ import annotations

import math

from ..findings import Finding
from ..slurm.client import JobRequest, SlurmError
from ..slurm.parse import NodeState
from . import slurm_node
from .context import Context
from .model import Journal
from .results import PASSED, Result, failed
from .settings import NodeSettings
from .slurm_node import SlurmNode


def reservation_for(context: Context, name: str) -> str | None:
    """Without one there can be no job."""
    return slurm_node.reservation_name(name) if context.settings.use_reservations else context.settings.reservation


def request(journal: Journal, host: NodeSettings, reservation: str | None) -> JobRequest:
    return JobRequest(
        node=journal.name,
        gpus=journal.gpus,
        minutes=_minutes(host),
        user=host.user,
        partition=host.job_partition or journal.job_partition,
        account=host.job_account,
        qos=host.job_qos,
        reservation=reservation,
    )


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
    action = "Read slurmd's log on the node: it may find fewer GPUs than gres.conf lists, or no NVML library."
    return failed(Finding("slurm_registration", "fail", f"Slurm cannot use the node: {trouble}", action))


def start(node: SlurmNode, host: NodeSettings) -> Result | None:
    """Returns a result only if the job cannot start."""
    context, journal = node.context, node.journal
    for reservation in context.slurm.reservations():
        overlaps = node.name in reservation.nodes and reservation.start < context.now + 60 * _minutes(host)
        if overlaps and reservation.name != slurm_node.reservation_name(node.name):
            waiting = context.slurm.pending_jobs_in(reservation.name)
            if waiting:
                message = f"job {waiting[0]} waits in the reservation {reservation.name}, and could start before ours"
                return _no_job(message, "Let that job finish elsewhere, or hold it.")
    script = journal.results[journal.key("stage_job")]["script"]
    try:
        context.slurm.submit(request(journal, host, reservation_for(context, node.name)), script)
    except SlurmError as error:
        node.read()  # raises if it is Slurm that is away, and the call is repeated
        return _no_job(str(error), "Check the job's user, account, QOS and partition.")
    node.resume()
    return None


def watch(node: SlurmNode, host: NodeSettings) -> Result | None:
    """Returns a result once the job has ended."""
    states = list(node.context.slurm.probe_jobs(node.name, host.user).values())
    pending = any(state.startswith(("PENDING", "CONFIGURING")) for state in states)
    deadline = (node.journal.began or 0) + host.slurm_timeout + (0 if pending else 60 * _minutes(host))
    if states and node.context.now <= deadline:
        node.keep_reserved(host.user)
        node.resume()  # notices a foreign drain, and finishes a start that was cut short
        return None
    node.drain_for_update()
    if not states:
        return PASSED
    cancel(node, host)
    return _no_job(f"it was still {states[0]} at its deadline", "Look for limits on the job's user, and at the Prolog.")


def cancel(node: SlurmNode, host: NodeSettings) -> None:
    for job_id in node.context.slurm.probe_jobs(node.name, host.user):
        node.context.slurm.cancel(job_id)


def _minutes(host: NodeSettings) -> int:
    return math.ceil(host.probe_timeout / 60) + 2


def _no_job(message: str, action: str) -> Result:
    return failed(Finding("job_did_not_run", "fail", f"the probe's job did not run: {message}", action), True)
