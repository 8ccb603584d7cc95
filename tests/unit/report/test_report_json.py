from __future__ import annotations

import json
import stat
from dataclasses import asdict
from pathlib import Path

import jsonschema
import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import Journal, Rollout
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.build import build_report
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.evidence import write_evidence
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.files import TEXTFILE, write_report
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.metrics import render_metrics
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.page import render_page

from bench.report_data import NEW, OLD, simulated_state

SCHEMA = Path(__file__).parents[3] / "docs/report.schema.json"


def validate(report):
    """Stricter than the published schema: a key that it does not describe is an error."""

    def closed(part):
        return {"additionalProperties": False, **part} if "properties" in part else part

    jsonschema.validate(report, json.loads(SCHEMA.read_text(), object_hook=closed))


def outliers(report):
    points = ((group["rate"], point) for group in report["rates"] for point in group["points"])
    return {(point["node"], point["check"], rate) for rate, point in points if point["outlier"]}


def rates_of(journal, step):
    return journal["results"].get(step, {}).get("evidence", {}).get("rates", {})


def test_the_report_follows_its_schema(state, folder, report_of):
    write_evidence(folder, state["journals"][3], {"check_after": "rank 0 died"}, None)
    report = report_of(state)
    validate(report)
    assert {outcome: count for outcome, count in report["outcomes"].items() if count} == {
        "updated": 7,
        **dict.fromkeys(("held", "rolled_back", "skipped", "updating", "waiting"), 1),
    }
    assert report["nodes"][3]["evidence"] == {"folder": "evidence/gpu004", "excerpts": {"check_after": "rank 0 died"}}


@pytest.mark.parametrize(
    "journals",
    [
        [],
        [Journal("a", "a", "580")],
        [Journal("a", "a", "580", results={key: {"passed": False, "findings": []} for key in ("check_after", "new")})],
    ],
)
def test_a_rollout_with_next_to_nothing_has_a_report(journals, report_of):
    report = report_of({"now": 5, "rollout": asdict(Rollout()), "journals": [*map(asdict, journals)]}, finished=False)
    validate(report)
    assert (len(report["nodes"]), report["finished"], report["simulated"]) == (len(journals), False, False)


def test_the_page_and_the_metrics_come_from_the_json_alone(state, folder, report_of):
    report = report_of(state)
    assert render_page(report) == (folder / "report.html").read_text()
    assert render_metrics(report) == (folder / TEXTFILE).read_text()


def test_only_the_collectors_copy_can_be_read_by_others(state, folder, tmp_path):
    write_report(folder, state, True, textfile_folder=tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {0o700, 0o600}
    assert stat.S_IMODE((tmp_path / TEXTFILE).stat().st_mode) == 0o644
    assert (tmp_path / TEXTFILE).read_text() == (folder / TEXTFILE).read_text()


def test_a_rolled_back_node_is_not_shown_on_the_new_driver(state, folder):
    nodes = build_report(folder, json.loads(json.dumps(state, sort_keys=True)), True)["nodes"]
    assert [nodes[number]["last_seen_version"] for number in (0, 5, 9)] == [NEW, OLD, OLD]
    assert [step["step"] for step in nodes[5]["steps"]] == ["check_before", "check_after", "rollback_check_after"]


def test_nodes_are_in_the_order_that_people_count_in(folder):
    journals = [asdict(Journal(name, name, "580")) for name in ("gpu10", "gpu2", "a1")]
    report = build_report(folder, {"now": 0, "rollout": {}, "journals": journals}, True)
    assert [node["name"] for node in report["nodes"]] == ["a1", "gpu2", "gpu10"]


@pytest.mark.parametrize(
    ("events", "phase", "updating", "held"),
    [
        ("reserved:0 draining:10 taken:20 install:30 something_new:40 updated:120", "in_service", 100, 0),
        ("reserved:0 draining:10", "draining", 0, 0),
        ("draining:10 released:20", "in_service", 0, 0),
        ("taken:900 reboot:950", "taken", 100, 0),
        ("taken:0 held:100", "held", 100, 900),
        ("taken:0 held:100 released:300", "in_service", 100, 200),
        ("taken:0 held:100 taken:500 check_after:510 validated:550", "in_service", 150, 400),
        ("taken:0 released:10 reserved:20 taken:500 rolled_back:600", "in_service", 110, 0),
        ("taken:0 refused:10", "in_service", 10, 0),
        ("taken:1200", "taken", 0, 0),  # the clock was set back
    ],
)
def test_gpu_time_is_lost_from_taken_until_back_in_service(folder, events, phase, updating, held):
    steps = (event.split(":") for event in events.split())
    journal = Journal(
        "a",
        "a",
        "580",
        gpus=8,
        state=phase.replace("taken", "reboot"),
        events=[{"at": int(at), "step": s} for s, at in steps],
    )
    rollout = Rollout(idle_gpu_seconds={"a": 77})
    report = build_report(folder, {"now": 1000, "rollout": asdict(rollout), "journals": [asdict(journal)]}, True)
    assert report["gpu_seconds_lost"] == {"emptying": 77, "updating": 8 * updating, "held": 8 * held}


def test_one_slow_gpu_makes_its_node_an_outlier_and_noise_does_not(folder):
    found = outliers(build_report(folder, simulated_state(100), True))
    assert found == {("gpu008", "before", "matmul_tflop_s"), ("gpu008", "after", "matmul_tflop_s")}


def test_a_faster_driver_and_a_slot_that_is_slow_everywhere_make_no_outliers(state, folder):
    expected = outliers(build_report(folder, state, True))
    for journal in state["journals"]:
        for rates in rates_of(journal, "check_after").values():
            rates.update({rate: 2 * value for rate, value in rates.items()})
        for step in journal["results"]:
            rates_of(journal, step).get(f"GPU-{journal['name']}-0", {})["host_to_device_gb_s"] = 20.0
    assert outliers(build_report(folder, state, True)) == expected


@pytest.mark.parametrize("difference", [{"model": "NVIDIA A100"}, {"gpus": 4}])
def test_a_node_without_peers_is_not_judged(state, folder, difference):
    state["journals"][7].update(difference)
    groups = build_report(folder, state, True)["rates"]
    assert {p["outlier"] for group in groups for p in group["points"] if p["node"] == "gpu008"} == {None}


def test_mig_slices_are_not_compared_with_whole_gpus(state, folder):
    state["journals"][0]["results"]["check_after"]["evidence"]["rates"] = {"MIG-1": {"matmul_tflop_s": 90.0}}
    assert {node for node, _check, _rate in outliers(build_report(folder, state, True))} == {"gpu008"}


def test_settings_and_secrets_stay_out_of_every_file(state, folder, report_of, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "hunter2-value")
    journal = state["journals"][3]
    journal["changes"][0]["plan"] = {"repository": "hunter2"}
    journal["cause"] = state["rollout"]["stopped"] = "cannot fetch https://me:hunter2@mirror.example/a.deb"
    journal["results"]["check_after"]["findings"][0]["message"] = "`check hunter2-value` failed"
    assert report_of(state)["nodes"][3]["cause"] == "cannot fetch https://[redacted]@mirror.example/a.deb"
    assert not [path.name for path in folder.iterdir() if "hunter2" in path.read_text()]
