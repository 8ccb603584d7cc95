from __future__ import annotations

from pathlib import Path

from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.build import build_report
from ansible_collections.gpufleet.driver.plugins.plugin_utils.report.metrics import METRICS, render_metrics
from prometheus_client.parser import text_string_to_metric_families


def samples(state, folder, name="", **labels):
    families = text_string_to_metric_families(render_metrics(build_report(folder, state, finished=False)))
    found = (sample for family in families for sample in family.samples if sample.name.endswith(name))
    return [sample for sample in found if labels.items() <= sample.labels.items()]


def test_the_metrics_say_where_the_rollout_stands(state, folder):
    def values(name, **labels):
        return [sample.value for sample in samples(state, folder, name, **labels)]

    assert values("run_finished") == [0]
    assert values("rollout_nodes", outcome="updated") == [7]
    assert values("node_out_of_service", node="gpu004") == [1]
    assert values("node_findings", node="gpu006", code="xid_firmware", severity="fail") == [1]
    assert values("node_rate_outlier", node="gpu008", rate="matmul_tflop_s") == [1, 1]
    assert sum(values("node_gpu_lost_seconds")) == sum(values("rollout_gpu_lost_seconds")) > 0


def test_every_series_is_unique_marked_as_simulated_and_documented(state, folder):
    found = samples(state, folder)
    assert len({(sample.name, *sample.labels.items()) for sample in found}) == len(found)
    assert {sample.labels["simulated"] for sample in found} == {"true"}
    assert {sample.name for sample in found} == {f"gpufleet_{name}" for name in METRICS}
    manual = (Path(__file__).parents[3] / "docs/report.md").read_text()
    assert [name for name in METRICS if f"`gpufleet_{name}`" not in manual] == []


def test_a_rate_that_was_not_measured_has_no_sample(state, folder):
    assert {sample.labels["check"] for sample in samples(state, folder, "node_rate", node="gpu004")} == {"before"}


def test_text_from_a_node_stays_a_label(state, folder):
    state["journals"][0]["model"] = model = 'H100"} 1\ngpufleet_node_info{node="gpu001"} 2 \\'
    assert [sample.labels["model"] for sample in samples(state, folder, "node_info", node="gpu001")] == [model]


def test_a_version_has_its_time_and_eager_and_unselected_nodes_show(state, folder):
    def values(name):
        return {sample.labels["node"]: sample.value for sample in samples(state, folder, name)}

    checked = next(event["at"] for event in state["journals"][0]["events"] if event["step"] == "check_after")
    assert values("node_last_seen_timestamp_seconds")["gpu001"] == checked
    assert "gpu010" not in values("node_last_seen_timestamp_seconds"), "no run has read it"
    assert [node for node, on in values("node_eager").items() if on] == ["gpu004", "spare1"]
    assert values("node_unselected") == {"spare1": 1, "spare2": 1}
