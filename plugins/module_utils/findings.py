"""What every check reports: one thing seen, and what to do about it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Iterable, Literal

Severity = Literal["fail", "warn", "info"]
FINDINGS_LIMIT = 200


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    action: str
    gpu: str | None = None
    subject: str = ""  # tells apart findings of one code that are not about a GPU; not reported

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "subject"}


def passed(findings: Iterable[Finding]) -> bool:
    return all(finding.severity != "fail" for finding in findings)


def tidy(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once and the worst first, so that the limit can never drop the last failure."""
    order = ("fail", "warn", "info")
    return sorted(dict.fromkeys(findings), key=lambda found: order.index(found.severity))[:FINDINGS_LIMIT]
