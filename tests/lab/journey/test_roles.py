"""The roles in a site's own plays: installed, with no ansible.cfg, logging in as a sudoer."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.host import CHECKOUT, SOURCE

A, B = "somagpu095", "somagpu096"
NEWEST, OLDEST = Path(sys.executable).parent, CHECKOUT / ".venv/oldest/bin"
DOCS = CHECKOUT / "docs/roles.md"
STATE = "modinfo -F version nvidia; apt-mark showhold; cat /etc/slurm/slurm.conf; ls /etc/slurm"

CHANGE = """
    roles:
      - gpufleet.driver.slurm_eager
      - {role: gpufleet.driver.nvidia_driver, nvidia_driver_version: 580, nvidia_driver_timeout: 10m}
    post_tasks:
      - assert: {that: [gpufleet_eager is changed, gpufleet_driver is changed, gpufleet_driver.reboot_needed]}
"""
UNDO = """
    tasks:
      - import_role: {name: gpufleet.driver.nvidia_driver}
        vars: {nvidia_driver_state: rolled_back}
      - assert: {that: [gpufleet_driver is changed, "gpufleet_driver.version == '570.124.04'"]}
      - include_role: {name: gpufleet.driver.nvidia_driver}
        vars: {nvidia_driver_state: rolled_back}
      - assert: {that: [gpufleet_driver is not changed, not gpufleet_driver.reboot_needed]}
      - include_role: {name: gpufleet.driver.slurm_eager}
        vars: {slurm_eager_state: absent}
"""
CHECK_TWICE = """
    tasks:
      - include_role: {name: gpufleet.driver.gpu_check}
        vars: {gpu_check_commands: 'test 0,1 = 0,1 -a $UID = 0', gpu_check_devices: '0000:1b:00.0,0000:43:00.0'}
      - assert: {that: [gpufleet_check.probe_ran]}
      - block:
          - import_role: {name: gpufleet.driver.gpu_check}
            vars: {gpu_check_baseline: "{{ gpufleet_check }}", gpu_check_scope: read, gpu_check_expected_version: 580}
        rescue:
          - debug: {msg: "regressed: {{ gpufleet_check.regressed }}"}
"""


class Site:
    def __init__(self, folder, ansible):
        self.folder = folder
        self.env = {"HOME": str(folder), "PATH": f"{ansible}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
        self.env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = os.path.expanduser("~/.ansible/cp")  # a socket's path must be short
        self.env |= {"ANSIBLE_CALLBACK_PLUGINS": str(SOURCE / "callback_plugins"), "LAB_CHECKOUT": str(CHECKOUT)}
        self.run("ansible-galaxy", "collection", "build", CHECKOUT)
        self.run("ansible-galaxy", "collection", "install", *folder.glob("*.tar.gz"))

    def run(self, *argv, rc=0):
        done = subprocess.run(
            argv, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == rc, done.stdout + done.stderr
        return done.stdout + done.stderr

    def play(self, lab, body, *options, rc=0):
        text = "- hosts: gpu_nodes\n  gather_facts: false" + textwrap.indent(textwrap.dedent(body), "  ")
        (self.folder / "site.yml").write_text(text)
        output = self.run("ansible-playbook", "-i", lab.inventory, "-u", "admin", "site.yml", *options, rc=rc)
        assert "[WARNING]" not in output  # 2.16.20 calls its own validation of a role's arguments deprecated
        return output


def test_check_change_and_undo(cluster, tmp_path):
    site, lab = Site(tmp_path, NEWEST), cluster()
    output = site.play(lab, CHECK_TWICE)
    assert f"fail version_wrong: Driver {OLD_DRIVER} is loaded, not 580. -> " in output
    assert "regressed: True" in output

    before = lab.run(A, STATE).stdout
    foreseen = site.play(lab, CHANGE, "--check", "--diff")
    assert lab.run(A, f"test ! -e /var/lib/gpufleet && {{ {STATE}; }}").stdout == before
    done = site.play(lab, CHANGE, "--diff")
    assert done == foreseen
    assert "+TaskProlog=" in done
    assert re.search(rf"^\+nvidia-dkms\S* {NEW_DRIVER}", done, re.M)
    assert lab.run(A, STATE).stdout.startswith(NEW_DRIVER)

    assert "-TaskProlog=" in site.play(lab, UNDO, "--diff")
    assert lab.run(A, STATE).stdout.replace("gpufleet-task-prolog\n", "") == before


def test_what_cannot_be_done_fails_the_host_with_advice(cluster, tmp_path):
    site, lab = Site(tmp_path, OLDEST), cluster()
    lab.run(A, "mv /etc/slurm/slurm.conf /srv/lab/; ln -s /srv/lab/slurm.conf /etc/slurm/")
    job = lab.occupy(A)
    assert "TaskProlog=<its path>" in site.play(lab, CHANGE, "--tags", "slurm_eager", rc=2)
    assert "-> Drain the node" in site.play(lab, CHANGE, "--tags", "nvidia_driver", rc=2)
    assert lab.run(A, STATE).stdout.startswith(OLD_DRIVER)

    only_told = """
        roles:
          - {role: gpufleet.driver.gpu_check, gpu_check_must_pass: false, gpu_check_user: ""}
    """
    assert "fail node_busy" in site.play(lab, only_told)
    lab.release(job)


def test_the_docs_example_goes_back_on_a_node_that_gets_worse(cluster, tmp_path):
    site, lab = Site(tmp_path, OLDEST), cluster()
    example = re.search(r"- hosts: drained_nodes\n  gather_facts: false(.*?)```", DOCS.read_text(), re.S)[1]
    lab.set_fault(A, "ecc", driver="580")
    lab.slurm(f"scontrol update nodename={A} state=drain reason=update")
    output = site.play(lab, example, rc=2)
    assert ("fail ecc_uncorrected" in output, "The update was undone" in output) == (True, True)
    assert [version for _node, _moment, version in lab.observe().reboots] == [NEW_DRIVER, OLD_DRIVER]


UPDATE = """
    roles:
      - {role: gpufleet.driver.driver_update, driver_update_version: "580", driver_update_max_unavailable: 2}
    post_tasks:
      - debug: {msg: "{{ inventory_hostname }} is {{ gpufleet_node.outcome }} on {{ gpufleet_node.version }}"}
"""


def test_the_update_in_a_play_of_the_sites_own(cluster, tmp_path):
    """The Molecule scenario `default` runs this role on the newest ansible-core."""
    site, lab = Site(tmp_path, OLDEST), cluster(2)
    lab.set_fault(A, "ddp_lazy", driver="570")
    lab.set_fault(B, "ddp_broken")
    report = f"-e driver_update_report_dir={tmp_path}/report"
    assert f"{A} is waiting on {NEW_DRIVER}" in site.play(lab, UPDATE, report, "--check", "--diff")
    assert lab.observe().most_out_at_once() == 0

    output = site.play(lab, UPDATE, report, rc=2)
    waiting = lab.submit("true", f"--nodelist={B}", "--gres=gpu:2", "--time=60")
    assert (f"{A} is updated on {NEW_DRIVER}" in output, f"{B} is held" in output) == (True, False)
    assert re.search(rf"{A} +: ok=\d+ +changed=0 ", site.play(lab, UPDATE, report, "-l", A))

    # No driver cures B. It keeps the new one, our drain and the mitigation.
    assert re.match("drained gpufleet: held: as before the update.*inconsistent 0 params", lab.state(B))
    assert (lab.state(A), lab.driver(B), lab.reservations()) == ("idle", NEW_DRIVER, {})
    lab.run(B, "test -e /var/lib/gpufleet/eager")
    assert lab.job_state(waiting) == "PENDING"
    lab.observe()
    logs = tmp_path / "report/evidence" / B / "logs"
    assert "inconsistent 0 params" in (logs / "check_after.log").read_text()
    assert "<driver_version>570" in (logs / "check_before_nvidia_smi.log").read_text()
    assert "<driver_version>580" in (logs / "check_after_nvidia_smi.log").read_text()
