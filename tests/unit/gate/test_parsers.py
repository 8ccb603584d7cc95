"""Seeded properties: no input crashes a parser, and no damage turns into a pass."""

from __future__ import annotations

import json
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import passed
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import kernel_log, smi
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.judge_gpus import judge_gpus
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.judge_log import judge_log
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.reading import Reading
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.judge import judge_probe
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.layout import Group, Seat
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.payload.protocol import Plan, marker
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.report import LOG_LIMIT, parse_report
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import LOADED, capture

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
SICK = capture({}, {"ecc_errors/volatile/dram_uncorrectable": "7"})
LINK_STATES = ["25 GB/s", "26.562 GB/s", "<inactive>", "0 GB/s", "Sleep"]
PLAN = Plan("t", 1, 9, 9, {"CUDA_MODULE_LOADING": "LAZY"}, stress=False, simulate=True)
GOOD_RUN = "".join(
    f"{marker('t')}{json.dumps(event)}\n"
    for event in (
        {"stage": "ranks"},
        {"rank": 0, "facts": {"params": 34, "loss": 1.0, "loading_mode": "LAZY"}},
        {"rank": 0, "stage": "done"},
        {"stage": "done"},
    )
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rates", "params", "x"]), inner),
    max_leaves=4,
)


def probe_passes(output: str) -> bool:
    return passed(judge_probe(parse_report(output, "t", 1), PLAN, Group([Seat()])))


@seeded
@given(st.integers(0, len(SICK.rstrip()) - 1))
def test_a_capture_that_is_cut_short_is_refused(length: int) -> None:
    with pytest.raises(smi.ParseError):
        smi.parse_capture(SICK[:length])


@seeded
@given(st.integers(0, len(SICK)), st.binary(max_size=8))
def test_noise_in_a_sick_capture_never_cures_it(position: int, noise: bytes) -> None:
    try:
        parsed = smi.parse_capture(SICK[:position] + noise.decode(errors="replace") + SICK[position:])
    except smi.ParseError as error:
        assert str(error).startswith(("it ", "its ", "one of its"))
    else:
        assert not passed(judge_gpus(parsed.gpus, False))


@seeded
@given(st.text(st.characters(codec="utf-8", exclude_characters="<&]\ufffe\uffff"), max_size=12))
def test_a_counter_is_clean_only_as_zero_or_absent(text: str) -> None:
    gpus = smi.parse_capture(capture({"ecc_errors/volatile/dram_uncorrectable": text})).gpus
    assert passed(judge_gpus(gpus, False)) == (set(text.strip()) == {"0"} or text.strip() == "N/A")


def test_entities_are_never_expanded() -> None:
    text = capture({"product_name": "&big;"}).replace('SYSTEM "nvsmi_device_v12.dtd"', '[<!ENTITY big "x">]')
    with pytest.raises(smi.ParseError, match="undefined entity"):
        smi.parse_capture(text)


@seeded
@given(st.lists(st.lists(st.sampled_from(LINK_STATES), max_size=4), max_size=3))
def test_links_are_counted_for_their_own_gpu(gpus: list[list[str]]) -> None:
    text = "".join(
        f"GPU {n}: A (UUID: GPU-{n})\n" + "".join(f"\t Link {m}: {state}\n" for m, state in enumerate(links))
        for n, links in enumerate(gpus)
    )
    found = {gpu: (links.listed, links.up) for gpu, links in smi.parse_nvlinks(text).items()}
    assert found == {f"GPU-{n}": (len(links), sum(s[0] in "2S" for s in links)) for n, links in enumerate(gpus)}


@seeded
@given(st.text(max_size=40), st.integers(0, len(SICK)))
def test_only_what_stands_outside_the_document_is_a_remark(name: str, length: int) -> None:
    document = capture({"product_name": f"\n{name}\n"})
    assert smi.parse_remarks(f"WARNING: a\n{document}WARNING: b\n") == ["WARNING: a", "WARNING: b"]
    assert smi.parse_remarks(SICK[:length]) == []


@seeded
@given(st.text(max_size=60), st.text(max_size=60), st.integers(0, 0xFFFF), st.integers(0, 0xFF))
def test_a_fatal_xid_is_found_amid_any_text(before: str, after: str, domain: int, bus: int) -> None:
    log = kernel_log.parse(f"{LOADED}{before} NVRM: Xid (PCI:{domain:04x}:{bus:02x}:00): 79, {after}")
    assert [(found.code, found.gpu) for found in judge_log(Reading(log=log))] == [
        ("gpu_lost", f"{domain:08X}:{bus:02X}:00.0")
    ]


@seeded
@given(st.integers(0, len(GOOD_RUN)))
def test_only_a_whole_run_passes(length: int) -> None:
    assert probe_passes(GOOD_RUN[:length]) == (length >= len(GOOD_RUN.rstrip()))


@seeded
@given(
    st.lists(st.dictionaries(st.sampled_from(["rank", "stage", "facts", "error", "died"]), VALUES) | VALUES, max_size=3)
)
def test_odd_events_cannot_undo_an_error(events: list[Any]) -> None:
    failed = f'{GOOD_RUN}{marker("t")}{{"rank": 0, "error": "no"}}\n'
    assert not probe_passes(failed + "".join(f"{marker('t')}{json.dumps(event)}\n" for event in events))


def test_a_warning_counts_even_if_the_log_leaves_it_out() -> None:
    chatter = "chatter\n" * LOG_LIMIT
    report = parse_report(f"{chatter}x NCCL WARN bad\n{chatter}{GOOD_RUN}", "t", 1)
    assert (report.warnings, "NCCL" in report.log, len(report.log) < LOG_LIMIT + 100) == (
        ["NCCL WARN bad"],
        False,
        True,
    )


def test_warnings_from_ranks_that_are_being_ended_do_not_count() -> None:
    assert probe_passes(f'{GOOD_RUN}{marker("t")}{{"ended": "reported"}}\nx NCCL WARN Connection closed by remote peer')
