"""stored/ holds what a lab rollout left in each format. Every later release must open all of it."""

import json
import shutil
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import steps
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.store import Store
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import write_report

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_it_opens_whole_and_carries_on(folder, tmp_path):
    store = Store(folder, read_only=True)
    journals, rollout = store.journals(), store.rollout()
    assert [journal.outcome for journal in journals.values()] == ["updated", "held"]
    assert list(rollout.resolved.values()) == ["580.105.08"]
    assert "34 params" in store.logs("somagpu096")["check_after"]

    held = journals["somagpu096"]
    assert len(load_baseline(held.results["check_before"]).gpus) == 2
    steps.forget_evidence(held)
    assert steps.next_step(held, site_install=False, job_gate=True) == "check_after"

    state = {"now": rollout.started + 600, "rollout": vars(rollout), "journals": list(map(vars, journals.values()))}
    assert "somagpu096" in write_report(tmp_path, state, finished=True).read_text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: json.dumps({**json.loads(text), "format": 99}), "Upgrade the collection"),
        (lambda text: '{"format": 1}', "not a journal"),
    ],
)
def test_a_damaged_or_newer_journal_is_named(tmp_path, spoil, cause):
    file = shutil.copytree(STORED / "format-1", tmp_path / "state") / "nodes/somagpu096.json"
    file.write_text(spoil(file.read_text()))
    with pytest.raises(StorageError, match=f"somagpu096.json.*{cause}"):
        Store(tmp_path / "state", read_only=False).journals()


@pytest.mark.parametrize("read_only", [False, True])
def test_a_damaged_journal_comes_back_from_its_spare_and_a_removed_one_does_not(tmp_path, read_only):
    store = Store(shutil.copytree(STORED / "format-1", tmp_path / "state"), read_only=False)
    journal = store.journal("somagpu096")
    journal.cause = "the latest word"
    store.save(journal)
    file = tmp_path / "state/nodes/somagpu096.json"
    whole = file.read_text()
    file.write_text(whole[:200])

    later = Store(tmp_path / "state", read_only)
    assert later.journals()["somagpu096"] == journal
    assert (file.read_text(), len(later.repairs)) == ((whole[:200], 0) if read_only else (whole, 1))
    file.unlink()
    assert list(later.journals()) == ["somagpu095"]
