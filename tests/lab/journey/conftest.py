import json
import os
import tempfile
import uuid
from dataclasses import dataclass

import pytest

from lab.cluster import CONTROLLER, Lab, wait_for
from lab.observer import Observer


@dataclass
class Run:
    rc: int
    output: str


class Cluster(Lab):
    """A lab, with what the tests keep asking of it."""

    def __init__(self, report_dir):
        super().__init__(f"test-{uuid.uuid4().hex[:8]}", reuse_modules=True)
        self.report_dir = report_dir

    def ssh(self, host):
        """Tests ask the Slurm host many small things, and it never reboots: one connection serves them all."""
        ssh, *rest = super().ssh(host)
        shared = ["-oControlMaster=auto", "-oControlPersist=60", f"-oControlPath={tempfile.gettempdir()}/{self._id}"]
        return [ssh, *(shared if host == CONTROLLER else []), *rest]

    def start(self, *options, playbook="validate_driver_update.yml", **variables):
        return self.start_playbook(playbook, *options, **{"driver_update_report_dir": self.report_dir, **variables})

    def play(self, *options, **variables):
        return self.finish(self.start(*options, **variables))

    def finish(self, process):
        output = process.communicate(timeout=1200)[0]
        print(output)
        return Run(process.returncode, output)

    def read_until(self, process, text):
        for line in process.stdout:
            print(line, end="")
            if text in line:
                return
        pytest.fail(f"the run ended without printing {text!r}")

    def slurm(self, command):
        return self.run(CONTROLLER, command).stdout.strip()

    def state(self, node):
        return self.slurm(f"sinfo -h -n {node} -o '%T %E'").removesuffix(" none").replace("$", "")  # $ is MAINT

    def reservations(self):
        lines = self.slurm("SLURM_TIME_FORMAT=%s scontrol -o show reservation").splitlines()
        found = [dict(word.split("=", 1) for word in line.split()) for line in lines if "=" in line]
        return {each["ReservationName"]: (int(each["StartTime"]), int(each["EndTime"])) for each in found}

    def journal(self, node):
        return json.loads(self.slurm(f"cat /var/lib/gpufleet/rollout/nodes/{node}.json"))

    def outcome(self, node):
        return self.journal(node)["outcome"]

    def driver(self, node):
        return self.run(node, "cat /sys/module/nvidia/version").stdout.strip()

    def packages(self, node, command):
        self.run(node, f"PYTHONPATH=/opt/lab python3 -m lab.packages {command}")

    def reboot(self, node):
        boot_id = "cat /proc/sys/kernel/random/boot_id"
        before = self.run(node, boot_id).stdout
        self.slurm(f"scontrol update nodename={node} state=drain reason=by-hand")
        booted = self.slurm(f"scontrol show node {node} | grep -o 'SlurmdStartTime=[^ ]*'")
        self.run(node, "reboot", check=False)
        wait_for(lambda: self.run(node, boot_id, check=False).stdout not in ("", before), "the reboot")
        wait_for(lambda: booted not in self.slurm(f"scontrol show node {node}"), "slurmd")
        self.slurm(f"scontrol update nodename={node} state=resume")
        wait_for(lambda: self.state(node) == "idle", "the node to be idle")

    def occupy(self, node, minutes=60, script="true"):
        """Start a job that runs until `release`, and then runs `script`."""
        hold = f"exec 3</dev/nvidia0; until [ -e /srv/lab/end-$SLURM_JOB_ID ]; do sleep 0.5; done; {script}"
        job = self.submit(hold, f"--nodelist={node}", "--gres=gpu:1", "--mem=100", f"--time={minutes}")
        wait_for(lambda: self.job_state(job) == "RUNNING", "the job to start")
        return job

    def release(self, job):
        (self.shared / f"end-{job}").touch()
        wait_for(lambda: self.job_state(job) not in ("RUNNING", "COMPLETING"), "the job to end")
        assert self.job_state(job) == "COMPLETED"

    def observe(self):
        observer = Observer(self)
        assert observer.harmed_jobs() == observer.jobs_on_unaccepted_nodes() == []
        return observer


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path / "report")

    def up(nodes=1, **options):
        made.up(nodes, owner=os.getpid(), **options)
        return made

    yield up
    made.down()
