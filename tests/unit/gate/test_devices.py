"""Which GPUs the probe runs on, and whether torch has kernels for them."""

import os
import resource

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import job, slurmd
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.arguments import ArgumentError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import bus, codes, request, the, uuid

DISPLAY = {"product_name": "NVIDIA T400", "fb_memory_usage/total": "2048 MiB"}
LARGE = {"fb_memory_usage/total": "81559 MiB"}
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def probed(node):
    return node.starts[0]["plan"]["devices"]


def offer(node, files):
    node.tool("slurmd", f"echo 'slurmd: Gres Name=gpu Type=(null) Count=2 Index=0 ID=7696487 File={files} (null)' >&2")


@pytest.fixture
def station(node):
    """The minor numbers are not in the order of the bus."""
    node.set_gpus(*({**gpu, "minor_number": str(2 - index)} for index, gpu in enumerate((LARGE, DISPLAY, LARGE))))
    node.tool("slurmd", "exit 1")
    return node


@pytest.mark.parametrize("params", [{}, {"ranks": 2, "expected_gpus": 2}])
def test_a_display_adapter_is_left_out(station, params):
    result = station.check(**params)
    assert (codes(result), codes(result, "warn"), probed(station)) == (set(), set(), [uuid(0), uuid(2)])
    assert the(result, "gpu_left_out")["gpu"] == bus(1)


def test_a_display_adapter_does_not_stand_in_for_a_missing_gpu(station):
    assert codes(station.read(expected_gpus=3)) == {"gpu_count_low"}


def test_small_gpus_with_no_large_one_beside_them_are_probed(node):
    node.set_gpus(DISPLAY, DISPLAY)
    assert (node.check()["passed"], probed(node)) == (True, [uuid(0), uuid(1)])


@pytest.mark.parametrize(("files", "indexes"), [("/dev/nvidia[0-2]", [0, 1, 2]), ("/dev/nvidia2", [0])])
def test_slurm_decides_where_it_can_say(station, files, indexes):
    offer(station, files)
    assert station.check(expected_gpus=len(indexes))["passed"]
    assert probed(station) == [uuid(index) for index in indexes]


def test_a_job_has_a_rank_for_each_gpu_that_is_for_jobs(station):
    staged = job.stage(request(python="true"))
    assert '"ranks": 2' in (job.FOLDER / staged["token"] / "run").read_text()


@pytest.mark.parametrize("typed", [[bus(1)], ["0000:1b:00.0"], ["1b:00.0"], ["0000:1B:00.0, 1b:00.0"]])
def test_the_site_may_name_the_gpus(station, typed):
    assert (station.check(devices=typed)["passed"], probed(station)) == (True, [uuid(1)])


def test_an_all_reduce_between_other_gpus_is_not_compared(node):
    node.set_gpus({}, {}, {})
    baseline = node.check(devices=[bus(0), bus(1)])
    assert node.check({"ranks": {"all": {"rates": {"all_reduce_gb_s": 20.0}}}}, baseline=baseline)["passed"]


@pytest.mark.parametrize("scope", ["preflight", "full"])
def test_a_name_that_is_no_gpu_fails(node, scope):
    node.add_pci(0, "nvidia")
    assert the(node.check(devices=[bus(0), bus(5)], scope=scope), "device_unknown")["gpu"] == bus(5)


@pytest.mark.parametrize("typed", ["0", "420.0", uuid(0), "0000:zz:00.0"])  # YAML reads 0000:07:00.0 as 420.0
def test_what_is_no_bus_id_is_refused(typed):
    with pytest.raises(ArgumentError, match="in quotes"):
        request(devices=[typed])


@quick
@given(st.sets(st.integers(0, 15), min_size=1), st.text())
def test_slurmds_gpus_are_read_in_each_of_its_forms(minors, noise):
    lines = [f"Gres Name=gpu Type=a Count=1 File=/dev/nvidia{n},/dev/nvidia-caps/nvidia-cap99 Cores=0" for n in minors]
    others = "\nGres Name=mps Type=(null) Count=100 File=/dev/nvidia77"
    assert slurmd.parse_gres("\n".join([noise, *lines]) + others) == sorted(minors)
    assert slurmd.parse_gres(f"Gres Name=gpu Count=2 File=/dev/nvidia[{','.join(map(str, minors))}]") == sorted(minors)


def test_the_sites_checks_get_slurmds_memlock_limit(node, monkeypatch):
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    monkeypatch.setattr(slurmd, "running_slurmd", os.getpid)
    monkeypatch.setattr(resource, "prlimit", lambda *_: (4096, limit[1]))
    try:
        assert node.check(commands=["[ $(ulimit -l) = 4 ]"])["passed"]
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limit)


K80, V100, A100, L40S, H100, B200, B300, RTX_5090 = 0x102D, 0x1DB5, 0x20B2, 0x26B9, 0x2330, 0x2901, 0x3182, 0x2B85
TO_HOPPER = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"


@pytest.mark.parametrize(
    ("kernels", "devices", "needed", "refused"),
    [
        ("sm_75 sm_90 compute_120", [V100], None, True),
        ("sm_50 sm_70 sm_90a", [V100, H100], 2, False),
        (TO_HOPPER, [L40S], None, False),
        (TO_HOPPER, [B200], None, True),
        (f"{TO_HOPPER} compute_90", [B200], None, False),
        (f"{TO_HOPPER} compute_90a", [B200], None, True),
        ("sm_90 sm_100", [B300], None, False),
        ("sm_90 sm_100a", [B300], None, True),
        ("sm_90 sm_100", [RTX_5090], None, True),
        (TO_HOPPER, [0x7000], None, False),
        (TO_HOPPER, [A100, K80, A100], 2, False),
        (TO_HOPPER, [A100, K80, A100], 3, True),
        (TO_HOPPER, [A100, K80], 7, False),  # seven slices
    ],
)
def test_preflight_knows_whether_torch_has_kernels_for_the_gpus(node, kernels, devices, needed, refused):
    for index, device in enumerate(devices):
        node.add_pci(index, "nvidia", device=device)
    result = node.check({"launcher": {"kernels": kernels}}, scope="preflight", expected_gpus=needed)
    assert codes(result) == ({"torch_unusable"} if refused else set())
