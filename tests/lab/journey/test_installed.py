"""The collection as a site gets it: installed, run from an empty folder with no ansible.cfg, logging in as a sudoer."""

import os
import subprocess
import sys
from pathlib import Path

from lab.cluster import NEW_DRIVER
from lab.host import CHECKOUT

A = "somagpu095"
NEWEST = Path(sys.executable).parent  # test_roles.py installs the tarball, also with the oldest


def test_the_main_job(cluster, tmp_path):
    (tmp_path / "empty").mkdir()
    env = {"HOME": str(tmp_path), "PATH": f"{NEWEST}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
    env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = os.path.expanduser("~/.ansible/cp")  # a socket's path must be short

    def run(*argv):
        done = subprocess.run(
            argv, cwd=tmp_path / "empty", env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    run("ansible-galaxy", "collection", "install", f"git+file://{CHECKOUT}")
    lab = cluster()
    lab.set_fault(A, "ddp_lazy", driver="570")
    site = ["-i", lab.inventory, "-u", "admin", "-e", "ansible_pipelining=false driver_update_report_dir=report"]

    output = run("ansible-playbook", "gpufleet.driver.validate_driver_update", *site)

    assert f"{A}  updated  570.124.04 -> {NEW_DRIVER}" in output
    assert "WARNING" not in output
    assert (lab.state(A), lab.driver(A)) == ("idle", NEW_DRIVER)
    assert (tmp_path / "empty/report/report.html").exists()
    assert "passed (simulated)" in run("ansible-playbook", "gpufleet.driver.check", *site)
