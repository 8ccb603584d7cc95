import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import SettingsError, read_settings

CHECKOUT = Path(__file__).parents[3]


def problems(*extra_vars, **variables):
    try:
        read_settings({"inventory_hostname": "gpu1", **variables}, lambda value: value, extra_vars)
    except SettingsError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("driver_update_nodes=a b", "drops 'b'"),
        ("driver_update_wait=no driver_update_window_start=22:00 Asia/Tokyo", "drops 'Asia/Tokyo'"),
        ("driver_update_job_options=--comment=a --qos=b", "drops '--qos'"),
        ("driver_update_slurm_env=A=1 B=2", "drops 'B'"),
        ('gpu_check_commands=["a", "b"]', "at its spaces"),
        ("driver_update_nodes = a", "sets no variable"),
        ("driver_update_nodes: a", "sets no variable"),
        ("settings.yml", "-e @file.yml"),
        ("gpu_check_commands=", "shell variable"),
        ("driver_update_window_end= driver_update_wait=no", "shell variable"),
        ("driver_update_report_dir=a,driver_update_nodes=b", "a -e of its own"),
        ("slurm_eager_state=absent", "Set driver_update_eager"),
        ('{"nvidia_driver_version": "590"}', "Set driver_update_version"),
    ],
)
def test_what_ansible_would_drop_is_refused(typed, cause):
    assert cause in problems(typed)


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "@settings.yml",
        "driver_update_nodes='a b' driver_update_wait=no",
        "driver_update_nodes={{ mine | join(',') }}",
        "driver_update_adoptable_reasons=",
        'gpu_check_user=""',
        "greeting=hello there",
        "nvidia_driver_version=590 driver_update_version=590",
    ],
)
def test_what_arrives_whole_is_accepted(typed):
    assert problems(typed) == ""


def test_an_empty_limit_is_not_the_whole_fleet(tmp_path):
    (tmp_path / "none").write_text("\n")
    (tmp_path / "one").write_text("gpu1\n")
    for limit in ("", " ", ",", ":", f"@{tmp_path}/none"):
        assert "names no host" in problems(ansible_limit=limit)
    assert "driver_update_nodes=gpu[01-04]" in problems(ansible_limit="gpu[01-04]")
    for limit in ("gpu1", "rack[0:3]", "~gpu0[1-4]", "all:!gpu2", f"@{tmp_path}/one"):
        assert problems(ansible_limit=limit) == ""


@pytest.fixture
def play(tmp_path):
    def run(tasks, *options):
        (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
        argv = [Path(sys.executable).with_name("ansible-playbook"), "-i", "a,b", "-c", "local", "play.yml", *options]
        env = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "collections")}
        return subprocess.run(argv, env=env, cwd=tmp_path, input="", capture_output=True, text=True)

    return run


def test_in_ansible_the_advice_gives_what_was_meant(play):
    tasks = [
        {"gpufleet.driver.rollout": {"step": "settings", "purpose": "check"}},
        {"debug": {"msg": "starts {{ ansible_facts.gpufleet_settings.window_start }}."}},
    ]
    refused = play(tasks, "-l", "", "-e", "driver_update_window_start=22:00 Asia/Tokyo")
    message = json.loads(refused.stdout.split("FAILED! => ")[1].splitlines()[0])["msg"]
    assert (refused.returncode, "names no host" in message) == (2, True)
    advice = shlex.split(message.rpartition("Write ")[2].rstrip("."))
    assert "starts 22:00 Asia/Tokyo." in play(tasks, *advice).stdout


def test_the_role_gpu_check_refuses_before_it_reaches_the_node(play):
    done = play([{"import_role": {"name": "gpufleet.driver.gpu_check"}}], "-e", "gpu_check_commands=check --all")
    assert (done.returncode, "drops '--all'" in done.stdout, "Check the node" in done.stdout) == (2, True, False)
