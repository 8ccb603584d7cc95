from __future__ import annotations

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.dcgm import judge_diag, parse_diag
from ansible_collections.gpufleet.driver.plugins.module_utils.process import Result
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import Node, codes, the

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
FAILED, WARNED, UNMEASURED = "dcgm_failed", "dcgm_warning", "not_measured"
PERSISTENCE = "Persistence Mode: Persistence mode for GPU 0 is disabled."
SLICED = "GPU 0's MIG configuration is incompatible with the diagnostic because it prevents access to the entire GPU."


def table(*rows: str) -> str:
    """Rows are "name|text", or only the text."""
    lines = ["| Diagnostic | Result |", "|-----  Metadata  ---+---|", "| DCGM Version | 4.2.3 |", "| New | 1 |"]
    lines.append("|-----  Deployment  ---+---|")
    for name, _, text in (row.rpartition("|") for row in rows):
        lines += [f"| {'' if at else name:25} | {text[at : at + 45]:46} |" for at in range(0, len(text), 45)]
    return "\n".join([*lines, "+---+---+", ""])


def software(result: str, *errors: str) -> list[str]:
    return [f"software|{result}", "GPU0: Fail", *(f"Warning: GPU0|{error}" for error in errors), "GPU1: Pass"]


def judged(rc: int | None, text: str, level: int = 2) -> set[str]:
    return {found.code for found in judge_diag(Result(rc, text, "", timed_out=rc is None), level)}


@pytest.mark.parametrize(
    ("rc", "rows", "expected"),
    [
        (0, ["Denylist|Pass", "Inforom|Pass", "PCIe|Pass - All"], set()),
        (0, ["Denylist|Pass", "PCIe|Skip - All", "GPU Memory|Skip - All", "Warning|ECC is off."], {UNMEASURED}),
        (0, ["Denylist|Pass", "PCIe|Pass - GPUs: 0, 2", "Skip - GPU: 1"], {UNMEASURED}),
        (0, ["Denylist|Pass"], {UNMEASURED}),
        (0, ["Persistence Mode|Fail", "PCIe|Pass - All"], {WARNED}),
        (0, ["Graphics Processes|Fail", "Error|Something draws.", "PCIe|Pass - All"], {WARNED}),
        (0, ["PCIe|Warn - All"], {WARNED}),
        (226, ["Persistence Mode|Fail", f"Error|{PERSISTENCE}", "PCIe|Skip - All"], {WARNED, UNMEASURED}),
        (226, ["Permissions and OS Blocks|Fail", "Error|Cannot create a file.", "PCIe|Pass - All"], {FAILED}),
        (0, ["Inforom|Fail", "PCIe|Pass - All"], {FAILED}),
        (0, ["PCIe|Pass - GPU: 0", "Fail - GPU: 1"], {FAILED}),
        (226, ["Persistence Mode|Fail", f"Error|{PERSISTENCE}", "PCIe|Fail - All", "Warning|Slow."], {WARNED, FAILED}),
        (226, ["PCIe|Pass - All"], {FAILED}),
        (0, ["PCIe|Skip - All"], {FAILED}),
        (0, ["Denylist|Pass", "PCIe|Unheard of"], {FAILED}),
        (0, [], {FAILED}),
        (None, ["PCIe|Pass - All"], {FAILED}),
    ],
)
def test_the_table_of_dcgm_3(rc: int | None, rows: list[str], expected: set[str]) -> None:
    assert judged(rc, table(*rows)) == expected


@pytest.mark.parametrize(
    ("rc", "rows", "expected"),
    [
        (0, ["software|Pass", "GPU0: Pass", "memory|Pass", "GPU0: Pass"], set()),
        (0, ["software|Pass", "GPU0: Pass", "memory|Skip", "GPU0: Skip"], {UNMEASURED}),
        (0, ["memory|Pass", "GPU0: Pass", "GPU1: Not Run"], {UNMEASURED}),
        (226, [*software("Warn", PERSISTENCE), "memory|Pass"], {WARNED}),
        (226, [*software("Fail", PERSISTENCE), "memory|Pass"], {WARNED}),
        (226, ["memory|Warn", "GPU0: Fail", "Warning: GPU0|A little warm."], {WARNED}),
        (205, [*software("Warn", PERSISTENCE), "memory|Pass"], {WARNED, FAILED}),
        (226, [*software("Warn", "SRAM Threshold Count exceeded on GPU 0: 1"), "memory|Pass"], {FAILED}),
        (226, [*software("Warn", PERSISTENCE, "Inforom: it is corrupt."), "memory|Pass"], {FAILED}),
        (226, [*software("Warn", PERSISTENCE), "memory|Fail", "GPU0: Fail"], {WARNED, FAILED}),
        (226, [*software("Warn", PERSISTENCE), "memory|Pass", "Warning: GPU0|No memory."], {WARNED, FAILED}),
        (0, ["memory|Pass", "GPU0: Fail"], {FAILED}),
    ],
)
def test_the_table_of_dcgm_4(rc: int, rows: list[str], expected: set[str]) -> None:
    assert judged(rc, table(*rows)) == expected


def test_what_a_level_should_have_run_is_missed() -> None:
    assert judged(0, table("software|Pass"), level=1) == set()
    assert judged(0, table("PCIe|Pass - All"), level=3) == {UNMEASURED}
    assert judged(0, table("PCIe|Pass - All", "Diagnostic|Pass - All"), level=3) == set()


@pytest.mark.parametrize(
    ("rc", "text", "code"),
    [
        (226, SLICED, UNMEASURED),
        (226, "Error: Cannot run diagnostic: CUDA does not support enumerating GPUs with MIG mode enabled", UNMEASURED),
        (233, "Error: Diagnostic can only be performed on a homogeneous group of GPUs.", UNMEASURED),
        (None, SLICED, FAILED),
        (226, "Cannot run diagnostic: MIG is enabled, but no compute instances are configured.", FAILED),
        (255, "Error: unable to establish a connection to the specified host: localhost", FAILED),
        (0, "Pass", FAILED),
    ],
)
def test_only_a_refusal_of_the_nodes_layout_is_excused(rc: int | None, text: str, code: str) -> None:
    assert judged(rc, text) == {code}


def test_the_gate_runs_dcgm_and_an_old_failure_excuses_only_itself(node: Node) -> None:
    node.tool("dcgmi", '[ "$*" = "diag -r 2" ] || exit 2; cat diag')
    node.write("diag", table("PCIe|Pass - All", "GPU Memory|Skip - All"))
    result = node.check(dcgm_level=2)
    assert (codes(result), the(result, UNMEASURED)["message"]) == (set(), "dcgmi diag skipped GPU Memory.")
    node.write("diag", table("PCIe|Pass - GPU: 0", "Fail - GPU: 1", "Warning|Too slow."))
    baseline = node.check(dcgm_level=2)
    assert the(baseline, FAILED)["message"] == "dcgmi diag failed PCIe on GPU1: Too slow."
    assert not node.check(dcgm_level=2, baseline=baseline)["regressed"]
    node.write("diag", table("PCIe|Pass - GPU: 1", "Fail - GPU: 0"))
    assert node.check(dcgm_level=2, baseline=baseline)["regressed"]


@seeded
@given(st.lists(st.text("abc:.0", min_size=1, max_size=20), min_size=1, max_size=20).map(" ".join))
def test_a_wrapped_message_is_put_together_again(message: str) -> None:
    (test,) = parse_diag(table(*software("Fail", message)))
    assert (test.errors, test.had("Fail")) == ([message], ["GPU0"])


@seeded
@given(st.text(max_size=80), st.text(max_size=80), st.sampled_from([0, 205, 226]))
def test_no_text_around_a_failed_test_excuses_it(before: str, after: str, rc: int) -> None:
    assert FAILED in judged(rc, f"{before}\n{table('software|Pass', 'memory|Fail', 'GPU0: Fail')}{after}")
