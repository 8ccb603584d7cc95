"""Why Slurm would accept the probe's job and never start it. `sbatch --test-only` tells none of this. There is no I/O.

Only what is certain is a reason. A trial job finds the rest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Mapping

from ..slurm.accounting import Accounting, Association, Limits, Qos
from ..slurm.parse import NodeState, Partition, mebibytes, minutes
from ..slurm.sbatch import JobRequest

_USUAL_QOS = "normal"
# A QOS's limit of the first name takes the place of the association's of the second.
_OF_AN_ASSOCIATION = {"MaxJobsPU": "MaxJobs"}


@dataclass(frozen=True)
class Hindrance:
    cause: str
    action: str


@dataclass(frozen=True)
class Rules:
    accounting: Accounting | None  # None if there is none, or it cannot be read
    limits_bind: bool
    accounts_nest: bool  # a partition that names an account means those below it too


def hindrances(request: JobRequest, node: NodeState, partition: Partition, rules: Rules) -> Iterator[Hindrance]:
    accounting = rules.accounting
    if partition.state != "UP":
        yield Hindrance(f"it is {partition.state}", "Set a partition UP, or make one for the job as the runbook says.")
    needs = _needs(request, node)
    association = accounting and _association(accounting, request.account or accounting.default_account, partition)
    qos = accounting and association and accounting.qos.get(request.qos or _default_qos(association))
    flags = qos.flags if qos else ()
    longest = None if "PartitionTimeLimit" in flags else partition.max_minutes
    if longest is not None and needs["minutes"] > longest:
        cause = f"its MaxTime is {longest} min, and the job asks for {needs['minutes']}"
        yield Hindrance(cause, f"Add --time={longest} to driver_update_job_options.")
    if partition.min_nodes > 1 and "PartitionMinNodes" not in flags:
        yield Hindrance(f"its MinNodes is {partition.min_nodes}", "Make a partition for the job as the runbook says.")
    if not (accounting and association and qos):
        return
    lineage = accounting.lineage(association.account)
    accounts = {association.account, *(each.account for each in lineage if rules.accounts_nest)}
    if not partition.accounts.admits(accounts):
        yield Hindrance(f"it is closed to the account {association.account}", "Set driver_update_job_account.")
    if not partition.qos_allowed.admits({qos.name}):
        yield Hindrance(f"it is closed to the QOS {qos.name}", "Set driver_update_job_qos.")
    if rules.limits_bind:
        owners = _qos_in_order(qos, accounting.qos.get(partition.qos))
        yield from _exceeded(needs, owners, association, lineage)


def _association(accounting: Accounting, account: str, partition: Partition) -> Association | None:
    by_partition = {each.partition: each for each in accounting.of_user if each.account == account.lower()}
    return by_partition.get(partition.name) or by_partition.get("")


def _default_qos(association: Association) -> str:
    return association.default_qos or (association.qos[0] if len(association.qos) == 1 else _USUAL_QOS)


def _qos_in_order(own: Qos, of_partition: Qos | None) -> list[Qos]:
    if of_partition is None:
        return [own]
    return [own, of_partition] if "OverPartQOS" in own.flags else [of_partition, own]


def _needs(request: JobRequest, node: NodeState) -> dict[str, int]:
    """The least that Slurm will count for the job. An exclusive one has all of the node's CPUs."""
    options = request.options()
    needs = {"jobs": 1, "node": 1, "gres/gpu": node.gpus, "cpu": node.cpus if "exclusive" in options else 1}
    needs.update({f"gres/gpu:{kind}": count for kind, count in node.gres if kind})
    needs["minutes"] = minutes(options.get("time-min") or options["time"] or "") or 0
    if "mem" in options:
        needs["mem"] = mebibytes(options["mem"] or "0") or node.memory
    return needs


def _exceeded(
    needs: Mapping[str, int], qos: list[Qos], association: Association, lineage: list[Association]
) -> Iterator[Hindrance]:
    """Of the owners that set a limit, only the first binds. An account's group limits bind beside the user's."""
    decided: set[tuple[str, str]] = set()
    for each in qos:
        yield from _over(needs, each.limits, decided, f"the QOS {each.name}")
        decided |= {(_OF_AN_ASSOCIATION.get(name, name), resource) for name, resource in each.limits}
        decided |= set(each.limits)
    yield from _over(needs, association.limits, decided, f"the user's association with {association.account}")
    for account in lineage:
        shared = {key: amount for key, amount in account.limits.items() if key[0].startswith("Grp")}
        yield from _over(needs, shared, decided, f"the account {account.account}")


def _over(needs: Mapping[str, int], limits: Limits, decided: set[tuple[str, str]], owner: str) -> Iterator[Hindrance]:
    for (name, resource), most in limits.items():
        if (name, resource) not in decided and needs.get(resource, 0) > most:
            smaller = {
                "minutes": f"--time={most}",
                "mem": f"--mem={most}",
                "cpu": f"--oversubscribe --cpus-per-task={most}",
            }.get(resource)
            yield Hindrance(
                f"{owner} has {name} {resource}={most}, and the job needs {needs[resource]}",
                f"Add {smaller} to driver_update_job_options."
                if smaller and most
                else "Raise that limit, or give the user a QOS without it and set driver_update_job_qos.",
            )
