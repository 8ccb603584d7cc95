"""The contract of the in-process Slurm, on the real one.

Each release is one test, so that it needs one lab however tests are spread over workers. In that lab every contract
has a node of its own, and those with the same slurm.conf run at the same time.
"""

import os
import pwd
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils import process

from lab.inprocess.host import user_named
from tests.lab.slurm.real_site import RealSite, SlurmLab
from tests.unit.slurm import test_contract

RELEASES = {"bookworm": "22.05", "trixie": "24.11", "forky": "26.05"}
CONTRACTS = [test for name, test in vars(test_contract).items() if name.startswith("test_")]


def rounds():
    found = {}
    for test in CONTRACTS:
        key = test if getattr(test, "alone", False) else str(getattr(test, "slurm_conf", {}))
        found.setdefault(key, []).append(test)
    # The usual slurm.conf comes first, since each change takes a restart.
    return sorted(found.values(), key=lambda tests: bool(getattr(tests[0], "slurm_conf", None)))


def failure_of(test, site):
    try:
        test(site)
    except (Exception, pytest.fail.Exception):
        return f"{test.__name__}\n{traceback.format_exc()}\n"
    return ""


@pytest.mark.parametrize("suite", os.environ.get("LAB_SUITE", "bookworm trixie").split())
def test_the_real_slurm_keeps_the_contract(monkeypatch, suite):
    release, failures = RELEASES[suite], []
    with SlurmLab(f"contract-{suite}-{os.getpid()}").running(len(CONTRACTS), suite) as (lab, nodes):
        assert lab.command(["sinfo", "--version"]).stdout.split()[1].startswith(release)
        monkeypatch.setattr(process, "run", lab.run_for_the_client)
        monkeypatch.setattr(pwd, "getpwnam", user_named)
        sites = {test: RealSite(release, node, lab) for test, node in zip(CONTRACTS, nodes)}
        for tests in rounds():
            lab.configure(**getattr(tests[0], "slurm_conf", {}))
            for test in tests:
                sites[test].shows("IDLE")
            with ThreadPoolExecutor(len(tests)) as pool:
                failures += pool.map(failure_of, tests, map(sites.get, tests))
    assert not any(failures), "".join(failures)
