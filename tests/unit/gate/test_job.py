from __future__ import annotations

import os
import subprocess
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import job

from tests.unit.gate.node import Node, codes, mig, request


def stage(node: Node, script: dict[str, Any] | None = None, **params: Any) -> dict[str, Any]:
    return job.stage(request(python=node.scripted_python(script or {}), **params))


def run(staged: dict[str, Any]) -> None:
    environment = {"CUDA_MODULE_LOADING": "EAGER"}
    subprocess.run(["/bin/sh", "-c", staged["script"]], env=environment, cwd="/", start_new_session=True, check=False)


def test_a_good_job_passes_once_and_leaves_nothing(node: Node) -> None:
    staged = stage(node, expected_gpus=2)
    run(staged)
    result = job.collect(staged["token"])
    assert (result["passed"], result["boot_id"]) == (True, job.boot_id())
    assert list(job.FOLDER.iterdir()) == []
    assert codes(job.collect(staged["token"])) == {"job_left_nothing"}


def test_a_node_that_is_to_serve_with_eager_fails_if_its_jobs_lack_it(node: Node) -> None:
    staged = stage(node, eager=True)
    subprocess.run(["/bin/sh", "-c", staged["script"]], env={}, check=False)
    assert codes(job.collect(staged["token"])) == {"eager_not_in_jobs"}


def test_a_job_that_never_ran_fails(node: Node) -> None:
    assert codes(job.collect(stage(node)["token"])) == {"job_left_nothing"}


def test_an_earlier_jobs_output_proves_nothing(node: Node) -> None:
    earlier = stage(node)
    run(earlier)
    output = (job.FOLDER / earlier["token"] / "output").read_bytes()
    token = stage(node)["token"]
    (job.FOLDER / token / "output").write_bytes(output)
    assert not job.collect(token)["passed"]
    assert codes(job.collect(earlier["token"])) == {"job_left_nothing"}


def test_output_from_another_boot_fails(node: Node, monkeypatch: pytest.MonkeyPatch) -> None:
    staged = stage(node)
    run(staged)
    monkeypatch.setattr(job, "boot_id", lambda: "the next boot")
    assert codes(job.collect(staged["token"])) == {"job_left_nothing"}


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"exit": 3}, "probe_incomplete"),
        ({"exit": 137}, "probe_killed"),
        ({"run": "kill -KILL $PPID"}, "probe_killed"),
        ({"run": "kill -TERM 0"}, "probe_killed"),
        ({"ranks": {"all": {"facts": {"uuid": "GPU-the-same"}}}}, "gpus_hidden"),
        ({"run": "echo 'NVRM: Xid (PCI:0000:1a:00): 13, Graphics Exception' >>log"}, "xid_from_probe"),
        ({"run": "head -c 40000000 /dev/zero"}, "probe_incomplete"),
    ],
)
def test_a_bad_job_fails(node: Node, script: dict[str, Any], code: str) -> None:
    staged = stage(node, script)
    run(staged)
    assert codes(job.collect(staged["token"])) == {code}


def test_slices_run_alone_in_the_job(node: Node) -> None:
    node.set_gpus(mig(3))
    staged = stage(node, expected_gpus=3)
    run(staged)
    assert (job.collect(staged["token"])["passed"], node.starts[0]["plan"]["alone"]) == (True, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_never_runs_the_users_python_and_the_user_owns_only_the_output(node: Node) -> None:
    staged = job.stage(request(python="id -un #", user="nobody"))
    assert [path.name for path in job.FOLDER.rglob("*") if path.owner() != "root"] == ["output"]
    run(staged)
    assert job.collect(staged["token"])["log"] == "nobody"


def test_a_token_cannot_name_another_folder(node: Node) -> None:
    with pytest.raises(job.JobError, match="token"):
        job.collect("../node")
