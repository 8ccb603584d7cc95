"""The lab's Slurm, as a site for the contract tests."""

import contextlib
import os
import shlex
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from ansible_collections.gpufleet.driver.plugins.module_utils.process import Result

from lab.cluster import CONTROLLER, Lab, wait_for
from tests.unit.slurm.sites import Site

PATIENCE = 180
SCRIPT = """#!/bin/sh
fault=/srv/lab/$SLURMD_NODENAME.%s
while [ -e "$fault"_hangs ]; do /bin/sleep 0.5; done
[ ! -e "$fault" ]
"""
# As with the in-process node, slurmd starts only when a test says so.
NO_SLURMD_AT_BOOT = """mkdir -p /etc/systemd/system/slurmd.service.d
printf '[Unit]\\nConditionPathExists=/run/start-slurmd\\n' >/etc/systemd/system/slurmd.service.d/by-hand.conf"""


class SlurmLab(Lab):
    @contextlib.contextmanager
    def running(self, size, suite):
        self._conf = {"ReturnToService": 1, "SlurmdTimeout": 600}
        lines = ["Prolog=/srv/lab/prolog", "Epilog=/srv/lab/epilog", *(f"{k}={v}" for k, v in self._conf.items())]
        nodes = self.up(size, suite, lines, owner=os.getpid())
        try:
            for name in ("prolog", "epilog"):
                (self.shared / name).write_text(SCRIPT % name)
                (self.shared / name).chmod(0o755)
            with self._one_connection():
                yield self, nodes
        finally:
            self.down()

    @contextlib.contextmanager
    def _one_connection(self):
        """A login for each of some thousand commands would be most of the work."""
        self._sessions = threading.Semaphore(8)  # sshd allows ten
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short
            socket = Path(folder, "socket")
            self._ssh = ["ssh", "-F", str(self.ssh_config), "-S", str(socket), CONTROLLER]
            with subprocess.Popen([*self._ssh, "-M", "-N"], stdin=subprocess.DEVNULL) as master:
                try:
                    wait_for(socket.exists, "the connection")
                    yield
                finally:
                    master.terminate()

    def command(self, argv, user="root", stdin=""):
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        with self._sessions:
            line = shlex.join([*become, *argv])
            done = subprocess.run([*self._ssh, f"cd /; {line}"], input=stdin, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    def run_for_the_client(self, argv, _timeout, *, env, user, cwd):
        script = ""
        if argv[0] == "sbatch" and not argv[-1].startswith("--"):  # a file on this machine
            argv, script = argv[:-1], Path(argv[-1]).read_text()
        settings = [f"{name}={env[name]}" for name in ("SLURM_TIME_FORMAT", "TZ", "LC_ALL")]
        return self.command(["env", *settings, *argv], user.pw_name if user else "root", script)

    def configure(self, return_to_service=1, slurmd_timeout=600):
        conf = {"ReturnToService": return_to_service, "SlurmdTimeout": slurmd_timeout}
        if conf != self._conf:
            self._conf = conf
            edits = "; ".join(f"s/^{name}=.*/{name}={value}/" for name, value in conf.items())
            self.run(CONTROLLER, f"sed -i '{edits}' /etc/slurm/slurm.conf")
            self.start_slurmctld()

    def start_slurmctld(self):
        self.run(CONTROLLER, "systemctl reset-failed slurmctld; systemctl restart slurmctld")
        wait_for(lambda: self.command(["sinfo"]).ok, "slurmctld", PATIENCE)


class RealSite(Site):
    def __init__(self, release, node, lab):
        super().__init__(release, node)
        self._lab, self._no_boot = lab, lab.shared / "faults" / node / "no_boot"
        self.pause, self.start_slurmctld = time.sleep, lab.start_slurmctld

    def now(self):
        return int(time.time())

    def until(self, look, wanted):
        deadline = time.monotonic() + PATIENCE
        while (seen := look()) != wanted:
            assert time.monotonic() < deadline, f"{seen!r} did not become {wanted!r}"
            time.sleep(0.7)

    def command(self, line, user="root"):
        result = self._lab.command(shlex.split(line), user)
        return result.stdout.strip() if result.ok else result.explain()

    def program_that_gives(self, feature):
        program = self._lab.shared / "trigger"
        program.write_text(f"#!/bin/sh\nscontrol update nodename={self.node} AvailableFeatures={feature}\n")
        program.chmod(0o755)
        return Path("/srv/lab/trigger")

    def is_launched(self, _job):
        return self._lab.run(self.node, "pgrep -fx 'sleep 3600'", check=False).returncode == 0

    def set_fault(self, fault):
        if fault == "few_gpus":
            self._lab.set_fault(self.node, fault)
        else:
            (self._lab.shared / f"{self.node}.{fault}").touch()

    def repair(self, fault):
        if fault == "few_gpus":
            self._lab.set_fault(self.node, fault, None)
        else:
            (self._lab.shared / f"{self.node}.{fault}").unlink()

    def power_off(self):
        self._no_boot.parent.mkdir(parents=True, exist_ok=True)
        self._no_boot.touch()
        self._lab.run(self.node, f"{NO_SLURMD_AT_BOOT}; systemd-run reboot -ff", check=False)
        self.until(self._answers, False)
        time.sleep(4)  # Slurm knows a reboot by a boot time, in whole seconds, that is after the node's last answer

    def power_on(self):
        self._no_boot.unlink()
        self.until(self._answers, True)
        time.sleep(2)  # likewise, so that what follows is after the boot

    def _answers(self):
        return self._lab.run(self.node, "true", check=False).returncode == 0

    def stop_slurmd(self):
        self._lab.run(self.node, "systemctl kill --kill-who=main --signal=KILL slurmd")

    def start_slurmd(self):
        self._lab.run(self.node, "touch /run/start-slurmd; systemctl restart slurmd")

    def stop_slurmctld(self):
        self._lab.run(CONTROLLER, "systemctl stop slurmctld")

    def kill_slurmctld_after(self, *lines):
        # After a quiet spell it would save at once. These changes change nothing, and use that up.
        busy = [
            f"scontrol update nodename={self.node} comment=busy",
            f"scontrol update reservationname={self.node} users=root",
            "sleep 0.3",
        ]
        self._lab.run(CONTROLLER, "; ".join([*busy, *lines, "systemctl kill --signal=KILL slurmctld"]))
