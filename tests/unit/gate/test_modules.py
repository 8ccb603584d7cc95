"""The modules as Ansible runs them, their arguments, and their documentation."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.catalog.gate import finding
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import FINDINGS_LIMIT, tidy
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.arguments import ArgumentError

from tests.unit.gate.node import LOADED, REPOSITORY, VERSION, Node, bus, codes, request


def test_the_modules_run_under_ansible(node: Node, tmp_path: Path) -> None:
    log = node.write("saved.log", f"{LOADED}NVRM: Xid (PCI:0000:1a:00): 79, {{{{ 6 * 7 }}}}")
    calls = {
        "gpu_info": {"nvidia_smi": str(node.bin / "nvidia-smi"), "kernel_log": str(log)},
        "ddp_probe": {"python": sys.executable, "simulate_bug": True},
        "gpu_check": {"scope": "read", "expected_version": 580, "baseline": node.read()},
        "ddp_probe_job": {"state": "collected", "token": "nonsense"},
    }
    tasks = [
        {f"gpufleet.driver.{name}": params, "register": name, "ignore_errors": True} for name, params in calls.items()
    ]
    results = tmp_path / "results.json"
    tasks.append({"copy": {"dest": str(results), "content": f"{{{{ [{', '.join(calls)}] | to_json }}}}"}})
    playbook = node.write("playbook.yml", json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(REPOSITORY / "collections")}
    argv = [sys.executable, "-m", "ansible", "playbook", str(playbook)]
    done = subprocess.run(argv, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

    info, probe, gate, job = json.loads(results.read_text())
    assert (info["driver_version"], [gpu["bus_id"] for gpu in info["gpus"]]) == (VERSION, [bus(0), bus(1)])
    assert (info["failed"], codes(info)) == (False, {"gpu_lost"})
    assert set(info["findings"][0]) == {"code", "severity", "gpu", "message", "action"}
    assert info["findings"][0]["message"].endswith("{{ 6 * 7 }}")
    assert (probe["failed"], probe["passed"], len(probe["ranks"])) == (False, False, 2)
    assert "Rank 0 has 34 params, while rank 1 has inconsistent 0 params" in probe["log"]
    assert (gate["failed"], gate["probe_ran"], gate["changed"]) == (False, False, False)
    assert (job["failed"], job["msg"]) == (True, "token is not one that state=staged returned.")


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"timeout": 0}, "timeout must be from 1"),
        ({"ranks": 0}, "ranks must be from 1"),
        ({"ranks": 1, "simulate_bug": True}, "ranks must be from 2"),
        ({"python": " "}, "one is empty"),
        ({"commands": [""]}, "one is empty"),
        ({"health_check_program": "'nhc"}, "cannot be split"),
        ({"expected_version": 570.10}, "Put it in quotes"),
        ({"baseline": {"passed": True}}, "not a result of gpu_check"),
        ({"baseline": {"evidence": {"format": 2}}}, "format 2"),
        ({"baseline": {"evidence": {"gpus": [{}]}}}, "damaged"),
    ],
)
def test_a_wrong_call_is_refused(params: dict[str, Any], words: str) -> None:
    with pytest.raises(ArgumentError, match=words):
        request(**params)


def test_a_flood_of_notes_cannot_push_a_failure_out() -> None:
    flood = [finding("xid_harmless", str(number)) for number in range(2 * FINDINGS_LIMIT)]
    kept = tidy([*flood, finding("gpu_lost", "")])
    assert (len(kept), kept[0].code) == (FINDINGS_LIMIT, "gpu_lost")
