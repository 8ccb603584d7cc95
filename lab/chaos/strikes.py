"""What goes wrong. Each function brings one fault about, and leaves its undoing, if it has one, in `stage.cure`."""

from __future__ import annotations

import functools
import shlex
import signal
import subprocess
import time
from typing import Callable

from ..cluster import CONTROLLER, wait_for
from ..host import LabError
from .stage import SUSPEND_TIME, VICTIM, Stage
from .watch import STATE

Strike = Callable[[Stage], None]
# It must stay text, wherever it is passed on or shown.
FOREIGN_REASON = "fan $(touch /srv/lab/injected) `touch /srv/lab/injected` {{ 6 * 7 }}; it's loud"
_JOURNAL = f"{STATE}/nodes/{VICTIM}.json"
_LOCK_DPKG = (
    "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(%d)"
)


def nothing(_stage: Stage) -> None:
    """For a fault that is there from the start."""


def kill(stage: Stage) -> None:
    stage.runs[0].kill()


def kill_for_long(stage: Stage) -> None:
    """No run looks after the node for longer than power saving waits."""
    kill(stage)
    time.sleep(SUSPEND_TIME + 10)


def press_ctrl_c(stage: Stage) -> None:
    """ansible-core 2.19 hangs if the first finds a fork writing to its queue."""
    stage.runs[0].send_signal(signal.SIGINT)
    try:
        stage.runs[0].wait(15)
    except subprocess.TimeoutExpired:
        stage.runs[0].send_signal(signal.SIGINT)


def change_controller(stage: Stage) -> None:
    kill(stage)
    stage.move_to_another_controller()


def second_run(version: str) -> Strike:
    def strike(stage: Stage) -> None:
        stage.start_run({"driver_update_version": version})

    return strike


def drop_ssh(host: str) -> Strike:
    def strike(stage: Stage) -> None:
        keys, seconds = "/etc/ssh/lab_authorized_keys", stage.chance.randint(0, 8)
        # The keys return at the next boot too, if one cuts this short.
        drop = f"mount --bind /dev/null {keys}; pkill -f '^sshd(-session)?: root'; sleep {seconds}; umount {keys}"
        command = f"touch /srv/lab/dropped; systemd-run sh -c {shlex.quote(drop)}"
        _once(stage, host, command, "dropped")
        time.sleep(seconds + 1)
        stage.cure.callback(stage.once_up, "true", host)

    return strike


def _once(stage: Stage, host: str, command: str, witness: str) -> None:
    """For a command that takes the connection with it, on a host that may be down just now."""
    wait_for(lambda: stage.run(host, command, check=False) and (stage.shared / witness).exists(), witness)


def crash(stage: Stage) -> None:
    stage.cure.enter_context(stage.acting("outage", VICTIM))
    stage.once_up("true")
    with stage.acting("crash", VICTIM):
        _once(stage, VICTIM, "touch /srv/lab/crashed; reboot -ff", "crashed")
    stage.cure.callback(stage.once_up, "true")


def never_come_back(stage: Stage) -> None:
    """From our reboot, if that is under way, and otherwise from a crash."""
    switch = stage.shared / "faults" / VICTIM / "no_boot"
    switch.parent.mkdir(parents=True, exist_ok=True)
    switch.touch()
    stage.run(VICTIM, "reboot -ff", check=False)


def come_back_late(stage: Stage) -> None:
    never_come_back(stage)
    stage.cure.callback(stage.once_up, "true")
    stage.cure.callback(stage.set_fault, VICTIM, "no_boot", None)


def stop_slurmctld(stage: Stage) -> None:
    stage.slurm("systemctl stop slurmctld")
    stage.cure.callback(stage.slurm, "systemctl start slurmctld; until sinfo; do sleep 1; done")


def restart_slurmctld(stage: Stage) -> None:
    stage.slurm(f"systemctl stop slurmctld; sleep {stage.chance.randint(0, 15)}; systemctl start slurmctld")


def kill_slurmctld(stage: Stage) -> None:
    """It forgets what it has not yet saved."""
    stage.slurm("systemctl kill --signal=KILL slurmctld; sleep 1; systemctl restart slurmctld")


def reconfigure(stage: Stage) -> None:
    """Slurm forgets what scontrol has added to SuspendExcNodes."""
    stage.slurm("scontrol reconfigure")


def stop_slurmdbd(stage: Stage) -> None:
    stage.slurm("systemctl stop slurmdbd")
    stage.cure.callback(stage.slurm, "systemctl start slurmdbd")


def close_partitions(stage: Stage) -> None:
    update = "for name in gpu physics scavenger; do scontrol update partitionname=$name state=%s; done"
    stage.slurm(update % "down")
    stage.cure.callback(stage.slurm, update % "up")


def limit_the_probes_user(stage: Stage) -> None:
    limit = "sacctmgr -i modify user probeuser set MaxTRESPerJob=gres/gpu=%d"
    stage.slurm(limit % 1)
    stage.cure.callback(stage.slurm, limit % -1)


def kill_slurmd(stage: Stage) -> None:
    stage.cure.enter_context(stage.acting("outage", VICTIM))
    stage.once_up("systemctl kill --kill-who=main --signal=KILL slurmd")
    stage.cure.callback(stage.once_up, "systemctl start slurmd")


def gpu_fault(name: str, driver: str) -> Strike:
    return lambda stage: stage.set_fault(VICTIM, name, driver)


def drain(stage: Stage) -> None:
    stage.slurm(f"scontrol update nodename={VICTIM} state=drain reason={shlex.quote(FOREIGN_REASON)}")


def drain_for_a_while(stage: Stage) -> None:
    drain(stage)
    stage.cure.callback(resume, stage)


def resume(stage: Stage) -> None:
    with stage.acting("resume", VICTIM):
        stage.slurm(f"scontrol update nodename={VICTIM} state=resume", check=False)  # it may not be drained just now


def unreserve(stage: Stage) -> None:
    with stage.acting("unreserve", VICTIM):
        stage.slurm(f"scontrol delete reservationname=gpufleet_{VICTIM}", check=False)  # the probe's job may use it


def put_in_service(stage: Stage) -> None:
    """The job that gets in outlasts the steps up to a reboot."""
    stage.keep_busy(VICTIM)
    both = f"scontrol delete reservationname=gpufleet_{VICTIM}; scontrol update nodename={VICTIM} state=resume"
    with stage.acting("unreserve", VICTIM), stage.acting("resume", VICTIM):
        stage.slurm(both, check=False)  # in one call, or the run mends one lock before the other is gone
    time.sleep(25)


def suspend_job(stage: Stage) -> None:
    job = stage.slurm(f"squeue -h -t running -w {VICTIM} -o %A")
    stage.slurm(f"scontrol suspend {job}")
    stage.keep_busy(VICTIM, False)
    time.sleep(25)
    stage.slurm(f"scontrol resume {job}")


def outlive_limit(stage: Stage) -> None:
    """Its limit is a minute, and so our reservation starts on top of it."""
    time.sleep(100)


def stick_in_epilog(stage: Stage) -> None:
    (stage.shared / "stuck").touch()
    stage.keep_busy(VICTIM, False)
    time.sleep(25)
    (stage.shared / "stuck").unlink()


def fail_epilog_for_a_while(stage: Stage) -> None:
    stage.set_fault(VICTIM, "epilog_fails")
    stage.cure.callback(resume, stage)
    stage.cure.callback(stage.set_fault, VICTIM, "epilog_fails", None)


def fill_disk(stage: Stage) -> None:
    stage.cure.enter_context(stage.acting("outage", VICTIM))
    stage.once_up("lab-disk full")
    stage.cure.callback(stage.once_up, "lab-disk free")


def fill_state_disk(stage: Stage) -> None:
    stage.slurm("until lab-disk full; do :; done")
    stage.cure.callback(stage.slurm, "lab-disk free")


def hold_package_lock(seconds: int) -> Strike:
    def strike(stage: Stage) -> None:
        stage.once_up(f"systemd-run --unit=other-apt python3 -c {shlex.quote(_LOCK_DPKG % seconds)}")
        stage.cure.callback(stage.run, VICTIM, "systemctl stop other-apt", check=False)

    return strike


def truncate_journal(stage: Stage) -> None:
    stage.slurm(f"flock {STATE}/lock truncate --size={stage.chance.choice((0, 1, 300))} {_JOURNAL}")


def write_newer_journal(stage: Stage) -> None:
    edit = f"""flock {STATE}/lock sed -i 's/"format": %s,/"format": %s,/' {_JOURNAL}"""
    stage.slurm(edit % (2, 99))
    stage.cure.callback(stage.slurm, edit % (99, 2))  # stands for upgrading the collection
    stage.cure.callback(_require_refusal, stage)


def _require_refusal(stage: Stage) -> None:
    stored = functools.partial(stage.run, CONTROLLER, f"cat {_JOURNAL}")
    before, run = stored().stdout, stage.start_run()
    stage.finish_runs()
    if not run.returncode or f"{VICTIM}.json has format 99" not in stage.printed[-1] or stored().stdout != before:
        raise LabError("a journal of a newer format was not refused by name, or was changed")
