"""The inventory plugin inside Ansible, on a stand-in for scontrol."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpufleet.driver.plugins.inventory.slurm import EXAMPLES

CHECKOUT = Path(__file__).parents[3]
RECORD = """NodeName={name} Arch=x86_64 CoresPerSocket=32
   AvailableFeatures={features}
   Gres={gres}
   NodeAddr={name}-ib NodeHostName={hostname} Version=24.11.5
   State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1
   Partitions={partitions}
   Reason={reason} [root@1798877914]

"""
TEMPLATE_IN_REASON = "fan {{ 6 * 7 }} State=IDLE"


def record(name, gres, partitions, features="(null)", hostname=None, state="IDLE", reason="none"):
    return RECORD.format(**{**locals(), "hostname": hostname or name})


FLEET = (
    record("gpu01", "gpu:h100:8(S:0-1)", "train,debug", "ib,rack-1")
    + record("gpu02", "gpu:h100:8(S:0-1)", "train", "ib", state="IDLE+DRAIN", reason=TEMPLATE_IN_REASON)
    + record("gpu03", "gpu:a100_1g.5gb:7,gpu:v100:1", "old-gpus", hostname="r3n1.example.org")
    + record("gpu04", "gpu:2", "debug", state="IDLE+CLOUD+POWERED_DOWN")
    + record("cpu01", "(null)", "cpu", "ib")
)


@pytest.fixture
def ansible(tmp_path):
    """Runs an Ansible command on an inventory that has these options."""

    def run(program, *arguments, fleet=FLEET, must_parse=True, **options):
        (tmp_path / "ssh").write_text('#!/bin/sh\nshift\nexec "$@"\n')  # the examples' head node is this machine
        (tmp_path / "ssh").chmod(0o755)
        (tmp_path / "nodes").write_text(fleet)
        (tmp_path / "scontrol").write_text(f"#!/bin/sh\ncat {tmp_path}/nodes\n")
        (tmp_path / "scontrol").chmod(0o755)
        source = tmp_path / "slurm.yml"
        source.write_text(json.dumps({"plugin": "gpufleet.driver.slurm", "bin_folder": str(tmp_path), **options}))
        env = {
            **os.environ,
            "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "collections"),
            "ANSIBLE_INVENTORY_ENABLED": "auto" if must_parse else "auto,yaml",
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": str(must_parse),
            "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        }
        argv = [Path(sys.executable).with_name(program), "-i", source, *arguments]
        return subprocess.run(argv, env=env, cwd=tmp_path, input="", capture_output=True, text=True)

    return run


@pytest.fixture
def listing(ansible):
    def run(**options):
        done = ansible("ansible-inventory", "--list", **options)
        assert done.returncode == 0 and "WARNING]" not in done.stderr, done.stderr
        found = json.loads(done.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value))
        groups = {name: group["hosts"] for name, group in found.items() if "hosts" in group}
        return groups, found["_meta"]["hostvars"]

    return run


def test_gpu_nodes_are_grouped_by_partition_model_and_feature(listing):
    groups, hosts = listing(controller="head1")
    assert groups == {
        "slurm_controller": ["head1"],
        "gpu_nodes": ["gpu01", "gpu02", "gpu03", "gpu04"],
        "partition_train": ["gpu01", "gpu02"],
        "partition_debug": ["gpu01", "gpu04"],
        "partition_old_gpus": ["gpu03"],
        "gpu_model_h100": ["gpu01", "gpu02"],
        "gpu_model_a100_1g_5gb": ["gpu03"],
        "gpu_model_v100": ["gpu03"],
        "feature_ib": ["gpu01", "gpu02"],
        "feature_rack_1": ["gpu01"],
    }
    assert hosts["gpu02"] == {
        "driver_update_slurm_name": "gpu02",
        "slurm_node_hostname": "gpu02",
        "slurm_node_address": "gpu02-ib",
        "slurm_node_gpus": 8,
        "slurm_node_gpu_types": ["h100"],
        "slurm_node_partitions": ["train"],
        "slurm_node_features": ["ib"],
        "slurm_node_states": ["DRAIN", "IDLE"],
        "slurm_node_reason": TEMPLATE_IN_REASON,
    }
    assert hosts["gpu03"]["ansible_host"] == "r3n1.example.org"


def test_composed_variables_feed_groups(listing):
    groups, hosts = listing(
        strict=True,
        compose={"driver_update_version": "'535' if 'v100' in slurm_node_gpu_types else '580'"},
        groups={"drained": "'DRAIN' in slurm_node_states"},
        keyed_groups=[{"key": "driver_update_version", "prefix": "branch"}],
    )
    assert hosts["gpu03"]["driver_update_version"] == "535"
    assert (groups["branch_580"], groups["drained"]) == (["gpu01", "gpu02", "gpu04"], ["gpu02"])


def test_filters_take_host_ranges_and_addresses_can_be_used(listing):
    groups, hosts = listing(partitions="train,debug", exclude="gpu[01,04]", connect_to="address")
    assert groups["gpu_nodes"] == ["gpu02"]
    assert hosts["gpu02"]["ansible_host"] == "gpu02-ib"


def test_a_reason_is_never_run_as_a_template(ansible):
    message = json.dumps({"msg": "{{ slurm_node_reason }} and {{ copy }}"})
    done = ansible("ansible", "gpu02", "-m", "debug", "-a", message, compose={"copy": "slurm_node_reason"})
    assert f"{TEMPLATE_IN_REASON} and {TEMPLATE_IN_REASON}" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "debug"}, "has no option partition. There are: bin_folder,"),
        ({"partitions": ["cpu"]}, "no GPU node is in cpu. There are: debug, old-gpus, train"),
        ({"partitions": []}, "partitions is empty"),
        ({"partitions": ""}, "partitions is empty"),
        ({"exclude": "gpu[01-04]"}, "exclude leaves no GPU node"),
        ({"exclude": "gpu[1-2]"}, "Slurm has no node gpu1, gpu2."),
        ({"exclude": "gpu[01"}, "exclude: the brackets in 'gpu[01' do not match"),
        ({"command_prefix": "ssh 'head1"}, "command_prefix cannot be split into words"),
        ({"command_prefix": "sh -c 'echo Permission denied >&2; exit 255'"}, "exited 255: Permission denied"),
        ({"fleet": record("cpu01", "(null)", "cpu")}, "None of the 1 nodes that scontrol shows has a gpu GRES"),
    ],
)
def test_bad_input_is_named(ansible, options, message):
    done = ansible("ansible-inventory", "--list", **options)
    assert done.returncode != 0
    assert message in " ".join(done.stderr.split())


def in_the_docs(language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "docs/inventory.md").read_text(), re.S)


@pytest.mark.parametrize(
    ("example", "group", "members"),
    list(
        zip(
            [EXAMPLES, *in_the_docs("yaml")],
            ["gpus_8", "slurm_controller", "branch_535"],
            [["gpu01", "gpu02", "gpu03"], ["head1"], ["gpu03"]],
            strict=True,
        )
    ),
    ids=["plugin", "first", "two branches"],
)
def test_the_examples_work(listing, example, group, members):
    fleet = FLEET + record("gpu07", "gpu:8", "train") + record("gpu08", "gpu:8", "train")
    groups, _hosts = listing(fleet=fleet, **yaml.safe_load(example))
    assert (groups[group], groups["gpu_nodes"][:4]) == (members, ["gpu01", "gpu02", "gpu03", "gpu04"])


def test_the_commands_in_the_docs_find_their_nodes(ansible):
    graph, check = (shlex.split(line) for line in in_the_docs("sh")[0].splitlines())
    assert "@gpu_model_h100" in ansible(graph[0], *graph[3:]).stdout
    listed = ansible(check[0], *check[3:], "--list-hosts").stdout
    assert set(re.findall(r"^ +(gpu0\d)$", listed, re.M)) == {"gpu01", "gpu02"}


@pytest.mark.parametrize(
    "options", [{"partitions": "trian"}, {"compose": {"driver_update_version": "{'gpu01': '580'}[inventory_hostname]"}}]
)
def test_after_an_error_the_playbooks_take_no_host_at_all(ansible, tmp_path, options):
    (tmp_path / "others.yml").write_text("all: {hosts: {login1: {ansible_connection: local}}}")
    done = ansible("ansible-playbook", "-i", "others.yml", "gpufleet.driver.check", must_parse=False, **options)
    assert (done.returncode, "The inventory lists no GPU node" in done.stdout) == (2, True)
