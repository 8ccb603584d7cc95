"""Runs on the Slurm host, and ends when a node's journey reaches a moment. It times a fault, and judges nothing."""

from __future__ import annotations

import json
import select
import sys
from pathlib import Path

STATE = Path("/var/lib/gpufleet/rollout")


def reached(node: str, moment: str) -> bool:
    file = STATE / "nodes" / f"{node}.json"
    if moment == "preflight" or not file.exists():
        return moment == "preflight" and (STATE / "rollout.json").exists()
    journal = json.loads(file.read_bytes())
    prefix = "rollback_" if journal["direction"] == "back" else ""
    begun = journal["began"] is not None or journal["state"] == "tidy"
    return moment in (prefix + journal["state"] * begun, *(event["step"] for event in journal["events"]))


if __name__ == "__main__":
    while not reached(*sys.argv[1:]):
        if select.select([sys.stdin], [], [], 0.03)[0]:  # the caller has gone
            sys.exit(1)
