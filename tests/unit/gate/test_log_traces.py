from __future__ import annotations

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import kernel_log
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import LOADED, Node, codes, the

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
PREFIXES = [
    *("", "[   61.204] ", "[   61.204] [  T912] ", "[  +0.000012] ", "[Tue Mar  4 10:00:01 2025] "),
    *("[   61.204] gpu1 kernel: ", "Mar  4 10:00:01 gpu1 kernel: [   61.204] ", "Mar 04 10:00:01 kernel: "),
    *("2025-03-04T10:00:01+0000 gpu1 kernel: ", "2025-03-04T10:00:01,120000+00:00 ", "<4>[   61.204] "),
    *("kern  :warn  : [   61.204] ", "4,911,61204000,-;"),
]
OOPS = "BUG: unable to handle page fault for address: ffff9a0000000010"
HUNG = "INFO: task python:812 blocked for more than 122 seconds."
WARNING = "WARNING: CPU: 3 PID: 812 at include/linux/rwsem.h:80 follow_pte+0x10/0x90"
OOM = "python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0"
OURS = " uvm_release+0x2c/0x90 [nvidia_uvm]"
THEIRS = " ll_file_read+0x2c/0x90 [lustre]"


def report(heading: str, frame: str, name: str = "python") -> list[str]:
    return [
        heading,
        "Modules linked in: nvidia_uvm(POE) nvidia(POE) lustre(OE) [last unloaded: nvidia]",
        f"CPU: 3 PID: 812 Comm: {name} Tainted: P           OE      6.8.0-1009-nvidia #9",
        "Call Trace:",
        " <TASK>",
        " ? _nv000123rm+0x5/0x30 [nvidia]",
        " schedule+0x33/0x110",
        frame,
        " do_syscall_64+0x5b/0x90",
        " </TASK>",
    ]


def logged(lines: list[str], prefix: str = PREFIXES[1]) -> str:
    return LOADED + "".join(prefix + line.replace("\n", "\n" + " " * len(prefix)) + "\n" for line in lines)


def kinds(text: str) -> list[str]:
    return [event.kind for event in kernel_log.parse(text).events]


def test_an_oops_in_uvm_fails_the_node_and_says_where(node: Node) -> None:
    node.set_log(logged([OOPS, "Oops: 0002 [#1] SMP", "RIP: 0010:uvm_release+0x2c/0x90 [nvidia_uvm]"]))
    result = node.read()
    assert codes(result) == {"kernel_oops"}
    assert f"{OOPS}, in uvm_release [nvidia_uvm]" in the(result, "kernel_oops")["message"]


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        (OOPS, "oops"),
        ("kernel BUG at mm/slub.c:400!", "oops"),
        ("BUG: scheduling while atomic: python/812/0x00000002", "oops"),
        ("general protection fault, probably for non-canonical address 0xdead000000000100: 0000 [#1] SMP", "oops"),
        ("Oops: general protection fault, maybe for address 0x10: 0000 [#1] SMP NOPTI", "oops"),
        ("divide error: 0000 [#2] SMP", "oops"),
        ("Unable to handle kernel NULL pointer dereference at virtual address 0000000000000020", "oops"),
        ("Internal error: synchronous external abort: 0000000096000410 [#1] SMP", "oops"),
        (HUNG, "hang"),
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 26s! [python:812]", "hang"),
        ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 3", "hang"),
        ("watchdog: CPU3: Watchdog detected hard LOCKUP on cpu 3", "hang"),
        ("rcu: INFO: rcu_preempt self-detected stall on CPU", "hang"),
        (WARNING, "kernel_warning"),
        ("WARNING: mm/gup.c:90 at try_grab_folio+0x10/0x90, CPU#3: python/812", "kernel_warning"),
        ("UBSAN: array-index-out-of-bounds in nvidia-uvm/uvm_mmu.c:10:2", "kernel_warning"),
    ],
)
def test_a_report_counts_only_if_its_stack_is_in_the_driver(heading: str, kind: str) -> None:
    for prefix in PREFIXES:
        assert kinds(logged(report(heading, OURS), prefix)) == [kind], prefix
        assert kinds(logged(report(heading, THEIRS), prefix)) == [], prefix


@pytest.mark.parametrize(
    ("frame", "counts"),
    [
        ("RIP: 0010:_nv012345rm+0x1f/0x80 [nvidia]", True),
        ("RIP: 0010:[<ffffffffc0a01234>]  [<ffffffffc0a01234>] _nv012345rm+0x1f/0x80 [nvidia]", True),
        (" [<ffffffffc0a01234>] nvidia_close+0x1f/0x80 [nvidia]", True),
        (" nv_dma_map.part.0+0x1f/0x80 [nvidia_peermem 0123456789abcdef0123456789abcdef01234567]", True),
        ("pc : nvidia_close+0x1f/0x80 [nvidia]", True),
        (" nvidia_close+0x1f/0x80 [nvidia] (P)", True),
        (" [<ffffffffc0a01234>] ? nvidia_close+0x1f/0x80 [nvidia]", False),
        (" nv_cspmu_init+0x1f/0x80 [nvidia_cspmu]", False),
        (" gpu_i2c_probe+0x1f/0x80 [i2c_nvidia_gpu]", False),
        ("ffffb00000001230: ffffffffc0a01234 (_nv012345rm+0x1f/0x80 [nvidia])", False),
    ],
)
def test_which_frames_are_the_drivers(frame: str, counts: bool) -> None:
    assert kinds(logged(report(OOPS, frame))) == ["oops"] * counts


@pytest.mark.parametrize("earlier", [[], report(HUNG, THEIRS), ["BUG: Bad rss-counter state mm:1 val:1"]])
@pytest.mark.parametrize(
    "lines",
    [
        report(OOM, OURS),
        report("python: page allocation failure: order:9, mode:0xcc0", OURS),
        ["Call Trace:", " dump_stack+0x10/0x20", " os_dump_stack+0xe/0x20 [nvidia]", OURS],
    ],
)
def test_a_stack_that_only_informs_is_no_fault(earlier: list[str], lines: list[str]) -> None:
    assert kinds(logged(earlier + lines)) == []


def test_another_modules_report_does_not_own_a_later_stack() -> None:
    assert kinds(logged(report(HUNG, THEIRS) + report("NMI backtrace for cpu 4", OURS))) == []
    assert kinds(logged(report(HUNG, THEIRS) + report(HUNG, OURS))) == ["hang"]


def test_a_kernel_warning_in_the_driver_only_warns(node: Node) -> None:
    node.set_log(logged(report(WARNING, OURS)))
    result = node.read()
    assert (codes(result), codes(result, "warn")) == (set(), {"driver_warning"})


def test_an_old_hang_does_not_excuse_a_crash_elsewhere(node: Node) -> None:
    node.set_log(logged(report(HUNG, OURS)))
    baseline = node.read()
    assert (codes(baseline), node.read(baseline=baseline)["regressed"]) == ({"kernel_oops"}, False)
    node.set_log(logged(report(OOPS, " nvidia_close+0x1f/0x80 [nvidia]")))
    assert node.read(baseline=baseline)["regressed"]


NAMES = st.lists(
    st.sampled_from(["\n", "BUG: ", "Call Trace:", "traps: ", "[nvidia]", "kernel: ", "[1] trap ", "INFO: task "])
    | st.text(max_size=4),
    max_size=4,
).map(lambda pieces: "".join(pieces)[:15])


@seeded
@given(NAMES, st.sampled_from(PREFIXES[1:8]))
def test_a_programs_name_neither_hides_nor_forges_a_report(name: str, prefix: str) -> None:
    def seen(heading: str, frame: str) -> list[str]:
        return kinds(logged(report(heading.replace("python", name), frame, name), prefix))

    assert [seen(HUNG, OURS), seen(OOPS, OURS), seen(WARNING, OURS)] == [["hang"], ["oops"], ["kernel_warning"]]
    assert seen(OOM, OURS) == seen(HUNG, THEIRS) == []
