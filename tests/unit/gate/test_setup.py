"""What a site has set up must outlast the update: settings, the licence, modules, daemons and IMEX."""

from __future__ import annotations

import json
import shutil
from typing import Any

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import check
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import BaselineError, load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.setup import configured_parameters
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import REPOSITORY, Node, codes, the, uuid

DEPRECATED = "Requested functionality has been deprecated"
CHANNELS = "dev/nvidia-caps-imex-channels"
PARAMETERS = "proc/driver/nvidia/params"


def power(
    limit: int, default: int = 700, parent: str = "gpu_power_readings", tag: str = "requested_"
) -> dict[str, str]:
    return {f"{parent}/{tag}power_limit": f"{limit}.00 W", f"{parent}/default_power_limit": f"{default}.00 W"}


def clock(value: str, default: str = "1980 MHz") -> dict[str, str]:
    return {"applications_clocks/graphics_clock": value, "default_applications_clocks/graphics_clock": default}


def licence(status: str | None, mode: str = "VGPU") -> dict[str, Any]:
    return {
        "gpu_virtualization_mode/virtualization_mode": mode,
        "vgpu_software_licensed_product/license_status": status,
    }


def verdict(node: Node, baseline: dict[str, Any]) -> tuple[set[str], set[str]]:
    result = node.read(baseline=baseline)
    assert result["regressed"] != result["passed"]
    return codes(result), codes(result, "warn")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (power(500), power(700), "power limit is 700.00 W (the default), and was 500.00 W"),
        (power(500, parent="power_readings", tag=""), power(700), "power limit"),
        (power(700), power(500), "power limit"),
        (power(500), power(500, default=650), None),
        (power(700), power(650, default=650), None),
        (power(500, parent="power_readings", tag=""), power(500), None),
        (clock("1410 MHz"), clock("1980 MHz"), "application clock"),
        (clock("1410 MHz"), clock(DEPRECATED, DEPRECATED), None),
        ({"accounting_mode": "Enabled"}, {"accounting_mode": "Disabled"}, "accounting mode"),
        ({"deferred_clocks/mem_clock": "1593 MHz"}, {"deferred_clocks/mem_clock": "N/A"}, "deferred memory clock"),
        ({"sparse_operation_mode": "N/A"}, {"sparse_operation_mode": "Disabled"}, None),
    ],
)
def test_a_changed_setting_warns(node: Node, before: dict[str, str], after: dict[str, str], words: str | None) -> None:
    node.set_gpus(before)
    baseline = node.read()
    node.set_gpus(after)
    assert verdict(node, baseline) == (set(), {"setting_changed"} if words else set())
    assert not words or words in the(node.read(baseline=baseline), "setting_changed")["message"]


@pytest.mark.parametrize(
    ("mode", "status", "failures"),
    [
        ("VGPU", "Licensed (Expiry: ERR!)", set()),
        ("VGPU", "Unlicensed", {"vgpu_unlicensed"}),
        ("VGPU", "Unlicensed (Unrestricted)", {"vgpu_unlicensed"}),
        ("VGPU", None, {"vgpu_unlicensed"}),
        ("Pass-Through", "Unlicensed", {"vgpu_unlicensed"}),
        ("Pass-Through", None, set()),
    ],
)
def test_a_licence_must_be_back(node: Node, mode: str, status: str | None, failures: set[str]) -> None:
    node.set_gpus(licence("Licensed (Expiry: 2031-1-2 3:4:5 GMT)", mode))
    baseline = node.read()
    node.set_gpus(licence(status, mode))
    assert verdict(node, baseline) == (failures, set())


def test_a_licence_is_waited_for(node: Node, monkeypatch: pytest.MonkeyPatch) -> None:
    node.set_gpus(licence("Licensed"))
    baseline = node.read()
    node.set_gpus(licence("Unlicensed"))
    assert codes(node.read()) == {"vgpu_unlicensed"}
    nap = type("Clock", (), {"monotonic": lambda: 0.0, "sleep": lambda _seconds: node.set_gpus(licence("Licensed"))})
    monkeypatch.setattr(check, "time", nap)
    assert node.read(baseline=baseline, settle_timeout=60)["passed"]


@pytest.mark.parametrize(
    ("path", "text", "failures"),
    [
        ("sys/module/nvidia_fs/refcnt", "0", {"module_lost"}),
        ("sys/module/nvidia/holders/sites_own", "", {"module_lost"}),
        ("proc/modules", "nvidia 9 2 nvidia_uvm,gdrdrv, Live 0x0\n", {"module_lost"}),
        ("proc/modules", "nvidia 9 2 nvidia_uvm,nvidia_modeset, Live 0x0\nxfs 9 0 - Live 0x0\n", set()),
        ("proc/modules", "nvidia 9 0 - Live 0x0\n", set()),
    ],
)
def test_a_module_that_uses_the_driver_must_be_back(node: Node, path: str, text: str, failures: set[str]) -> None:
    file = node.write(path, text)
    baseline = node.read()
    file.unlink()
    shutil.rmtree(node.root / "sys/module/nvidia_fs", ignore_errors=True)
    assert verdict(node, baseline) == (failures, set())


def test_only_the_parameters_that_a_site_sets_are_compared(node: Node) -> None:
    node.write(PARAMETERS, "RmProfilingAdminOnly: 0\nEnableGpuFirmware: 0\nEnableResizableBar: 0\n")
    hmm = node.write("sys/module/nvidia_uvm/parameters/uvm_disable_hmm", "Y")
    node.write("proc/cmdline", "ro nvidia-uvm.uvm_disable_hmm=1")
    conf = node.write("etc/modprobe.d/site.conf", "options nvidia-current NVreg_EnableGpuFirmware=0\n")
    baseline = node.read()
    hmm.unlink()
    assert verdict(node, baseline) == (set(), set())
    conf.unlink()
    hmm.write_text("N")
    node.write(PARAMETERS, "RmProfilingAdminOnly: 1\nEnableGpuFirmware: 18\nEnableResizableBar: 1\n")
    changed = [found for found in node.read(baseline=baseline)["findings"] if found["code"] == "parameter_changed"]
    assert [found["message"].split()[2] for found in changed] == [
        "nvidia.EnableGpuFirmware",
        "nvidia.RmProfilingAdminOnly",
        "nvidia_uvm.uvm_disable_hmm",
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.text(max_size=30), st.text(st.characters(exclude_characters="\n\\"), max_size=30))
def test_a_parameter_is_found_amid_any_text_but_not_in_a_comment(before: str, comment: str) -> None:
    text = f"{before}\n\noptions nvidia a=1 \\\n NVreg_B=2 # NVreg_C=3 {comment}\n# options nvidia NVreg_D=4\n"
    assert configured_parameters(text, "") == {"nvidia.a", "nvidia.B"}


@pytest.mark.parametrize(
    ("daemon", "cgroup", "failures", "warnings"),
    [
        ("nvidia-imex", "system.slice/enabled.service", {"imex_lost"}, set()),
        ("nvidia-imex", "system.slice/wanted.service", {"imex_lost"}, set()),
        ("nvidia-imex", "", {"imex_lost"}, set()),
        ("nvidia-imex", "system.slice/disabled.service", set(), {"not_started_at_boot"}),
        ("nvidia-imex", "system.slice/slurmstepd.scope/job_7", set(), set()),
        ("nvidia-gridd", "system.slice/enabled.service", {"service_lost"}, set()),
        ("nvidia-persistenced", "system.slice/enabled.service", set(), {"service_stopped"}),
        ("nv-hostengine", "user.slice/user-0.slice/session-1.scope", set(), {"not_started_at_boot"}),
        ("nvidia-cuda-mps-server", "system.slice/enabled.service", set(), set()),
    ],
)
def test_a_daemon_must_be_back_if_a_boot_starts_it(
    node: Node, daemon: str, cgroup: str, failures: set[str], warnings: set[str]
) -> None:
    node.write("etc/systemd/system/multi-user.target.wants/enabled.service", "")
    node.write("etc/systemd/system/slurmd.service.d/site.conf", "[Unit]\nWants=wanted.service\n")
    node.add_process(50, f"/usr/bin/{daemon} -c config")
    node.write("proc/50/cgroup", f"0::/{cgroup}\n")
    baseline = node.read()
    assert verdict(node, baseline) == (set(), set())
    shutil.rmtree(node.root / "proc/50")
    assert verdict(node, baseline) == (failures, warnings)


@pytest.mark.parametrize(
    ("files", "failures"),
    [
        ({}, {"imex_lost"}),
        ({"lib/systemd/system/nvidia-imex.service": ""}, set()),
        ({"lib/systemd/system/nvidia-imex.service": "", PARAMETERS: "CreateImexChannel0: 1"}, {"imex_lost"}),
    ],
)
def test_an_imex_channel_must_be_back_unless_jobs_make_it(
    node: Node, files: dict[str, str], failures: set[str]
) -> None:
    for path, text in files.items():
        node.write(path, text)
    channel = node.write(f"{CHANNELS}/channel0", "")
    baseline = node.read()
    channel.unlink()
    assert verdict(node, baseline) == (failures, set() if failures else {"not_started_at_boot"})


def test_a_running_jobs_channel_is_not_kept(node: Node) -> None:
    node.write(f"{CHANNELS}/channel3", "")
    node.add_process(60, "slurmstepd: [7.batch]")
    assert node.read()["evidence"]["imex_channels"] == 0


def test_a_baseline_of_an_earlier_release_is_compared_as_far_as_it_goes(node: Node) -> None:
    journal = json.loads((REPOSITORY / "tests/unit/rollout/stored/format-1/nodes/somagpu095.json").read_text())
    baseline = journal["results"]["check_before"]
    for index, gpu in enumerate(baseline["evidence"]["gpus"]):
        gpu["uuid"] = uuid(index)
    node.set_gpus(power(500), {"accounting_mode": "Enabled"})
    assert verdict(node, baseline) == (set(), set())
    node.set_gpus({})
    assert verdict(node, baseline) == ({"gpu_disappeared"}, set())


@pytest.mark.parametrize(
    ("evidence", "gpu"),
    [
        ({"modules": "gdrdrv"}, {}),
        ({"modules": [{}]}, {}),
        ({"daemons": ["nvidia-imex"]}, {}),
        ({"imex_channels": None}, {}),
        ({"cdi": {"/etc/cdi/nvidia.yaml": {"devices": "all"}}}, {}),
        ({"cdi": {"/etc/other.yaml": {}}}, {}),
        ({}, {"settings": {"power limit": 500}}),
        ({}, {"nvlink_slowest": "fast"}),
        ({}, {"mig_layout": None}),
    ],
)
def test_a_damaged_baseline_is_refused(node: Node, evidence: dict[str, Any], gpu: dict[str, Any]) -> None:
    baseline = node.read()
    baseline["evidence"].update(evidence)
    baseline["evidence"]["gpus"][0].update(gpu)
    with pytest.raises(BaselineError, match=r"damaged|not a result of gpu_check"):
        load_baseline(baseline)
