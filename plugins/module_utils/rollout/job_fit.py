"""Shape the probe's job for the site, and find a partition that will run it."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Collection, Iterator, Mapping

from ..findings import Finding
from ..slurm.accounting import Accounting
from ..slurm.client import SlurmError
from ..slurm.parse import NodeState, Partition, names
from ..slurm.sbatch import JobRequest, site_options
from . import job_rules, slurm_node
from .context import Context
from .job_rules import Hindrance
from .settings import NodeSettings

# Slurm's answer for any node that is drained just now, and at times for a reserved one, however right the request.
_NODE_UNAVAILABLE = "Requested node configuration is not available"
_RESERVATION_AHEAD = "Invalid time specified"
_ADD_OPTIONS = (
    "Check gpu_check_user, driver_update_job_account and driver_update_job_qos. Meet a rule of the site's with"
    " driver_update_job_options, where --oversubscribe replaces our --exclusive."
)
_CPUS_PER_GPU = 2  # a rank, and NCCL's threads


@dataclass(frozen=True)
class Fit:
    request: JobRequest
    is_certain: bool  # that Slurm will start it


def reservation_for(context: Context, name: str) -> str | None:
    """Without one there can be no job."""
    return slurm_node.reservation_name(name) if context.settings.use_reservations else context.settings.reservation


def time_limit(host: NodeSettings) -> int:
    return math.ceil(host.probe_timeout / 60) + 2


def shape(request: JobRequest) -> str:
    """The same for all nodes whose jobs meet the same rules."""
    return " ".join([request.user or "root", *replace(request, node="", reservation=None).arguments()])


class Fitter:
    """It asks Slurm each question once, so it lasts for one call."""

    def __init__(self, context: Context, nodes: Mapping[str, NodeState], reserved: Collection[str] = ()) -> None:
        self._context, self._reserved = context, reserved
        self._enforced = names(context.config.get("AccountingStorageEnforce", "").replace("none", ""))
        self._accounting = lru_cache(maxsize=None)(self._read_accounting)
        self._answers: dict[tuple[str, str], Hindrance | bool] = {}
        # Slurm answers truly only for a node that is open, so one such stands for all that are like it.
        self._examples = {
            _likeness(node): node
            for node in sorted(nodes.values(), key=lambda node: node.name not in reserved)
            if slurm_node.is_schedulable(node)
        }

    def fit(self, node: NodeState, host: NodeSettings, preferred: str | None = None) -> Fit | Finding:
        hindrances: dict[str, Hindrance] = {}
        for name in self._candidates(node, host, preferred):
            partition = self._context.partitions.get(name)
            if partition is None or name not in node.partitions:
                cause = "the node is not in it" if partition else "Slurm has no such partition"
                hindrances[name] = Hindrance(cause, "Correct driver_update_job_partition, or leave it out.")
                continue
            request = self._request(node, host, partition)
            answer = self._hindrance(request, node, partition) or self._test(request, node, partition)
            if isinstance(answer, bool):
                return Fit(request, answer and not (self._enforced or "JobSubmitPlugins" in self._context.config))
            hindrances[name] = answer
        return self._refusal(node, host, hindrances)

    def _candidates(self, node: NodeState, host: NodeSettings, preferred: str | None) -> list[str]:
        given = site_options(host.job_options).get("partition") or host.job_partition
        if given:
            return list(names(given))
        known = [self._context.partitions[name] for name in node.partitions if name in self._context.partitions]
        best_first = sorted(known, key=lambda each: (each.name != preferred, each.needs_reservation, not each.default))
        return [partition.name for partition in best_first]

    def _request(self, node: NodeState, host: NodeSettings, partition: Partition) -> JobRequest:
        given = site_options(host.job_options)
        return JobRequest(
            node=node.name,
            gres=node.gres,
            minutes=time_limit(host),
            memory=self._memory(node, partition),
            cpus=max(1, min(node.cpus, _CPUS_PER_GPU * node.gpus)),
            user=host.user,
            partition=partition.name,
            account=given.get("account") or host.job_account,
            qos=given.get("qos") or host.job_qos,
            reservation=reservation_for(self._context, node.name),
            site_options=[word for word in host.job_options if not word.startswith("--partition=")],
        )

    def _memory(self, node: NodeState, partition: Partition) -> int:
        """A job that asks for all memory pends for ever where a job may not have all."""
        for limits in (partition.memory_limits, self._context.config):
            for name, times in (("MaxMemPerNode", 1), ("MaxMemPerCPU", node.cpus)):
                if limits.get(name, "").isdecimal():
                    most = int(limits[name]) * times
                    return most if most < node.memory else 0
        return 0

    def _hindrance(self, request: JobRequest, node: NodeState, partition: Partition) -> Hindrance | None:
        accounting = self._accounting(request.user or "root")
        rules = job_rules.Rules(accounting, "limits" in self._enforced, self._context.release >= (23, 2))
        return next(job_rules.hindrances(request, node, partition, rules), None)

    def _read_accounting(self, user: str) -> Accounting | None:
        if "slurmdbd" in self._context.config.get("AccountingStorageType", ""):
            with contextlib.suppress(SlurmError):  # slurmctld works on without slurmdbd, and so do we
                return self._context.slurm.accounting(self._context.config["ClusterName"], user)
        return None

    def _test(self, request: JobRequest, node: NodeState, partition: Partition) -> Hindrance | bool:
        """True if Slurm accepts the job, and False if it cannot say yet."""
        if self._context.settings.use_reservations:  # ours does not exist yet
            request = replace(request, reservation=None)
            if partition.needs_reservation:
                return False
        example = node if request.reservation else self._examples.get(_likeness(node), node)
        key = (example.name, shape(request))
        if key not in self._answers:
            self._answers[key] = self._ask(replace(request, node=example.name), example)
        return self._answers[key]

    def _ask(self, request: JobRequest, node: NodeState) -> Hindrance | bool:
        try:
            self._context.slurm.test_job(request)
        except SlurmError as error:
            self._context.slurm.node(node.name)  # raises if it is Slurm that is away, and the call is repeated
            is_away = not slurm_node.is_schedulable(node) or node.name in self._reserved
            if (is_away and _NODE_UNAVAILABLE in str(error)) or _RESERVATION_AHEAD in str(error):
                return False
            return Hindrance(sbatch_said(error), _ADD_OPTIONS)
        return True

    def _refusal(self, node: NodeState, host: NodeSettings, hindrances: dict[str, Hindrance]) -> Finding:
        by_cause: dict[str, list[str]] = {}
        for name, each in hindrances.items():
            by_cause.setdefault(each.cause, []).append(name)
        causes = "; ".join(f"in {', '.join(partitions)}, {cause}" for cause, partitions in by_cause.items())
        advice = [each.action for each in hindrances.values()] or ["Add the node to a partition."]
        action = next(self._other_accounts(node, host, hindrances), advice[0])
        message = f"Slurm would not run the probe's job: {causes or 'the node is in no partition'}"
        return Finding("job_refused", "fail", message, action)

    def _other_accounts(self, node: NodeState, host: NodeSettings, partitions: Collection[str]) -> Iterator[str]:
        """Which account or QOS a job uses is for the site to choose, but we can say which would work."""
        accounting = self._accounting(host.user or "root")
        for association in accounting.of_user if accounting else ():
            for qos in association.qos:
                for name in set(partitions) & set(node.partitions):
                    partition = self._context.partitions[name]
                    request = replace(self._request(node, host, partition), account=association.account, qos=qos)
                    if not self._hindrance(request, node, partition) and self._test(request, node, partition) is True:
                        yield f"Set driver_update_job_account={association.account} and driver_update_job_qos={qos}."


def sbatch_said(error: SlurmError) -> str:
    return "sbatch says: " + str(error).split(": ", 1)[-1].replace("sbatch: error: ", "").replace("sbatch: ", "")


def _likeness(node: NodeState) -> tuple[object, ...]:
    return node.gres, node.cpus, node.memory, node.partitions, node.features
