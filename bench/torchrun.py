"""What the probe is timed against: the DDP step alone under torchrun."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
# The same step in a script that ends as scripts usually do. ddp_poc.py itself skips the teardown, and is timed too.
PLAIN_SCRIPT = """
import os, signal, torch, torch.distributed as dist, ddp_poc
signal.alarm(600)  # the teardown can deadlock
device = torch.device("cpu" if ddp_poc.switched_on("SIMULATE") else "cuda:" + os.environ["LOCAL_RANK"])
store, number, world = next(dist.rendezvous("env://"))
ddp_poc.prove_ddp(ddp_poc.Rank(number, world, device, False, print), store, 600)
dist.barrier()
dist.destroy_process_group()
"""


class RunFailed(Exception):
    pass


def timed(argv: list[str], given: str = "", limit: float = 900, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    pipe, env = subprocess.PIPE, {**os.environ, **environment}
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=REPOSITORY, text=True) as child:
        try:
            output, errors = child.communicate(given, limit)
        except subprocess.TimeoutExpired:
            child.terminate()  # torchrun then ends its ranks
            raise RunFailed(f"{' '.join(argv[:3])} did not end in {limit:.0f} s.") from None
    if child.returncode:
        raise RunFailed(f"{' '.join(argv[:3])} exited {child.returncode}:\n{(output + errors)[-3000:]}")
    return time.perf_counter() - start, output


def time_torchrun(python: str, ranks: int, simulate: bool, plain: bool = True, limit: float = 900) -> float:
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--nnodes=1", f"--nproc_per_node={ranks}"]
    script = ["--no_python", python, "-c", PLAIN_SCRIPT] if plain else ["ddp_poc.py"]
    return timed([*torchrun, *script], limit=limit, SIMULATE=str(int(simulate)))[0]


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def verdict(figure: str, target: str, met: bool) -> bool:
    print(f"{figure}; target {target}: {'met' if met else 'MISSED'}", flush=True)
    return met
