import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.gpufleet.driver.plugins.filter.explain import explain
from ansible_collections.gpufleet.driver.plugins.filter.seconds import seconds
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import Finding


def test_a_duration_becomes_seconds_or_is_named():
    assert [seconds(duration) for duration in ("1h30m", "0s", 45)] == [5400, 0, 45]
    with pytest.raises(AnsibleFilterError, match="'soon' is not a duration"):
        seconds("soon")


def test_findings_come_with_their_advice():
    findings = [
        Finding("xid", "fail", "Xid 79.", "Reseat it.", "0000:07:00.0"),
        Finding("old", "info", "Old.", "None."),
    ]
    assert explain({"findings": [finding.to_dict() for finding in findings]}) == [
        "fail xid: GPU 0000:07:00.0: Xid 79. -> Reseat it.",
        "info old: Old.",
    ]


def test_no_result_does_not_read_like_no_findings():
    assert explain({"findings": []}) == ["No findings."]
    assert explain({"unreachable": True, "msg": "ssh failed"}) == ["There is no result: ssh failed"]
