"""Judge one start of the probe. Only a full set of good evidence passes: silence is a failure."""

from __future__ import annotations

import re
from typing import Iterator

from ..catalog.probe import finding
from ..findings import Finding
from .layout import Group, Seat
from .nccl_warnings import judge_warnings
from .payload.protocol import NIC_RATE, NIC_STAGE, STARTED_EARLY, Plan
from .report import Progress, Report

PARAMETER_TENSORS = 34
SWEPT_SHARE = 0.9  # of the free memory
NOTED_SHARE = 0.8  # of all of it
LOCAL_RATES = ("matmul_tflop_s", "memory_gb_s", "host_to_device_gb_s")
ALL_REDUCE_RATE = "all_reduce_gb_s"

_KNOWN_ERRORS = {
    "fabric_not_ready": r"[Ee]rror 802\b|system not yet initialized|SystemNotReady",
    "wrong_libcuda": r"[Ee]rror (803|804|34)\b|unsupported display driver|forward compatibility was|libcuda\.so\S*: ",
    "torch_too_new": r"driver on your system is too old|driver version is insufficient",
    "torch_unusable": r"no kernel image is available",
    "cuda_started_early": f"re-initialize CUDA in forked|{STARTED_EARLY}",
    "gpus_hidden": r"CUDA error (100|101)\b|No CUDA GPUs are available|invalid device ordinal|was given \d+ of",
    "ecc_uncorrected": r"uncorrectable ECC error|CUDA error 214\b",
    "cuda_unknown_error": r"CUDA error 999\b|CUDA unknown error|cudaErrorUnknown",
}
# A stage that one GPU goes through by itself, and what a failure there is called.
_LOCAL_STAGES = {
    "context": "context_failed",
    "matmul": "matmul_failed",
    "memory": "memory_failed",
    "host_to_device": "host_to_device_failed",
}
_WRONG_RESULTS = {
    **dict.fromkeys(("all_gather", "all_reduce", "all_reduce_rate", NIC_STAGE), "collective_wrong"),
    **dict.fromkeys(("training_step", "weights"), "training_wrong"),
}
_SYMPATHY = ("python_failed", "torch_unusable", "probe_incomplete", "ddp_failed")


def judge_probe(report: Report, plan: Plan, group: Group) -> list[Finding]:
    found = list(_launcher(report))
    if report.forked:
        found = list(_failures(report, group)) or found
    if report.was_killed and not report.interrupted:
        # The ranks that were left fail and warn in sympathy. What one found on its own GPU still counts.
        found = [*(one for one in found if one.code not in _SYMPATHY), _killed(report)]
    else:
        found = found or list(_evidence(report, plan, group))
        found += judge_warnings(report.warnings)
    return found + list(_leftovers(report, group))


def _killed(report: Report) -> Finding:
    stage = next((rank.stage for rank in report.ranks if rank.was_killed), report.launcher.stage)
    suspects = "a health check that ends processes outside jobs, the OOM killer, or a person"
    return finding("probe_killed", f"The probe was killed from outside at stage {stage}, probably by {suspects}.")


def _known_error(text: str) -> str | None:
    return next((code for code, pattern in _KNOWN_ERRORS.items() if re.search(pattern, text)), None)


def _launcher(report: Report) -> Iterator[Finding]:
    launcher = report.launcher
    last_words = " ".join(report.log.split())[-400:]
    how = report.exit_problem or "ended"
    if report.interrupted:
        yield finding("node_busy", "A Slurm job started on the node, so the probe was stopped.")
    elif launcher.stage == "start":
        yield finding("python_failed", f"The Python command {how} without starting the probe. {last_words}".strip())
    elif launcher.stage == "import":
        why = launcher.error or f"the Python command {how} while importing it. {last_words}"
        yield finding(_known_error(why) or "torch_unusable", f"torch cannot be used: {why}".strip())
    elif not launcher.done or report.exit_problem:
        yield finding("probe_incomplete", f"The probe {how} before it had finished. {launcher.error or ''}".strip())
    elif report.garbled:
        yield finding("probe_incomplete", "Some of the probe's output is garbled.")


def _failures(report: Report, group: Group) -> Iterator[Finding]:
    if report.interrupted:
        return
    ranks = list(enumerate(zip(report.ranks, group.seats)))
    dead = [(number, rank, seat) for number, (rank, seat) in ranks if rank.died is not None]
    for number, rank, seat in dead:
        if rank.was_killed:
            continue
        how = f"signal {-rank.died}" if rank.died and rank.died < 0 else f"exit code {rank.died}"
        yield finding("rank_died", f"Rank {number} died with {how} at stage {rank.stage}.", seat.gpu)
    errors = [_error(number, rank, seat, group.alone) for number, (rank, seat) in ranks if rank.error]
    # Where one rank died or one GPU failed, the others' collectives only fail in sympathy.
    causes = [error for error in errors if error.code != "ddp_failed"]
    yield from causes if dead or causes else errors if group.alone else errors[:1]
    stuck = [(number, rank, seat) for number, (rank, seat) in ranks if _is_stuck(rank)]
    if stuck and not report.was_cut_off and (group.alone or not (dead or errors)):
        stages = "; ".join(f"rank {number} at stage {rank.stage}" for number, rank, _seat in stuck)
        working = [seat.gpu for _number, rank, seat in stuck if group.alone or rank.stage in _LOCAL_STAGES]
        yield finding("rank_hung", f"The probe hung: {stages}.", working[0] if len(working) == 1 else None)


def _is_stuck(rank: Progress) -> bool:
    return not rank.done and rank.error is None and rank.died is None


def _error(number: int, rank: Progress, seat: Seat, alone: bool) -> Finding:
    message = f"Rank {number} failed at stage {rank.stage}: {rank.error}"
    known = _known_error(rank.error or "")
    if known in ("wrong_libcuda", "torch_too_new"):
        message += f" It loaded {rank.facts.get('libcuda', 'no libcuda')}."
    local = _LOCAL_STAGES.get(rank.stage)
    code = known or local or (_WRONG_RESULTS.get(rank.stage) if rank.wrong else None) or "ddp_failed"
    return finding(code, message, seat.gpu if known or local or alone else None)


def _evidence(report: Report, plan: Plan, group: Group) -> Iterator[Finding]:
    """Every rank says that it is done. Did it do what was asked, and where?"""
    asked = plan.environment["CUDA_MODULE_LOADING"]
    for number, (rank, seat) in enumerate(zip(report.ranks, group.seats)):
        facts = rank.facts
        lacking = [name for name in _required_rates(plan) if name not in rank.rates]
        if not plan.nic and (facts.get("params") != PARAMETER_TENSORS or "loss" not in facts):
            lacking.append(f"a training step on {PARAMETER_TENSORS} parameters")
        if not plan.simulate and not facts.get("device", "").startswith("cuda:"):
            lacking.append("a CUDA device")
        if not (plan.simulate or plan.in_job or seat.is_slice) and facts.get("uuid") != seat.device:
            lacking.append(f"the use of {seat.device}")
        if lacking:
            yield finding("probe_incomplete", f"Rank {number} gave no proof of: {', '.join(lacking)}.", seat.gpu)
        if facts.get("loading_mode") not in (asked, "unsupported"):
            message = f"Rank {number} ran under {facts.get('loading_mode')} loading, not {asked}."
            yield finding("loading_mode_wrong", message, seat.gpu)
        swept, free = facts.get("swept_bytes", 0), facts.get("free_bytes", 0)
        if plan.stress and not 0 < SWEPT_SHARE * free <= swept:
            message = f"Rank {number} could sweep only {swept >> 20} of {free >> 20} MiB of free memory."
            yield finding("memory_not_swept", message, seat.gpu)
        elif plan.stress and swept < NOTED_SHARE * facts.get("total_bytes", 0):
            share = f"{swept / facts['total_bytes']:.0%} of the GPU's memory"
            yield finding("not_measured", f"Only {share} was swept: the host or a program has the rest.", seat.gpu)
    if plan.in_job and not (plan.simulate or plan.alone):
        used = {rank.facts.get("uuid") for rank in report.ranks} - {None}
        if len(used) < plan.ranks:
            yield finding("gpus_hidden", f"The job's {plan.ranks} ranks used {len(used)} GPUs.")
    if any(rank.facts.get("loading_mode") == "unsupported" for rank in report.ranks):
        yield finding("not_measured", "The loading mode was not measured: this driver predates lazy loading.")


def _required_rates(plan: Plan) -> tuple[str, ...]:
    if plan.nic:
        return (NIC_RATE,)
    if not plan.stress:
        return ()
    return LOCAL_RATES if plan.alone or plan.ranks == 1 else (*LOCAL_RATES, ALL_REDUCE_RATE)


def _leftovers(report: Report, group: Group) -> Iterator[Finding]:
    for number, (rank, seat) in enumerate(zip(report.ranks, group.seats)):
        if rank.unkillable:
            yield finding("rank_unkillable", f"Rank {number} outlived SIGKILL, at stage {rank.stage}.", seat.gpu)
