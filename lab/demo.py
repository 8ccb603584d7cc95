"""make demo: a node with the incident's fault and a running job gets its driver updated."""

from __future__ import annotations

import subprocess
import sys
import time

from .cluster import CONTROLLER, Lab, wait_for
from .host import CHECKOUT, LabError

NODE = "somagpu095"
COMMAND = ["ansible-playbook", "validate_driver_update.yml", "-l", NODE]
_REPORT = "echo driver $(cat /sys/module/nvidia/version), CUDA_MODULE_LOADING=${CUDA_MODULE_LOADING:-unset}"


def set_the_scene(lab: Lab, driver: str = "570") -> str:
    """Returns the job's id. It holds a GPU until it sees that the node has been reserved."""
    lab.set_fault(NODE, "ddp_lazy", driver)
    work = (
        f"exec 3</dev/nvidia0; until scontrol show reservation | grep -q {NODE}; do sleep 1; done; sleep 2; {_REPORT}"
    )
    job = lab.submit(work, f"--nodelist={NODE}", "--gres=gpu:1", "--mem=100", "--time=10")
    wait_for(lambda: lab.job_state(job) == "RUNNING", "the user's job to start")
    return job


def run_a_job(lab: Lab, node: str = NODE) -> str:
    """What a user's job sees on the node."""
    job = lab.submit(_REPORT, f"--nodelist={node}", "--gres=gpu:2", "--time=1")
    wait_for(lambda: lab.job_state(job) not in ("PENDING", "RUNNING", "COMPLETING"), "a user's job to run")
    return f"{lab.job_state(job)}: {(lab.shared / f'{job}.out').read_text().strip()}"


def main() -> int:
    began = time.monotonic()
    lab = Lab("demo")
    print("Starting a Slurm cluster with two nodes. Only their GPUs are simulated.", flush=True)
    lab.up(nodes=2)
    job = set_the_scene(lab)
    print(f"{NODE} has a driver on which DDP fails, and is running job {job}.\n\n$ {' '.join(COMMAND)}", flush=True)
    code = subprocess.run(COMMAND, cwd=CHECKOUT).returncode
    state = lab.run(CONTROLLER, f"sinfo -h -n {NODE} -o %T").stdout.strip()
    print(f"The demo took {time.monotonic() - began:.0f} s. From Slurm itself:")
    print(f"  the job that was running   {lab.job_state(job)}")
    print(f"  {NODE}                 {state}")
    if code == 0:
        print(f"  a new job on it            {run_a_job(lab)}")
    print("\nThe lab is still up. After `. .venv/bin/activate`, try")
    print(f"  {' '.join(COMMAND):<60}(again: it changes nothing)")
    print(f"  {' '.join(COMMAND[:2]):<60}(the other node)")
    print("Remove the lab with: make lab-down")
    return code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(str(error))
