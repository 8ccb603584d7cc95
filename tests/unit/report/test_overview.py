"""Times, names, warnings and the published results."""

from __future__ import annotations

import json
import random
import re
import time

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.hostlist import expand
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report import overview, stats
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.evidence import write_evidence
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.names import ranges
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import tables

SATURDAY = 1_799_508_360


@pytest.mark.parametrize(
    ("zone", "shown"),
    [
        ("UTC0", "Sat 2027-01-09 15:26 UTC"),
        ("JST-9", "Sun 2027-01-10 00:26 UTC+09:00"),
        ("NST3:30", "Sat 2027-01-09 11:56 UTC-03:30"),
    ],
)
def test_a_tables_time_has_its_date_and_zone(zone, shown):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = tables.clock(SATURDAY)
    time.tzset()
    assert found == shown


def test_so_has_every_time_in_the_page_and_the_evidence(state, folder, report_of):
    readme = write_evidence(folder, state["journals"][3], {}, None) / "README.txt"
    report_of(state)
    for file in (folder / "report.html", readme):
        text = re.sub(r"<[^>]*>", "", file.read_text())
        rest, times = re.subn(r"\w{3} \d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)? UTC", "", text)
        assert times > 10
        assert re.findall(r"(?<![\w:])\d\d:\d\d\b", rest) == []


def test_a_rollout_began_no_later_than_its_timeline(state, report_of):
    state["rollout"]["started"] = state["now"] - 60
    report = report_of(state)
    assert report["started"] == min(span["start"] for node in report["nodes"] for span in node["spans"])


def test_ranges_name_exactly_the_nodes():
    assert ranges(["gpu010", "gpu009", "gpu012", "login", "a9", "a10"]) == "a[9-10],gpu[009-010,012],login"
    chance = random.Random(0)
    for _ in range(300):
        names = {
            chance.choice(("gpu", "r1n", "")) + str(chance.randrange(13)).zfill(chance.randrange(4)) + ending
            for ending in chance.choices(("", "", "", "-ib", "0" * 13), k=chance.randrange(40))
        } | {"gpu"}
        assert sorted(expand(ranges(names))) == sorted(names)


def test_a_warning_from_before_the_change_says_so(state, report_of):
    for journal in state["journals"]:
        for step, result in journal["results"].items():
            result["findings"].append({"code": step, "severity": "warn", "message": "hot"})
    nodes = report_of(state)["nodes"]
    assert {each["code"]: each["message"] for each in overview.warnings(nodes[5])} == {
        "check_before": "Before the update: hot",
        "check_after": "Before the rollback: hot",
        "rollback_check_after": "hot",
    }


def test_published_results_are_bounded_and_keep_the_worst_nodes_and_no_template_or_secret():
    words = "{{ 7*7 }} {{% if x %} {# \0\udc80 https://me:hunter2@mirror " + "x" * 5000
    node = {"from_version": "570.124.04", "version": "580.105.08", "simulated": False, "cause": words, "action": words}
    nodes = [{**node, "name": f"gpu{n}", "host": f"gpu{n}", "outcome": "waiting"} for n in range(5000)]
    nodes[-1]["outcome"] = "held"
    state = {"now": 1, "rollout": {"stopped": words}, "journals": [], "slurm_error": None}
    published = stats.stats(state, nodes, {}, False, words)
    text = json.dumps(published, ensure_ascii=False, indent=0)
    assert len(text.encode()) < 400_000
    assert re.findall(r"\{[{%#]|hunter2|u0000", text) == []
    assert (published["nodes"][0]["name"], published["nodes"][-1]["cause"]) == ("gpu4999", None)
    assert (len(published["nodes"]), published["nodes_left_out"], published["outcomes"]["waiting"]) == (
        1000,
        4000,
        4999,
    )
