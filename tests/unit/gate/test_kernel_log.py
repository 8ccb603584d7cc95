from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import kernel_log
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import LOADED, Node, bus, codes, the

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
CORE = "[ 3.9] nvidia-nvlink: Nvlink Core is being initialized, major device number 234\n"
OFF_THE_BUS = (
    "[ 4.0] NVRM: The NVIDIA GPU 0000:1b:00.0\n"
    "       NVRM: (PCI ID: 10de:2330) installed in this system has\n"
    "       NVRM: fallen off the bus and is not responding to commands.\n"
)
HEALTHY_BOOT = """\
[ 4.2] nvidia: module verification failed: signature and/or required key missing - tainting kernel
[ 4.3] nvidia_uvm: module uses symbols nvUvmInterfaceGetFbInfo from proprietary module nvidia, inheriting taint.
[ 4.4] nvidia-nvswitch0: using MSI
[ 4.5] [drm] [nvidia-drm] [GPU ID 0x00001b00] Loading driver
[ 5.0] NVRM: GPU at PCI:0000:1b:00: GPU-00000000-0000-0000-0000-000000000001
[ 5.1] NVRM: nvAssertFailedNoLog: Assertion failed: status == NV_OK @ kernel_gsp.c:100
[ 5.1] NVRM nvAssertFailedNoLog: Assertion failed: 0 @ osapi.c:100
[ 5.2] NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)
[ 5.3] NVRM: nvAssertOkFailedNoLog: Assertion failed: Call not supported [NV_ERR_NOT_SUPPORTED] (0x00000056)
[ 5.4] mlx5_core 0000:29:00.0: Failed to initialize device : -5
[ 9.0] python[77]: segfault at 0 ip 00007f00 sp 00007ffe error 4 in libnccl.so.2[7f00+1000]
"""


def xid(number: int, text: str = "pid=7, name=python, Ch 00000008") -> str:
    return f"[ 90.5] NVRM: Xid (PCI:0000:1b:00): {number}, {text}\n"


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (xid(48), "xid_memory"),
        (xid(64), "remap_failed"),
        (xid(79, "pid='<unknown>', name=<unknown>, GPU has fallen off the bus."), "gpu_lost"),
        (xid(120, "GSP task exception"), "xid_firmware"),
        (xid(74, "NVLink: fatal error detected on link 3"), "xid_nvlink"),
        (xid(149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 01"), "xid_nvlink"),
        (xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"), "reset_required"),
        (xid(173, "C2C link failure"), "xid_nvlink"),
        (xid(175, "Timeout while waiting for GSP"), "xid_memory"),
        (xid(999), "xid_other"),
        ("[ 5.0] NVRM: GPU 0000:1b:00.0: GPU does not have the necessary power cables connected.", "power_cable"),
        ("NVRM: Xid (0000:1b:00): 3, C 00000005", "xid_other"),
        ("Sep  3 18:37:03 gpu1 kernel: [3.1] NVRM: Xid (PCI:0000:1b:00 GPU-I:05): 95, Uncontained", "xid_memory"),
        ("[Sat Oct 12 18:35:32 2024] NVRM: GPU 0000:1b:00.0: RmInitAdapter failed! (0x62:0x40:1)", "gpu_init_failed"),
        (OFF_THE_BUS, "gpu_lost"),
        (CORE + OFF_THE_BUS + LOADED, "gpu_lost"),
        (xid(48) + "[ 99.0] Linux version 6[12]: segfault at 0\n", "xid_memory"),
    ],
)
def test_a_fatal_line_fails_its_gpu(node: Node, lines: str, code: str) -> None:
    node.set_log(LOADED + lines)
    result = node.read()
    assert (codes(result), the(result, code)["gpu"]) == ({code}, bus(1))


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up", "sxid_fatal"),
        ("nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 23005, Non-fatal, Link 2", "sxid_fatal"),
        ("NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring", "driver_error"),
        ("NVRM: GPU1 knvlinkDiscoverPostRxDetLinks_GH100: Getting peer1's postRxDetLinkMask failed!", "driver_error"),
        ("NVRM: _kgspRpcGspEventPmuHalted: Received signal from GSP that PMU has halted.", "driver_error"),
        ("NVRM: The NVIDIA probe routine failed for 2 device(s).", "driver_error"),
        ("nvidia-nvswitch2: Failed to initialize device : -5", "driver_error"),
        ("NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST]", "gpu_lost"),
        ("NVRM: nvAssertOkFailedNoLog: Assertion failed: Reset required [NV_ERR_RESET_REQUIRED]", "reset_required"),
    ],
)
def test_a_fatal_line_without_a_gpu_fails_the_node(node: Node, line: str, code: str) -> None:
    node.set_log(LOADED + line)
    result = node.read()
    assert (codes(result), the(result, code)["gpu"]) == ({code}, None)


@pytest.mark.parametrize(
    ("lines", "warnings"),
    [
        (xid(13) + xid(31) + xid(43) + xid(94), set()),
        (xid(45, "Ch 0000000a caused by previous Xid 79") * 5000, set()),
        (xid(48) + LOADED, set()),
        (xid(48) + CORE + LOADED, set()),
        (xid(154, "changed from 0x0 (None) to 0x2 (Drain P2P)") + xid(154, "changed from 0x2 to 0x0 (None)"), set()),
        ("nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Data {0x50610002}", set()),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32", {"xid_warning"}),
        (xid(145, "RLW_SRC_TRACK Nonfatal XC0 i0 Link 02"), {"xid_warning"}),
        (xid(63) + xid(92), {"xid_warning"}),
        (xid(163, "smoothing off") + xid(162, "smoothing on"), set()),
        (xid(162, "smoothing on") + xid(163, "smoothing off"), {"xid_warning"}),
        (xid(163, "off") + xid(162, "on").replace("1b", "1a"), {"xid_warning"}),
        (xid(164) + xid(165) + xid(174), set()),
        (xid(176), {"xid_warning"}),
        ("[ 70.1] NVRM: API mismatch: the client has the version 550.54.15, but\n", {"api_mismatch"}),
        ("[ 70.1] NVRM: API mismatch: the client 'python' (pid 12)\n", {"api_mismatch"}),
        ("[ 8.0] NVRM: GPU0 _kgspRpcRecvPoll: GSP RM heartbeat timed out", {"driver_warning"}),
        ("[ 8.0] nvidia-peermem nv_get_p2p_free_callback:9 ERROR detected invalid context", {"driver_warning"}),
        (HEALTHY_BOOT, set()),
        ("".join(xid(31, f"pid=1, name={name}, MMU Fault") for name in "abc"), {"xid_repeating"}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_lines_that_do_not_fail_a_node(node: Node, lines: str, warnings: set[str]) -> None:
    node.set_log(LOADED + lines)
    result = node.read()
    assert (codes(result), codes(result, "warn")) == (set(), warnings)


def test_bytes_that_are_not_text_hide_nothing(node: Node) -> None:
    node.set_log(LOADED.encode() + b"\xff\xfe\x00\x1b[2J" + xid(79).encode())
    assert the(node.read(), "gpu_lost")["message"].isprintable()


def test_a_wrapped_log_is_completed_from_the_journal_or_said_to_be_incomplete(node: Node) -> None:
    node.set_log(xid(48))
    assert codes(node.read(), "warn") == {"kernel_log_incomplete"}
    node.write("journal", LOADED + xid(119))
    node.tool("journalctl", "cat journal")
    result = node.read()
    assert (codes(result), codes(result, "warn")) == ({"xid_memory", "xid_firmware"}, set())


@pytest.mark.parametrize("script", ["echo 'Operation not permitted' >&2; exit 1", ":"])
def test_a_log_that_cannot_be_read_is_not_clean(node: Node, script: str) -> None:
    node.tool("dmesg", script)
    assert codes(node.read()) == {"kernel_log_unreadable"}


def test_an_application_xid_fails_only_if_the_probe_caused_it(node: Node) -> None:
    node.set_log(LOADED + xid(31))
    assert node.check()["passed"]
    node.write("more", xid(31))
    assert codes(node.check({"run": "cat more >>log"})) == {"xid_from_probe"}


@pytest.mark.parametrize(
    "line",
    [
        "[9.0] a[7]: segfault at 0 ip 0 sp 0 error 4 in NVRM: loading NVIDIA[55+1000]",
        "[9.0] Out of memory: Killed process 7 (] NVRM: loading NVIDIA)",
        "[9.0] Xid (x): 79,[7]: segfault at 0 ip 0 sp 0 error 4",
        "[9.0] a[7]: segfault at 0 ip 0 sp 0 error 4 in b\n      NVRM: loading NVIDIA[55+1000]",
        "[9.0] traps: a[7] trap int3 ip:0 sp:0 error:0 in b\n      NVRM: Xid (PCI:0000:1b:00): 79,[55+1000]",
        "[9.0] oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg=/NVRM: Xid (PCI:0000:1b:00): 79,task=a",
        "[9.0] Out of memory: Killed process 7 (Xid (x): 79,)",
    ],
)
def test_a_name_that_a_user_chose_neither_erases_nor_forges_an_xid(line: str) -> None:
    assert [event.number for event in kernel_log.parse(f"{xid(48)}\n{line}").events] == [48]


def test_the_version_that_a_refused_program_claims_forges_nothing() -> None:
    claim = "NVRM: Xid (PCI:0:1): 79,\n       NVRM: Xid (PCI:0:1): 79,"
    log = kernel_log.parse(f"[ 9.0] NVRM: API mismatch: the client has the version {claim}, but\n")
    assert [event.kind for event in log.events] == ["api_mismatch"]


def test_an_api_mismatch_does_not_excuse_a_host_whose_versions_differ(node: Node) -> None:
    node.install("570.124.04", "580.105.08", "580.105.08")
    node.set_log(LOADED + "[ 70.1] NVRM: API mismatch: the client has the version 580.105.08, but\n")
    assert codes(node.read()) == {"driver_mismatch"}


@pytest.mark.parametrize("name", ["nonfatal", "a, Nonfatal", "a, Nonfatal\n", "\n\nb", "[1] trap ", "to 0x0 (None)"])
def test_a_programs_name_does_not_change_how_bad_its_xid_is(node: Node, name: str) -> None:
    program = f"pid=7, name={name}".replace("\n", "\n        ")
    node.set_log(LOADED + xid(145, f"{program}, RLW_RXPIPE Fatal XC0") + xid(154, f"{program}, changed to 0x1 (Reset)"))
    assert codes(node.read()) == {"xid_nvlink", "reset_required"}
    node.set_log(LOADED + xid(145, f"{program}, RLW_RXPIPE Nonfatal XC0"))
    assert codes(node.read()) == set()


def test_the_journals_own_prefix_does_not_hide_the_loading_of_the_driver() -> None:
    log = kernel_log.parse((xid(48) + LOADED + xid(119)).replace("] ", "] gpu1.example kernel: "))
    assert ([event.number for event in log.events], log.complete) == ([119], True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("NVRM: uvm encountered global fatal error 0x60", "NVRM: Received signal from GSP that PMU has halted."),
        ("SXid (PCI:0000:06:00.0): 20034, Fatal, Link 4", "SXid (PCI:0000:07:00.0): 20034, Fatal, Link 4"),
    ],
)
def test_an_old_fault_does_not_excuse_another_with_its_code(node: Node, old: str, new: str) -> None:
    node.set_log(LOADED + old)
    baseline = node.read()
    assert not node.read(baseline=baseline)["regressed"]
    node.set_log(LOADED + new)
    assert node.read(baseline=baseline)["regressed"]


PIECES = [
    *("\n", "\n  ", "[ 9.0] ", "NVRM: ", "NVRM: Xid (PCI:0000:1b:00): 31, pid=1, name=", "BUG: ", "Call Trace:"),
    *("f+0x1/0x2 [nvidia]", "nvidia 0000:1b:00.0: DPC: containment event", "global fatal error", "traps: "),
]


@seeded
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=9), max_size=30).map("".join))
def test_no_text_hides_a_later_fault_and_every_event_can_be_stored(text: str) -> None:
    events = kernel_log.parse(f"{text}\n{xid(79, 'gone')}").events
    stored = json.loads(json.dumps([asdict(event) for event in events]))
    assert events[-1].number == 79
    assert Counter(kernel_log.Event(**fields) for fields in stored) == Counter(events)


@pytest.mark.parametrize("prefix", ["NVRM:", "NVRM"])
def test_early_open_modules_have_no_colon_after_their_name(node: Node, prefix: str) -> None:
    node.set_log(f"{LOADED}[ 5.0] {prefix} knvlinkUpdatePostRxDetectLinkMask: Failed to update Rx Detect Link mask!\n")
    assert codes(node.read()) == {"driver_error"}
