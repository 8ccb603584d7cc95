"""The fleet's verdict on the driver, and the nodes that others have taken out, for the closing lines and the page."""

from __future__ import annotations

from typing import Any

from ...module_utils.redaction import Redactor
from ...module_utils.rollout.outages import SIDES
from .names import ranges


def of_the_fleet(state: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    """As in the report."""

    def redacted(side: dict[str, Any]) -> dict[str, Any]:
        return {**side, "taken_out": [{**each, "reason": redactor.text(each["reason"])} for each in side["taken_out"]]}

    outages = state.get("outages")
    return {
        "driver_verdicts": state.get("driver_verdicts", []),
        "outages": outages and {name: redacted(side) for name, side in outages.items()},
    }


def lines(fleet: dict[str, Any]) -> list[str]:
    """Simulated rates say nothing about a driver, so only the page shows them."""
    real = (each for each in fleet["driver_verdicts"] if not each["simulated"])
    taken_out = outage_sentence(fleet["outages"])
    return [*(f"On {each['hardware']}, {each['sentence']}." for each in real), *([taken_out] if taken_out else [])]


def outage_sentence(outages: dict[str, Any] | None) -> str | None:
    """Nodes fail on any driver, so the count means something only beside that of the others."""
    if not outages or not (outages["updated"]["nodes"] or outages["updated"]["taken_out"]):
        return None
    after, before = (_some([each["name"] for each in outages[side]["taken_out"]]) for side in SIDES)
    return (
        "Taken out by Slurm, a health check or a person since the rollout began: "
        f"{after} after the update, and {before} without it. "
        f"Nodes with it now: {outages['updated']['nodes']}; without: {outages['not_updated']['nodes']}."
    )


def _some(names: list[str]) -> str:
    return f"{len(names)} ({ranges(names)})" if names else "none"
