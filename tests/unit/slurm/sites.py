"""What a contract test needs of a Slurm, and the in-process one. The lab's is in tests/lab/slurm."""

import shlex

from ansible_collections.gpufleet.driver.plugins.module_utils import storage
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm import features
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import Slurm

from lab.inprocess import commands

# Flags that Slurm sets some seconds late, and that nothing relies on.
_LATE = {"PLANNED", "MAINTENANCE", "RESERVED"}


def needs(alone=False, **slurm_conf):
    """Marks a contract that needs another slurm.conf, or all of slurmctld to itself."""

    def mark(test):
        test.alone, test.slurm_conf = alone, slurm_conf
        return test

    return mark


class Site:
    """One node in one Slurm, reached through the product's own client."""

    def __init__(self, release, node):
        self.release, self.node, self.slurm = release, node, Slurm()

    def look(self):
        node = self.slurm.node(self.node)
        return "+".join(sorted(node.states - _LATE)), node.reason

    def shows(self, states, reason=""):
        wanted = ("+".join(sorted(states.split("+"))), reason)
        self.until(self.look, wanted)

    def submit(self, *options, seconds=3600):
        sbatch = f"sbatch --parsable --no-requeue --nodelist={self.node} --gres=gpu:1 --mem=100 --chdir=/"
        return self.command(f"{sbatch} --output=/dev/null {' '.join(options)} '--wrap=sleep {seconds}'", "jobuser")

    def job_state(self, job):
        return self.command(f"squeue -a -h -t all -j {job} -o %T")

    def job_becomes(self, job, state):
        self.until(lambda: self.job_state(job), state)

    def occupy(self, *options):
        job = self.submit(*options)
        self.job_becomes(job, "RUNNING")
        self.until(lambda: self.is_launched(job), True)
        return job

    def stays_pending(self, job):
        self.pause(4)  # two cycles of backfill
        return self.job_state(job) == "PENDING"

    def reservation(self, name):
        return next((each for each in self.slurm.reservations() if each.name == name), None)

    def reboot(self):
        self.power_off()
        self.power_on()
        self.start_slurmd()


class InProcessSite(Site):
    def __init__(self, release, fleet):
        super().__init__(release, "gpu001")
        self._fleet, self._machine = fleet, fleet["gpu001"]
        self.pause = fleet.clock.advance
        self.stop_slurmd, self.start_slurmd = self._machine.stop_slurmd, self._machine.start_slurmd
        self.set_fault, self.repair = self._machine.set_fault, self._machine.repair
        self.stop_slurmctld, self.start_slurmctld = fleet.slurm.stop, fleet.slurm.start
        self.set_fault("slurmd_not_started")

    def now(self):
        return self._fleet.clock.now

    def until(self, look, wanted):
        for _second in range(120):
            if look() != wanted:
                self.pause(1)
        assert look() == wanted

    def command(self, line, user="root"):
        result = commands.run(self._fleet.slurm, shlex.split(line), "admin", user)
        return result.stdout.strip() if result.ok else result.explain()

    def program_that_gives(self, feature):
        folder = self._fleet.host.folder
        table = features.Table(feature, drivers={self.node: (0, "580.1")})
        storage.save(folder / features.TABLE, features.FORMAT, vars(table))
        (folder / features.PROGRAM).touch()
        return folder / features.PROGRAM

    def is_launched(self, job):
        return job in self._machine.job_steps

    def power_off(self):
        self.set_fault("no_boot")
        self._machine.crash()

    def power_on(self):
        self.repair("no_boot")
        self._fleet.clock.advance_until(lambda: self._machine.is_on)

    def kill_slurmctld_after(self, *lines):
        for line in lines:
            self.command(line)
        self._fleet.slurm.kill()
