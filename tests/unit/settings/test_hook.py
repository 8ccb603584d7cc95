"""The site's notify tasks, in the real ansible-playbook."""

import json
import os
import time
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import notices
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.hook import run_hook
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.task import Task

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
FROM_A_NODE = "{{ 6 * 7 }} $HOME `id`"
EVENT = {"kind": "node_decided", "needs_attention": True, "subject": FROM_A_NODE, "message": f"held: {FROM_A_NODE}"}


def run(file, **variables):
    facts = {"gpufleet_settings": {"notify_tasks": str(file)}}
    return run_hook(Task({}, {"ansible_facts": facts, **variables}, lambda value: value, None, False, True, ""), EVENT)


def test_the_mail_example_gets_the_runs_variable_and_text_stays_text(tmp_path, monkeypatch):
    mail = tmp_path / "mail"
    mail.write_text(f'#!/bin/sh\n(printf "%s\\n" "$@"; cat) >{tmp_path}/sent\n')
    mail.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("ANSIBLE_BECOME", "true")
    monkeypatch.setenv("ANSIBLE_BECOME_EXE", "/bin/false")
    assert run(EXAMPLES / "notify-mail.yml", mail_to="ops") is None
    assert (tmp_path / "sent").read_text().splitlines() == ["-s", FROM_A_NODE, "ops", EVENT["message"]]


@pytest.mark.parametrize(
    ("text", "why"),
    [("- fail: {msg: no route}", "failed: no route"), ("- debug: [", "YAML"), ("- no_such: {}", "no_such")],
)
def test_a_failure_has_its_cause(tmp_path, text, why):
    (tmp_path / "hook.yml").write_text(text)
    assert why in run(tmp_path / "hook.yml")


def test_a_hook_that_hangs_is_ended_with_what_it_started(tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "HOOK_SECONDS", 6)
    (tmp_path / "hook.yml").write_text(json.dumps([{"raw": f"while sleep 0.1; do touch {tmp_path}/alive; done"}]))
    assert run(tmp_path / "hook.yml") == "did not finish in 6 s"
    (tmp_path / "alive").unlink(missing_ok=True)
    time.sleep(0.4)
    assert not (tmp_path / "alive").exists()
