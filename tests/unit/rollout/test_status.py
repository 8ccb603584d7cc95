"""status.yml's own steps, against the in-process Slurm: what was last seen, who was left out, and the evidence."""

import base64
import csv
import io
import json
import random
import re
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import calls, kept_evidence
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.store import Store
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import SlurmError
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError
from ansible_collections.gpufleet.driver.plugins.module_utils.times import utc
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report import audit
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import closing, notes, readings, reporting
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.task import Task
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import read_settings

from lab.inprocess.clock import DAY
from tests.unit.report.test_report_json import validate
from tests.unit.rollout.words import HOUR, NEW, OLD, A, B, C

STORED = Path(__file__).parent / "stored"


class Controller:
    def __init__(self, fleet, folder):
        self.fleet, self.folder = fleet, folder

    def facts(self, host, **more):
        variables = {
            "inventory_hostname": host,
            "driver_update_slurm_host": "ctl",
            "driver_update_state_dir": str(self.fleet.host.folder),
            "driver_update_report_dir": str(self.folder),
        }
        found = {"settings": read_settings(variables, lambda value: value), **more}
        return {"inventory_hostname": host, "ansible_facts": {f"gpufleet_{key}": found[key] for key in found}}

    def step(self, function, variables, check_mode=False, **arguments):
        def execute(_module, given, _logged):
            body = json.loads(given["body"])
            try:
                answer = calls.call(given["call"], body["settings"], body["run"], body["request"], check_mode)
            except (SlurmError, StorageError) as error:
                return {"failed": True, "msg": str(error)}
            return {"answer": json.dumps(answer)}

        return function(Task(arguments, variables, None, execute, check_mode, False, "linear"))

    def status(self):
        self.result = self.step(closing.status, self.facts(A))
        self.report = json.loads((self.folder / "report.json").read_text())
        validate(self.report)
        return "\n".join(self.result["summary"])

    def metric(self, name):
        return int(
            re.search(rf"^gpufleet_{name}.* (\d+)$", (self.folder / "gpufleet_driver.prom").read_text(), re.M)[1]
        )

    def note_run(self, run, ended, **settings):
        """As a run does when it writes a report, and at its end. Runs are numbered from 0."""
        given = {**self.facts(A)["ansible_facts"]["gpufleet_settings"], **settings}
        calls.call("note_run", given, {"id": str(run), "process": "elsewhere 1"}, {"ended": ended}, False)

    def audit(self, reads, inventory=None):
        hostvars = {host: {**self.facts(host), "_gpufleet_audit": read} for host, read in reads.items()}
        for each in hostvars.values():
            each["ansible_facts"]["gpufleet_settings"]["selected"] = True
        groups = {"all": [], "gpu_nodes": inventory or list(reads)}
        play = {"hostvars": hostvars, "ansible_play_hosts_all": list(reads), "groups": groups}
        self.result = self.step(readings.audit, {**self.facts(A), **play})
        self.report = json.loads((self.folder / "report.json").read_text())
        validate(self.report)
        return {node["name"]: node for node in self.report["audit"]["nodes"]}

    def eager(self, host, result, check_mode=False):
        told = self.step(notes.tell_of_eager, self.facts(host), check_mode, result=result)
        step = told["ansible_facts"]["gpufleet_step"]
        variables = {**self.facts(host, run={"selected": [host]}), "hostvars": {host: self.facts(host, step=step)}}
        return self.step(notes.sum_up_eager, variables, check_mode)

    def keep(self, node, collected):
        self.step(notes.keep_evidence, self.facts(node, step={"node": node}), result=collected)


@pytest.fixture
def site(new_fleet, tmp_path):
    fleet = new_fleet(4)
    return fleet, Controller(fleet, tmp_path / "report")


def test_a_stored_version_has_its_age_and_a_later_run_renews_it(site):
    fleet, controller = site
    fleet.play(limit=[A])
    checked = fleet.times("check")[0]
    fleet.clock.advance(3 * DAY)
    assert "3 days ago" in controller.status().partition(f"Driver {NEW}: {A}. Last seen ")[2].splitlines()[0]
    assert checked <= controller.report["nodes"][0]["last_seen_at"] < checked + 60
    assert fleet.play(limit=[A]).outcomes == ["current"]
    assert f"Driver {NEW}: {A}. Last seen {utc(fleet.clock.now - 1)}, 0 min ago." in controller.status()


def test_what_was_seen_outlasts_a_journal_that_begins_anew(site):
    fleet, controller = site
    fleet.play(limit=[A])
    fleet.drain(A, "fan swap")
    assert fleet.play(limit=[A], version="590").outcomes == ["skipped"]
    assert f"Driver {NEW}: {A}." in controller.status()


def test_nodes_that_no_run_has_selected_are_listed_also_before_the_first_run(site):
    fleet, controller = site
    assert "No update has selected these GPU nodes: gpu[001-004]\n\nNo rollout has begun.\n" in controller.status()
    assert "rollout_start_timestamp_seconds{" not in (controller.folder / "gpufleet_driver.prom").read_text()
    assert "Began" not in (controller.folder / "report.html").read_text()
    fleet.play(limit=[B])
    assert "No update has selected these GPU nodes: gpu[001,003-004]\n" in controller.status()
    assert controller.result["stats"]["unselected"] == 3


def test_status_works_while_slurmctld_is_down_and_says_what_it_cannot_know(site):
    fleet, controller = site
    fleet.play(limit=[A])
    fleet.slurm.stop()
    shown = controller.status()
    assert ("updated" in shown, "Slurm could not list its nodes" in shown) == (True, True)
    assert "Unable to contact" in controller.report["slurm_error"]
    assert controller.result["stats"]["unselected"] is None


def test_eager_shows_from_the_mitigation_until_the_node_is_accepted(site):
    fleet, controller = site
    fleet[A].set_fault("ddp_lazy")
    assert fleet.play(limit=[A]).outcomes == ["held"]
    assert f"EAGER on: {A}. Last seen" in controller.status()
    fleet[A].repair_all()
    assert fleet.play(limit=[A]).outcomes == ["updated"]
    shown = controller.status()
    assert ("EAGER on" in shown, f"EAGER off: {A}." in shown) == (False, True)


DONE = {"passed": True, "findings": [], "changed": True, "eager": "on", "driver_version": OLD}


def test_eager_that_is_set_by_hand_shows_but_not_one_that_was_only_checked(site):
    _fleet, controller = site
    checked = controller.eager(B, {**DONE, "eager": "off"}, check_mode=True)
    assert checked["summary"][1].split() == [B, "would", "turn", "EAGER", "on", OLD]
    assert "EAGER" not in controller.status()
    assert controller.eager(B, DONE)["summary"][1].split() == [B, "EAGER", "on", OLD]
    assert f"EAGER on: {B}." in controller.status()
    assert "would" not in controller.eager(B, {**DONE, "changed": False}, check_mode=True)["summary"][1]


def test_eager_is_set_while_slurmctld_is_down(site, capsys):
    fleet, controller = site
    fleet.slurm.stop()
    assert "failed" not in controller.eager(B, DONE)
    assert "status.yml will not show this" in capsys.readouterr().out


def test_a_flag_that_no_task_prolog_heeds_is_not_shown_as_eager_on(site):
    fleet, controller = site
    fleet[A].eager = True
    fleet[A].set_fault("ddp_lazy")
    run = fleet.start(limit=[A])
    fleet.when("install", A, lambda: controller.eager(A, {**DONE, "eager": "not_hooked"}), delay=10)
    assert fleet.finish(run).outcomes == ["held"]
    assert f"EAGER asked for, but not in the TaskProlog: {A}." in controller.status()


@pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_what_an_earlier_release_stored_has_its_times_too(site, stored):
    fleet, controller = site
    shutil.copytree(stored, fleet.host.folder, dirs_exist_ok=True)
    assert "EAGER on: somagpu096." in controller.status()
    held = controller.report["nodes"][1]
    began = next(event["at"] for event in held["events"] if event["step"] == "check_after")
    assert (held["last_seen_version"], held["last_seen_at"]) == (NEW, began)


def test_a_damaged_record_of_what_was_seen_stops_nothing(site):
    fleet, controller = site
    fleet.play(limit=[A])
    (fleet.host.folder / "seen.json").write_text("{")
    assert f"Driver {NEW}: {A}." in controller.status()
    assert fleet.play(limit=[B]).outcomes == ["updated"]


def gathered(text, report_bytes=10):
    report = base64.b64encode(random.Random(1).randbytes(report_bytes)).decode()
    return {"files": {"kernel.log": text}, "bug_report": report, "problems": []}


def fail(site, node, collected):
    fleet, controller = site
    fleet[node].set_fault("unhealthy")
    assert fleet.play(limit=[node], max_unavailable=4, max_failures=4).outcomes == ["held"]
    controller.keep(node, collected)


def test_another_controller_writes_the_first_and_the_latest_evidence_again(site):
    fleet, controller = site
    for text in ("one", "two", "three"):
        fail(site, A, gathered(text))
    kept = fleet.host.folder / "evidence"
    assert len(list(kept.glob("*/*"))) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in (kept, kept / A)} == {0o700}

    controller.status()
    folder = controller.folder / "evidence" / A
    assert [(folder / part / "kernel.log").read_text() for part in ("first/now", "now")] == ["one", "three"]
    assert len((folder / "now/nvidia-bug-report.log.gz").read_bytes()) == 10
    assert controller.report["nodes"][0]["evidence"]["folder"] == f"evidence/{A}"

    (folder / "now/kernel.log").write_text("edited for the vendor")
    controller.status()
    assert (folder / "now/kernel.log").read_text() == "edited for the vendor"

    fleet[A].repair_all()
    assert fleet.play(limit=[A]).outcomes == ["updated"]
    assert list(kept.iterdir()) == []


@pytest.mark.parametrize("limit", ["in all", "the disk"])
def test_evidence_shrinks_to_its_room_and_says_what_it_lacks(site, monkeypatch, capsys, limit):
    fleet, controller = site
    if limit == "in all":
        monkeypatch.setattr(kept_evidence, "MOST_IN_ALL", 300_000)
    else:
        monkeypatch.setattr(Store, "free_bytes", lambda _store: 3_000_000)
    noise = random.Random(2).randbytes(300_000).hex()
    for node, text in zip(fleet.machines, ("short", "short", noise)):
        fail(site, node, gathered(text, report_bytes=90_000))
    assert sum(path.stat().st_size for path in fleet.host.folder.glob("evidence/*/*")) < 300_000
    assert "no room for nvidia-bug-report.log.gz. Keep this controller's copy." in capsys.readouterr().out

    controller.status()
    folders = sorted((controller.folder / "evidence").iterdir())
    assert [len(list(folder.glob("now/*"))) for folder in folders] == [2, 1, 0]
    assert ["had no room" in (folder / "README.txt").read_text() for folder in folders] == [False, True, True]


def test_damaged_evidence_is_named_and_the_rest_is_shown(site, capsys):
    fleet, controller = site
    fail(site, A, gathered("one"))
    next(fleet.host.folder.glob("evidence/*/*")).write_text('{"format": 1, "packed": "AAAA"}')
    assert "held" in controller.status()
    assert f"The evidence of {A} is gone, or is damaged" in capsys.readouterr().out


def test_status_during_a_waiting_run_says_so_and_tells_each_nodes_turn(site):
    fleet, controller = site
    for number, node in enumerate(fleet.machines, 1):
        fleet.submit(node, number * HOUR - 1, number * 60)
    run = fleet.start()
    controller.note_run(0, ended=False)
    fleet.clock.advance(HOUR // 2)
    writes = fleet.host.writes
    shown = controller.status()
    assert ("The rollout is running." in shown, controller.metric("run_finished")) == (True, 0)
    assert (controller.report["outcomes"]["updating"], fleet.host.writes) == (0, writes)
    expected = {node["name"]: node["expected_start"] for node in controller.report["nodes"]}
    assert re.search(rf"^{B} .*{utc(expected[B])}$", shown.partition("The forecast")[2], re.M)

    fleet.finish(run)
    controller.note_run(0, ended=True)
    assert all(abs(fleet.times("baseline", node)[0] - at) < 120 for node, at in expected.items())
    shown = controller.status()
    assert ("The rollout is done. GPU nodes: 4 accepted." in shown, controller.metric("run_finished")) == (True, 1)
    assert ("STORED DRIVER" in shown, "No node was asked" in shown, "The forecast" in shown) == (True, True, False)


def test_a_run_that_was_killed_while_it_waited_shows_until_another_has_ended(site):
    fleet, controller = site

    def status():
        controller.status()
        return controller.report["status"], controller.report["finished"]

    fleet.submit(A, DAY, 1440)
    fleet.start(limit=[A])
    controller.note_run(0, ended=False)
    fleet.clock.advance(HOUR)
    fleet.kill_runs()
    assert status() == ("running", False)
    with pytest.MonkeyPatch.context() as patch:  # its own controller sees at once that the process is gone
        patch.setattr(reporting, "dead_among", list)
        assert status() == ("interrupted", False)
    fleet.clock.advance(HOUR)
    assert status() == ("interrupted", False)
    fleet.play(limit=[A], wait=False)
    controller.note_run(1, ended=True)
    assert status() == ("waiting", True)
    (fleet.host.folder / "runs.json").write_text("{")
    assert status() == ("waiting", True)


def test_the_forecast_keeps_to_the_window_that_the_last_run_was_given(site):
    fleet, controller = site
    window = {"window_start": fleet.clock.now + DAY, "window_end": fleet.clock.now + 2 * DAY}
    fleet.play(limit=[A], wait=False, **window)
    controller.note_run(0, ended=True, slurm_env={"SLURM_JWT": "hunter2"}, **window)
    controller.status()
    assert controller.report["nodes"][0]["expected_start"] == window["window_start"]
    assert "hunter2" not in (fleet.host.folder / "runs.json").read_text()
    fleet.slurm.stop()
    assert "The forecast" not in controller.status()


def test_a_rollout_that_leaves_nodes_behind_does_not_read_as_done(site):
    fleet, controller = site
    fleet.drain(B, "fan swap")
    fleet[C].set_fault("unhealthy")
    settings = {"limit": [A, B, C], "max_unavailable": 4, "max_failures": 4}
    assert fleet.play(**settings).outcomes == ["updated", "skipped", "held"]
    fleet.resume(C)
    assert fleet.play(**settings).outcomes == ["current", "skipped", "skipped"]
    counts = "1 accepted, 1 in need of attention, 1 skipped, 1 not selected"
    assert f"The rollout has ended, but not on every node. GPU nodes: {counts}." in controller.status()
    assert controller.metric('rollout_status{status="incomplete"') == 1


def test_an_accepted_node_that_was_seen_on_another_driver_needs_attention(site):
    fleet, controller = site
    fleet.play(limit=[A])
    fleet.clock.advance(HOUR)
    controller.eager(A, DONE)
    assert "GPU nodes: 1 in need of attention" in controller.status()
    assert f"accepted on {NEW}" in controller.report["nodes"][0]["cause"]


def test_the_gpu_time_lost_agrees_with_slurms_own_record(site):
    fleet, controller = site
    job = fleet.submit(A, 2 * HOUR, 180)
    fleet[B].set_fault("unhealthy")
    fleet.play(limit=[A, B], max_unavailable=4, max_failures=4)
    fleet.clock.advance(HOUR)
    controller.status()
    emptied, held = (node["gpu_seconds_lost"] for node in controller.report["nodes"])
    gpus = controller.report["nodes"][0]["gpus"]
    reserved, ended = fleet.times("reserve", A)[0], fleet.times("end", A, by="slurm")[0]
    drained, released = fleet.times("drain", A)[0], fleet.times("unreserve", A)[-1]
    assert (job.state, ended - reserved > HOUR) == ("COMPLETED", True)
    one_poll = 30 * gpus
    assert emptied["emptying"] == pytest.approx(
        (gpus - 1) * (ended - reserved) + gpus * (drained - ended), abs=one_poll
    )
    assert emptied["updating"] == pytest.approx(gpus * (released - drained), abs=gpus)
    assert sum(held.values()) == pytest.approx(gpus * (fleet.clock.now - fleet.times("drain", B)[0]), abs=gpus)


def read(loaded=NEW, **more):
    kernels = {"kernel": "6.8.0-60", "next_kernel": "6.8.0-60"}
    return {"driver_version": loaded, "installed_version": loaded, "holds": ["a"], "eager": "off", **kernels, **more}


def test_a_mitigated_node_shows_as_such_everywhere(site):
    fleet, controller = site
    fleet.play(limit=[A])
    store = Store(fleet.host.folder, read_only=False)
    store.save(replace(store.journal(A), outcome="validated", mitigated=True))
    assert "validated, mitigated" in controller.status()
    assert (controller.report["groups"]["mitigated"], controller.metric("node_mitigated")) == (1, 1)
    assert controller.result["stats"]["nodes"][0]["mitigated"] is True
    assert controller.audit({A: read(eager="on")})[A]["drift"] == []
    assert "on, mitigated" in controller.result["summary"][1]
    assert controller.audit({A: read()})[A]["drift"] == ["it was accepted only with EAGER, which is off"]


@pytest.mark.parametrize(
    ("found", "drift"),
    [
        (read(), []),
        (read(OLD), ["not on the target", f"it was accepted on {NEW}"]),
        (read(installed_version=OLD), [f"a reboot would load {OLD}"]),
        (read(driver_version=None), ["no driver is loaded", f"a reboot would load {NEW}"]),
        (read(installed_version=None), ["no known package has its driver"]),
        (read(next_kernel="6.8.0-64"), ["a reboot would start kernel 6.8.0-64"]),
        (read(eager="on"), ["EAGER is on"]),
    ],
)
def test_the_audit_names_each_drift(site, found, drift):
    fleet, controller = site
    fleet.play(limit=[A])
    writes = fleet.host.writes
    node = controller.audit({A: found})[A]
    assert (node["target"], node["drift"], fleet.host.writes) == (NEW, drift, writes)


def test_the_audit_has_every_gpu_node_and_never_shows_a_stored_version_as_read(site):
    fleet, controller = site
    fleet.play()
    broken = read(installed_version=None, holds=None, problem="dpkg is broken")
    reads = {A: broken, B: {"unreachable": True, "msg": "No route"}, C: {"failed": True, "msg": "x"}, "typo": read()}
    nodes = controller.audit(reads)
    assert [(node["reading"], node["loaded"]) for node in nodes.values()] == [
        ("read", NEW),
        ("unreachable", None),
        ("failed", None),
        ("not in the inventory", None),
        ("read", NEW),
    ]
    assert "GPU nodes: 0 without drift, 1 with drift, 4 not read in full." in controller.result["summary"]
    assert controller.audit({A: read()}, inventory=[A, B])[B]["reading"] == "not asked"
    fleet.slurm.stop()
    assert len(controller.audit({A: read()})) == 4
    assert "Slurm could not list its nodes" in "".join(controller.result["summary"])
    (controller.folder / "audit.json").write_text('{"format": 1, "generated": 1, "nodes": [{}]}')
    controller.status()
    assert controller.report["audit"] is None


def test_no_cell_of_the_csv_is_a_formula():
    chance = random.Random(0)
    texts = ["".join(chance.choices('=+-@;,"\t\r\n a1\udc80', k=chance.randrange(1, 8))) for _each in range(500)]
    found = (audit.entry(text, text, read("570.10", kernel=text, holds=[text] * 2), None, None) for text in texts)
    written = audit.render_csv({"generated": 1, "nodes": [{**node, "slurm_state": None} for node in found]})
    for separator in ",;":
        rows = list(csv.reader(io.StringIO(written.decode("utf-8-sig")), delimiter=separator))
        assert len(rows) == 1 + len(texts)
        assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []
    assert b'"\'570.10"' in written


def test_the_status_is_about_the_last_work_and_a_certified_node_is_not_an_updated_one(new_fleet, tmp_path):
    fleet = new_fleet(2)
    controller = Controller(fleet, tmp_path)
    fleet[B].set_fault("ddp_lazy", "570")
    fleet.submit(B, HOUR, minutes=70)
    fleet.play(wait=False)
    fleet.play("certify", accept_eager=True)
    controller.note_run(1, ended=True, purpose="certify")
    assert "The certification is done. GPU nodes: 1 accepted, 1 mitigated with EAGER." in controller.status()
    controller.note_run(2, ended=True)
    assert "The rollout is not done, and no run is under way. GPU nodes: 1 accepted, 1 still to" in controller.status()
    fleet.play("rollback")
    controller.note_run(3, ended=True, purpose="rollback")
    assert "The rollback is done. The update is blocked until it is reset: rollback.yml was run." in controller.status()
    assert controller.metric("rollout_stopped") == 1
