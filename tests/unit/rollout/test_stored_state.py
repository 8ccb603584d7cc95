"""Every later release must open all that an earlier one has stored.

stored/ holds a lab rollout in each format. under_way/ holds journals of format 1 whose run was killed on the in-process
Slurm, each with the state of its node.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import machine, steps
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import journal_to_record
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.store import Store
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import write_report

from tests.unit.rollout.words import NEW, OLD, A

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
    answered = {"passed": True, "findings": [], "boot_id": "another"}
    assert machine.finish(machine.take(held, 0), answered, steps.Site(), 0).state == "check_after"

    state = {
        "now": rollout.started + 600,
        "rollout": vars(rollout),
        "journals": list(map(journal_to_record, journals.values())),
    }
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
    journal = replace(store.journal("somagpu096"), cause="the latest word")
    store.save(journal)
    file = tmp_path / "state/nodes/somagpu096.json"
    whole = file.read_text()
    file.write_text(whole[:200])

    later = Store(tmp_path / "state", read_only)
    assert later.journals()["somagpu096"] == journal
    assert (file.read_text(), len(later.repairs)) == ((whole[:200], 0) if read_only else (whole, 1))
    file.unlink()
    assert list(Store(tmp_path / "state", read_only).journals()) == ["somagpu095"]


@pytest.mark.parametrize("name", ["somagpu095", "somagpu096"])
def test_nothing_of_format_1_is_lost(name):
    old = json.loads((STORED / f"format-1/nodes/{name}.json").read_text())
    journal = Store(STORED / "format-1", read_only=True).journal(name)
    driver = journal.driver
    moved = {
        "version": driver.after,
        "from_version": driver.before,
        "plan": driver.plan,
        "changes": driver.packages,
        "changes_driver": driver.is_needed,
        "can_roll_back": driver.can_undo,
        "phase": journal.standing,
        "boot_id": journal.old_boot_id,
        "boot_time": journal.old_boot_time,
        "barred": journal.blocked_versions,
        "rolling_back": journal.direction == "back",
    }
    new = {**vars(journal), **moved}
    assert old.keys() - new.keys() == {"format", "step", "step_started", "touched", "first_install"}  # now the state
    assert [key for key in old if key in new and new[key] != old[key]] == []


@pytest.mark.parametrize(
    ("sample", "fault", "outcome", "changes"),
    [
        ("draining", None, "updated", ["install 580", "reboot"]),
        ("installing", None, "updated", ["reboot"]),
        ("incident_checking", ("ddp_lazy", "570"), "updated", ["eager off"]),
        ("rolling_back", ("nvlink_down", "580"), "rolled_back", ["reboot"]),
        ("adopted", ("leftover_step",), "updated", ["reboot", "eager off"]),
    ],
)
def test_a_rollout_of_format_1_that_is_under_way_is_carried_on(fleet, sample, fault, outcome, changes):
    left = json.loads((STORED.with_name("under_way") / f"{sample}.json").read_text())
    fleet.play("status")  # it stands for the dead run
    fleet.clock.advance(left["now"] - fleet.clock.now)
    (fleet.host.folder / "nodes").mkdir()
    (fleet.host.folder / f"nodes/{A}.json").write_text(json.dumps(left["journal"]))
    vars(fleet[A]).update(left["machine"])
    fleet.slurm.nodes[A].boot_time = fleet[A].booted_at
    fleet.slurm.drain("product", fleet.slurm.nodes[A], left["reason"])
    if left["reserved"]:
        what = f"reservationname=gpufleet_{A} nodes={A} users=root,probeuser flags=maint,ignore_jobs"
        fleet.command(f"scontrol create reservation {what} starttime=now duration=infinite", "product")
    if fault:
        fleet[A].set_fault(*fault)

    run = fleet.play()
    assert (run.outcomes, fleet.changes(A), fleet.in_service(A)) == ([outcome], changes, True)
    assert (fleet[A].driver, "NVLink" in run.told[A].cause) == ((NEW, False) if outcome == "updated" else (OLD, True))
