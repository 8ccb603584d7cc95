"""The state of a made-up rollout, of any size, for the report's benchmark, tests and picture."""

from __future__ import annotations

import random
from dataclasses import asdict
from typing import Any

from ansible_collections.gpufleet.driver.plugins.module_utils.catalog.gate import finding
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import Evidence
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.judge import ALL_REDUCE_RATE, LOCAL_RATES
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import NODE
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import Change, Journal, Outcome, Rollout
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.steps import STEPS

START = 1_800_000_000
OLD, NEW = "570.124.04", "580.105.08"
MODEL, GPUS = "NVIDIA H100 80GB HBM3", 8
LOCAL_VALUES, ALL_REDUCE_VALUE = (690.0, 2900.0, 54.0), 430.0
SLOW_NODE = 7  # like the keys of ODD_ONES, a place in each PERIOD nodes
ODD_ONES: dict[int, Outcome] = {3: "held", 5: "rolled_back", 9: "skipped", 10: "updating", 11: "waiting"}
PERIOD = 97
XID = "NVRM: Xid (PCI:0000:19:00): 120, GSP task exception: load access page fault"
_UPDATE = {"taken": 2, "check_before": 50, "install": 210, "reboot": 380, "check_after": 50, "job": 35}
_ROLLBACK = {"rollback_install": 190, "rollback_reboot": 380, "rollback_check_after": 50}
_PACKAGES = ("nvidia-driver", "nvidia-kernel-open-dkms", "libcuda1", "libnvidia-ml1", "nvidia-fabricmanager")


def simulated_state(nodes: int, seed: int = 0) -> dict[str, Any]:
    chance = random.Random(seed)
    hours = min(0.25 * nodes, 48)
    now = START + int(hours * 3600) + 2400
    journals = [_journal(number, hours, now, chance) for number in range(nodes)]
    idle = {journal["name"]: chance.randrange(4000) for journal in journals if journal["events"]}
    rollout = Rollout(started=START, idle_gpu_seconds=idle)
    return {
        "now": now,
        "rollout": asdict(rollout),
        "journals": journals,
        "gpu_nodes": [*(journal["name"] for journal in journals), "spare1", "spare2"],
        "forecast": {
            journal["name"]: {"free_at": now + 60 * number, "expected": [now + 60 * number, now + 60 * number + 900]}
            for number, journal in enumerate(journals)
            if journal["outcome"] == "waiting"
        },
        "seen": {"spare1": {"eager": {"value": "on", "at": START - 5 * 86400}}},
    }


def _journal(number: int, hours: float, now: int, chance: random.Random) -> dict[str, Any]:
    name, outcome = f"gpu{number + 1:03}", ODD_ONES.get(number % PERIOD, "updated")
    driver = Change("driver", OLD, NEW)
    journal = asdict(Journal(name, name, "580", True, "in_service", outcome=outcome, model=MODEL, gpus=GPUS))
    events: list[dict[str, Any]] = []
    journal.update(events=events, changes=[asdict(driver)])
    if outcome == "skipped":
        return {**journal, "cause": "Drained by somebody else: fan swap", "action": "Run again once it is resumed."}
    events.append({"at": START, "step": "reserved", "text": ""})
    if outcome == "waiting":
        return {**journal, "state": "waiting", "cause": "Job 48211 is running."}
    at = now - 500 if outcome == "updating" else START + 90 + int(chance.random() ** 1.5 * hours * 3600)
    failed = outcome in ("held", "rolled_back")
    slow = number % PERIOD == SLOW_NODE
    for step, seconds in {"draining": 30, **_UPDATE, **(_ROLLBACK if failed else {})}.items():
        if step == "job" and failed:
            continue
        events.append({"at": at, "step": step, "text": ""})
        at += int(seconds * chance.uniform(0.85, 1.15))
        if at > now:
            return {**journal, "state": step if step in STEPS else "install"}
        if "check" in step:
            sick = failed and (step == "check_after" or (outcome == "held" and step != "check_before"))
            journal["results"][step] = _check(name, NEW if step == "check_after" else OLD, sick, slow, chance)
            journal["results"][step]["mitigated"] = outcome == "held"
    events.append({"at": at, "step": outcome, "text": ""})
    journal["changes"][0]["packages"] = [{"name": each, "from": f"{OLD}-1", "to": f"{NEW}-1"} for each in _PACKAGES]
    if failed:
        journal.update(failure=True, state="held" if outcome == "held" else "in_service")
        journal["cause"] = f"Xid 120 on {NEW}{', and on the old driver too' if outcome == 'held' else ''}."
        journal["action"] = "Send the evidence folder to the vendor."
    return journal


def _check(node: str, driver: str, sick: bool, slow: bool, chance: random.Random) -> dict[str, Any]:
    evidence = Evidence(torch="2.8.0", simulated=True)
    for number in range(GPUS):
        uuid = f"GPU-{node}-{number}"
        gpu = {"uuid": uuid, "bus_id": f"00000000:{0x19 + 0x18 * number:02X}:00.0", "name": MODEL, "ecc": True}
        counters = {"ecc_uncorrected_aggregate": 0, "remapped_rows_uncorrectable": 0}
        evidence.gpus.append({**gpu, **counters, "pcie_width_current": 16, "nvlinks_active": 18})
        if not sick:
            rates = {rate: round(chance.gauss(value, value / 80), 1) for rate, value in zip(LOCAL_RATES, LOCAL_VALUES)}
            rates[LOCAL_RATES[0]] *= 0.78 if slow and number == 2 else 1
            evidence.rates[uuid] = rates
            evidence.rates[NODE] = {ALL_REDUCE_RATE: round(chance.gauss(ALL_REDUCE_VALUE, 5), 1)}
    findings = [finding("xid_firmware", f"Xid 120 (1 in all): {XID}", "00000000:19:00.0")] if sick else []
    findings.append(finding("simulated", "These figures are made up, and say nothing about any GPU."))
    return {
        "passed": not sick,
        "driver_version": driver,
        "simulated": True,
        "loading_mode": "LAZY",
        "findings": [found.to_dict() for found in findings],
        "evidence": asdict(evidence),
    }
