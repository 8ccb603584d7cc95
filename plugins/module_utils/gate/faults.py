"""Tell a fault that the baseline had from a new one."""

from __future__ import annotations

from typing import Iterable

from ..findings import Finding
from .baseline import Evidence

# One fault shows under several codes as it develops, or from one run to the next.
_FAMILIES = {
    **dict.fromkeys(("ecc_uncorrected", "ecc_rose", "remap_pending", "remap_failed", "retirement_pending"), "memory"),
    **dict.fromkeys(("repair_pending", "memory_worn_out", "xid_memory", "memory_failed"), "memory"),
    **dict.fromkeys(("ddp_failed", "collective_wrong", "rank_hung"), "ddp"),
}


def fault_of(found: Finding) -> str:
    return " ".join(filter(None, (_FAMILIES.get(found.code, found.code), found.gpu, found.subject)))


def faults_of(findings: Iterable[Finding]) -> list[str]:
    """Warnings are marked, so that a warning never excuses a later failure."""
    marks = {"fail": "", "warn": "warn ", "info": "info "}
    return sorted({marks[found.severity] + fault_of(found) for found in findings})


def was_there(found: Finding, baseline: Evidence) -> bool:
    """What the baseline could not see counts as new: a driver is not excused by a node that was blind before."""
    return faults_of([found])[0] in baseline.faults
