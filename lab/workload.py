"""A seeded stream of users' one-GPU jobs that keeps the queue full. As on a real cluster, limits exceed run times."""

from __future__ import annotations

import json
import random
import subprocess
import time
from pathlib import Path
from typing import Sequence

from .cluster import CONTROLLER, Lab, wait_for

QUEUE_DEPTH = 12
# The time limit in minutes, and the range of run times in seconds.
QUICK_JOBS = ((1, 4, 15), (2, 10, 30))
_SWITCH = "workload"


def start(lab: Lab, kinds: Sequence[tuple[int, int, int]] = QUICK_JOBS) -> None:
    (lab.shared / _SWITCH).write_text(json.dumps([kinds, lab.job_options(gpus=1)]))
    lab.run(CONTROLLER, "systemd-run --uid=jobuser -E PYTHONPATH=/opt/lab python3 -m lab.workload")
    states = "sinfo -h -p gpu -o %T"
    wait_for(lambda: lab.run(CONTROLLER, states).stdout.split() == ["allocated"], "jobs to fill the nodes")


def stop(lab: Lab) -> None:
    (lab.shared / _SWITCH).unlink()


def _feed() -> None:
    generator = random.Random(1)
    switch = Path("/srv/lab", _SWITCH)
    kinds, options = json.loads(switch.read_text())
    while switch.exists():
        pending = subprocess.run(["squeue", "-h", "-t", "pending", "-o", "%l"], capture_output=True, text=True).stdout
        # Long jobs wait for reserved nodes. They must not keep short ones from being submitted.
        for minutes, shortest, longest in kinds:
            for _ in range(QUEUE_DEPTH // len(kinds) - pending.split().count(f"{minutes}:00")):
                work = f"exec 3</dev/nvidia$SLURM_JOB_GPUS; sleep {generator.randint(shortest, longest)}"
                usual = ["--quiet", "--mem=100", f"--time={minutes}", "--chdir=/tmp", "-o/dev/null"]
                subprocess.run(["sbatch", *usual, *options, "--wrap", work])
        time.sleep(1)


if __name__ == "__main__":
    _feed()
