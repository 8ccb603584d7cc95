"""What a node's check is compared with. A part of a baseline that is empty is not compared."""

from __future__ import annotations

from typing import Any, Mapping

from .model import Journal

Evidence = Mapping[str, Any]
_MEASURED = ("rates", "torch", "nic")
_LINKS = ("pcie_width_current", "nvlinks_active", "nvlink_slowest")


def baseline(journal: Journal) -> Evidence:
    now: Evidence = journal.results["check_before"]["evidence"]
    if journal.purpose == "certify" and journal.accepted_evidence:
        return _with_its_old_hardware(now, journal.accepted_evidence)
    if (journal.purpose, journal.direction) == ("rollback", "forward") and journal.earlier_update:
        return _with_its_old_driver(now, journal.earlier_update.baseline)
    return now


def without_hardware(evidence: Evidence) -> dict[str, Any]:
    return {**evidence, "gpus": [], "rates": {}, "infiniband": [], "nic": {}}


def _with_its_old_hardware(now: Evidence, then: Evidence) -> Evidence:
    """A repair must not have cost a GPU, a link, a port or speed. Modes and mounts are the site's to change."""
    present, gpus = {gpu["uuid"]: gpu for gpu in now.get("gpus", ())}, []
    for old in then.get("gpus", ()):
        gpu = present.get(old["uuid"], old)
        gpus.append({**gpu, **{key: old.get(key) for key in _LINKS}} if gpu["mig"] == old["mig"] else gpu)
    return {**now, **{key: then[key] for key in (*_MEASURED, "infiniband") if key in then}, "gpus": gpus}


def _with_its_old_driver(now: Evidence, then: Evidence) -> Evidence:
    """No fault that it had then is new. It must keep only what it had then and still has."""
    kept: dict[str, Any] = {"nic": {}, **{key: then[key] for key in _MEASURED if key in then}}
    kept["faults"] = sorted({*then.get("faults", ()), *now.get("faults", ())})
    kept["modules"] = [name for name in now.get("modules", ()) if name in then.get("modules", ())]
    for key in ("libraries", "daemons"):
        kept[key] = {name: value for name, value in now.get(key, {}).items() if name in then.get(key, {})}
    kept["peermem"] = bool(now.get("peermem") and then.get("peermem"))
    kept["imex_channels"] = min(now.get("imex_channels", 0), then.get("imex_channels", 0))
    return {**now, **kept}
