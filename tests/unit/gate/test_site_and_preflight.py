from __future__ import annotations

import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils import process

from tests.unit.gate.node import VERSION, Node, codes, the


def test_nhc_may_not_touch_the_nodes_state_and_a_second_instance_is_waited_for(node: Node) -> None:
    script = 'echo "$MARK_OFFLINE $*" >told; [ -e second ] || { touch second; exit 145; }; echo disk full; exit 1'
    result = node.check(health_check_program=str(node.tool("nhc", script)))
    assert "exited 1: disk full" in the(result, "health_check_failed")["message"]
    assert (node.root / "told").read_text() == "0 MARK_OFFLINE=0 DETACHED_MODE=0\n"


def test_another_health_check_gets_no_arguments(node: Node) -> None:
    assert node.check(health_check_program=str(node.tool("health", '[ $# = 0 ] && [ "$MARK_OFFLINE" = 0 ]')))["passed"]


def test_each_site_command_has_its_own_history(node: Node) -> None:
    commands = ["false", f"test ! -e {node.root}/broken"]
    baseline = node.check(commands=commands)
    node.write("broken", "")
    result = node.check(commands=commands, baseline=baseline)
    assert [(found["code"], found["preexisting"]) for found in result["findings"]] == [
        ("site_command_failed", True),
        ("site_command_failed", False),
    ]


def test_site_commands_give_way_to_a_job_that_starts(node: Node) -> None:
    node.add_process(50, "slurmstepd: [12.batch]")
    (node.root / "proc").rename(node.root / "later")
    result = node.check(commands=[f"cd {node.root}; mv later proc; sleep 600", f"touch {node.root}/ran"])
    assert (codes(result), (node.root / "ran").exists()) == ({"node_busy"}, False)


def test_check_mode_runs_no_site_command(node: Node) -> None:
    result = node.check(commands=["false"], check_mode=True)
    assert (result["passed"], codes(result, "info")) == (True, {"not_measured"})


def test_preflight_passes_a_sick_and_busy_node_without_starting_a_rank(node: Node) -> None:
    node.tool("nvidia-smi", "touch asked; exit 9")
    node.add_process(50, "slurmstepd: [12.batch]")
    result = node.check(scope="preflight", expected_version="590", commands=["cd / && touch never", "X=1 true"])
    assert (result["passed"], result["probe_ran"], result["driver_version"]) == (True, False, VERSION)
    assert ([start["plan"]["ranks"] for start in node.starts], (node.root / "asked").exists()) == ([0], False)


@pytest.mark.parametrize(
    ("facts", "loaded", "target", "failures"),
    [
        ({"cuda": "13.0"}, VERSION, "580", set()),
        ({"cuda": "13.0"}, VERSION, "570.124.04", {"torch_too_new"}),
        ({"cuda": "13.0"}, "570.124.04", "580", {"torch_too_new"}),
        ({"cuda": "13.0"}, None, "580", set()),
        ({"cuda": "13.0", "libcuda": "/usr/local/cuda/compat/libcuda.so.580.95.05"}, VERSION, "535", set()),
        ({"cuda": "12.8"}, VERSION, "535", set()),
        ({"cuda": "99.0"}, VERSION, "535", set()),
        ({"libcuda": None}, VERSION, "580", {"wrong_libcuda"}),
        ({"libcuda": "/usr/local/cuda/lib64/stubs/libcuda.so"}, VERSION, "580", {"wrong_libcuda"}),
    ],
)
def test_preflight_knows_whether_torch_can_run_on_both_drivers(
    node: Node, facts: dict[str, str], loaded: str | None, target: str, failures: set[str]
) -> None:
    node.install(loaded, VERSION, VERSION)
    assert codes(node.check({"launcher": facts}, scope="preflight", expected_version=target)) == failures


@pytest.mark.parametrize(
    "params",
    [
        {"health_check_program": "/no/nhc"},
        {"commands": ["no-such-tool --all"]},
        {"commands": ['["/bin/true"]']},
        {"commands": ["true && bash /no/check.sh"]},
        {"commands": ["/etc/passwd"]},
        {"commands": ["echo 'unclosed"]},
    ],
)
def test_preflight_finds_a_missing_site_check(node: Node, params: dict[str, object]) -> None:
    assert codes(node.check(scope="preflight", **params)) == {"site_check_missing"}


def test_simulation_is_refused_on_a_node_with_an_nvidia_device(node: Node) -> None:
    assert node.check(scope="preflight", simulate=True)["passed"]
    node.add_pci(0, None)
    assert codes(node.check(scope="preflight", simulate=True)) == {"simulation_on_real_gpu"}


def test_an_old_torch_is_refused_and_its_bytecode_goes_to_the_private_cache(node: Node) -> None:
    package = node.write("site/torch/__init__.py", "__version__ = '1.11.0+cu113'\nfloat16 = float32 = 0").parent
    node.write("site/torch/distributed.py", "")
    node.write("site/torch/nn/parallel.py", "DistributedDataParallel = None")
    python = f"PYTHONPATH={package.parent} {sys.executable} -S"
    for check_mode in (True, False):
        result = node.check(scope="preflight", python=python, check_mode=check_mode)
        assert "older than 1.12" in the(result, "torch_unusable")["message"]
        assert any(node.root.parent.glob("**/bytecode/**/torch/__init__.*.pyc")) != check_mode
    assert list(package.glob("**/*.pyc")) == []


def test_a_command_that_closes_its_output_is_still_interrupted_and_may_clean_up(tmp_path: Path) -> None:
    script = "exec >/dev/null 2>&1; trap 'touch stopped; exit' TERM; touch started; sleep 60 & wait"
    result = process.run(
        ["sh", "-c", script], 120, cwd=str(tmp_path), interrupt=(tmp_path / "started").exists, grace=30
    )
    assert (result.rc, (tmp_path / "stopped").exists()) == (None, True)
