"""A lab as a production site: accounting, rules for jobs, configless nodes and several partitions."""

from __future__ import annotations

from ..cluster import Lab
from ..host import LabError

RULES = ("typed", "noexclusive", "comment", "kill_strays")


def set_rule(lab: Lab, rule: str, on: bool = True) -> None:
    """It applies from the next submission, or the next health check."""
    if not lab.is_site():
        raise LabError("Only a lab that was started with --site has rules.")
    if rule not in RULES:
        raise LabError(f"The site has no rule {rule!r}. It has {', '.join(RULES)}.")
    switch = lab.shared / f"rule-{rule}"
    switch.touch() if on else switch.unlink(missing_ok=True)
