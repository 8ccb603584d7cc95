"""What the playbooks cost the controller as the fleet grows. Prints figures beside targets, and fails on a miss."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, NamedTuple

from lab.cluster import CONTROLLER, Lab, wait_for

_HOST = "somagpu095"
_CPU_PER_NODE, _MEMORY, _OPEN_FILES = 4.0, 2048, 1024
_COPY_JOURNAL = """
import json, sys
journal = json.load(open("n0001.json"))
for name in sys.argv[1:]:
    json.dump({**journal, "name": name, "host": name}, open(name + ".json", "w"))
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float  # of ansible-playbook, its forks and their ssh clients
    megabytes: float  # the peak of their proportional set sizes

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s, {self.cpu:6.1f} s of CPU, {self.megabytes:5.0f} MB"


def measure(lab: Lab, playbook: str, *options: str, **variables: object) -> Cost:
    began, peak = time.monotonic(), 0.0
    process = lab.start_playbook(playbook, *options, **variables)
    assert process.stdout
    with ThreadPoolExecutor() as pool:
        output = pool.submit(process.stdout.read)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, _megabytes(process.pid))
            time.sleep(0.25)
        process.returncode = ended[1]
        if process.returncode:
            raise RuntimeError(f"{playbook} failed:\n{output.result()[-3000:]}")
    return Cost(time.monotonic() - began, ended[2].ru_utime + ended[2].ru_stime, peak)


def _megabytes(pid: int) -> float:
    try:
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return int(own[0] if own else 0) / 1024 + sum(_megabytes(int(child)) for child in children)


@contextlib.contextmanager
def _lab(nodes: int, slurm_conf: tuple[str, ...] = ()) -> Iterator[Lab]:
    lab = Lab(f"bench-controller-{os.getpid()}")
    lab.up(nodes, slurm_conf=slurm_conf, owner=os.getpid())
    try:
        yield lab
    finally:
        lab.down()


def updates(sizes: list[int]) -> Iterator[bool]:
    """Real updates of idle lab nodes, five at a time."""
    per_node = []
    settings = {"driver_update_max_unavailable": 5, "driver_update_poll_interval": "15s"}  # the default, not the lab's
    for size in sizes:
        with _lab(size) as lab:
            cost = measure(lab, "validate_driver_update.yml", "--forks=5", **settings)
        per_node.append(cost.cpu / size)
        yield _verdict(
            per_node[-1] < _CPU_PER_NODE, f"update {size:5}: {cost}; {per_node[-1]:.2f} s per node (target 4)"
        )
    growth = per_node[-1] / per_node[0]
    if len(sizes) > 1:
        yield _verdict(
            growth <= 1.25, f"CPU per node at {sizes[-1]} is {growth:.2f}x that at {sizes[0]} (linear: 1.25x)"
        )


def passes(sizes: list[int], playbooks: list[str]) -> Iterator[bool]:
    """Each node has a real slurmd, and all of them share one lab host."""
    for size in sizes:
        names = [f"n{number:04}" for number in range(1, size + 1)]
        conf = (
            "SlurmdSpoolDir=/var/spool/slurmd/%n",
            "SlurmdPidFile=/run/slurmd-%n.pid",
            "SlurmdTimeout=3000",
            f"NodeName=n[0001-{size:04}] NodeHostname={_HOST} Port=[20001-{20000 + size}] CPUs=2 Gres=gpu:2",
        )
        with _lab(1, conf) as lab:
            lab.run(_HOST, f"for name in {' '.join(names)}; do slurmd -N $name; done")
            wait_for(
                lambda: "*" not in (states := lab.run(CONTROLLER, "sinfo -h -o %t").stdout) and "unk" not in states,
                "slurmd",
                600,
            )
            inventory = json.loads(lab.inventory.read_text())
            hosts = {name: {"ansible_host": _HOST, "driver_update_slurm_name": name} for name in names}
            inventory["all"]["children"]["gpu_nodes"]["hosts"] = hosts
            lab.inventory.write_text(json.dumps(inventory))
            yield from _passes(lab, names, playbooks)


def _passes(lab: Lab, names: list[str], playbooks: list[str]) -> Iterator[bool]:
    in_three_days = time.strftime("%FT%TZ", time.gmtime(time.time() + 3 * 86400))
    timer = {"driver_update_wait": False, "driver_update_window_start": in_three_days}
    # A timer's later passes reuse the preflight. One node's stands in for all, since they are one host.
    measure(lab, "validate_driver_update.yml", "-l", names[0], **timer)
    lab.run(CONTROLLER, f"cd /var/lib/gpufleet/rollout/nodes; python3 - {' '.join(names)}", stdin=_COPY_JOURNAL)
    runs: dict[str, tuple[str, dict[str, object]]] = {
        "pass": ("validate_driver_update.yml", timer),
        "status": ("status.yml", {}),
        "check": ("check.yml", {"driver_update_use_reservations": False}),  # only reads, as on a busy fleet
    }
    for name in playbooks:
        cost = measure(lab, runs[name][0], "--forks=5", **runs[name][1])
        yield _verdict(cost.megabytes < _MEMORY, f"{name:6} {len(names):5}: {cost} (target {_MEMORY})")


def _verdict(met: bool, text: str) -> bool:
    print(f"{'ok' if met else 'MISS':5}{text}", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.controller", description=__doc__)
    parser.add_argument("--updates", type=int, nargs="*", default=[10, 100], metavar="NODES")
    parser.add_argument("--passes", type=int, nargs="*", default=[1, 100, 1000], metavar="NODES")
    parser.add_argument(
        "--playbooks", nargs="*", default=["pass", "status", "check"], choices=["pass", "status", "check"]
    )
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    verdicts = [
        *passes(arguments.passes, arguments.playbooks),
        *(updates(arguments.updates) if arguments.updates else ()),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
