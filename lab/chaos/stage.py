"""The lab of one case, with the handles that a fault pulls."""

from __future__ import annotations

import contextlib
import os
import random
import shlex
import subprocess
import time
from typing import Mapping

from ..cluster import CONTROLLER, Lab, wait_for
from ..host import LabError

VICTIM = "somagpu095"
# Short enough to be waited out, and long enough for a machine that runs several labs.
_SETTINGS = {
    "driver_update_max_reserved": "100%",
    "driver_update_poll_interval": "5s",
    "gpu_check_timeout": "50s",
    "driver_update_install_timeout": "60s",
    "driver_update_reboot_timeout": "45s",
    "driver_update_settle_timeout": "5s",
    "driver_update_slurm_timeout": "45s",
}
_LONGEST_RUN = 1200
SUSPEND_TIME = 20  # longer than a poll, and shorter than a node's journey
# A user who always has the next job in the queue, so that any gap in our locks lets one in. Each asks for
# more time than the last, and so cannot slip in ahead of a reservation.
_JOB = """#!/bin/sh
#SBATCH {options} --mem=100 --chdir=/tmp --output=/dev/null --no-requeue --quiet
exec 3</dev/nvidia0
minutes=$((${{1:-600}} + {more_minutes}))
until sbatch --nodelist="$SLURMD_NODENAME" --time=$minutes /srv/lab/job $minutes; do sleep 1; done
sleep 5
while [ -e "/srv/lab/busy-$SLURMD_NODENAME" ]; do sleep 0.5; done
"""


class Stage(Lab):
    def __init__(self, name: str, chance: random.Random) -> None:
        super().__init__(name, reuse_modules=True)
        self.chance = chance
        self.launcher = ["env", "--default-signal=INT"]  # a background job would pass on its deafness to Ctrl-C
        self.runs: list[subprocess.Popen[str]] = []
        self.printed: list[str] = []
        self.cure = contextlib.ExitStack()  # what undoes the fault, once the runs that met it have ended

    def slurm(self, command: str, check: bool = True) -> str:
        return self.run(CONTROLLER, command, check).stdout.strip()

    def start_jobs(self, nodes: list[str], minutes: int) -> None:
        """Each node's first job runs until `keep_busy` lets it end."""
        more = 5 if self.is_site() else 60  # a site's partition has a time limit
        (self.shared / "job").write_text(_JOB.format(options=" ".join(self.job_options(gpus=2)), more_minutes=more))
        (self.shared / "job").chmod(0o644)
        for node in nodes:
            self.keep_busy(node)
        submit = f"runuser -u jobuser -- sbatch --time={minutes} --nodelist=$node /srv/lab/job"
        running = f"[ $(squeue -h -t running | wc -l) = {len(nodes)} ]"
        self.slurm(f"for node in {shlex.join(nodes)}; do {submit}; done; until {running}; do sleep 0.2; done")

    def keep_busy(self, node: str, busy: bool = True) -> None:
        switch = self.shared / f"busy-{node}"
        switch.touch() if busy else switch.unlink(missing_ok=True)

    def hold_queued_job(self, node: str) -> None:
        """Until the cure."""
        job = self.slurm(f"squeue -h -t pending -o '%i %n' | awk '$2 == \"{node}\" {{print $1}}'")
        self.slurm(f"scontrol hold {job}")
        self.cure.callback(self.slurm, f"scontrol release {job}")

    def start_run(self, variables: Mapping[str, object] = {}) -> subprocess.Popen[str]:
        report = {"driver_update_report_dir": self.folder / f"report-{len(self.runs)}"}
        self.runs.append(self.start_playbook("validate_driver_update.yml", **{**_SETTINGS, **report, **variables}))
        return self.runs[-1]

    def finish_runs(self) -> None:
        for run in self.runs[len(self.printed) :]:
            try:
                run.wait(_LONGEST_RUN)
            except subprocess.TimeoutExpired:
                raise LabError(f"a run was still going after {_LONGEST_RUN} s") from None
            finally:
                run.kill()
                self.printed.append(run.communicate()[0])

    def reach(self, moment: str) -> None:
        argv = [*self.ssh(CONTROLLER), f"python3 -IS /opt/lab/lab/chaos/watch.py {VICTIM} {moment}"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE) as watch:
            deadline = time.monotonic() + _LONGEST_RUN
            while watch.poll() is None and self.runs[0].poll() is None and time.monotonic() < deadline:
                time.sleep(0.01)
        if watch.returncode:
            raise LabError(f"the run never came to {moment}")

    def once_up(self, command: str, host: str = VICTIM) -> None:
        wait_for(lambda: self.run(host, command, check=False).returncode == 0, f"`{command}` on {host}")

    def move_to_another_controller(self) -> None:
        """Processes, and so runs that have died, cannot be seen from there."""
        user = [] if os.geteuid() == 0 else ["--user", "--map-current-user"]
        self.launcher = ["unshare", *user, "--pid", "--fork", "--kill-child", "--mount-proc"]
