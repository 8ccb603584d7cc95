"""Tell a fault that the baseline had from a new one."""

from __future__ import annotations

from typing import Iterable

from ..catalog.gate import CATALOG
from ..findings import Finding
from ..probe.session import DIAGNOSED
from .baseline import Evidence

# One fault shows under several codes as it develops, or from one run to the next.
_FAMILIES = {
    **dict.fromkeys(CATALOG.codes("memory fault"), "memory"),
    **dict.fromkeys(CATALOG.codes("ddp fault"), "ddp"),
}


def faults_of(findings: Iterable[Finding]) -> list[str]:
    return sorted({name for found in findings for name in (_family(found), _symptom(found))})


def preexisting(findings: list[Finding], baseline: Evidence) -> set[Finding]:
    """What the baseline could not see counts as new: a driver is not excused by a node that was blind before."""
    causes = [found for found in findings if found.code.startswith("cause_")]
    same_cause = all(_symptom(cause) in baseline.faults for cause in causes)
    explained = any(cause.code != "cause_unknown" for cause in causes)

    def was_there(found: Finding) -> bool:
        if found.code not in DIAGNOSED:
            return _family(found) in baseline.faults
        # Only the same cause makes an error, a hang and a wrong sum one fault.
        return same_cause and (_family(found) if explained else _symptom(found)) in baseline.faults

    return set(filter(was_there, findings))


def _family(found: Finding) -> str:
    return _name(_FAMILIES.get(found.code, found.code), found)


def _symptom(found: Finding) -> str:
    return _name(found.code, found)


def _name(kind: str, found: Finding) -> str:
    """Warnings are marked, so that a warning never excuses a later failure."""
    mark = "" if found.severity == "fail" else found.severity
    return " ".join(filter(None, (mark, kind, found.gpu, found.subject)))
