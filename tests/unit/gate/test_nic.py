"""The all-reduce through the network adapters, with a scripted Python. test_cuda.py runs it on torch."""

from __future__ import annotations

import json
import random
import resource

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import BaselineError, load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.nccl_network import Connection, Network, is_rdma
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.session import Session

from bench.gpu import __main__ as trial
from tests.unit.gate.node import LOADED, REPOSITORY, bus, codes, mig, the, uuid

RATE = "nic_all_reduce_gb_s"
PORT = "sys/class/infiniband/mlx5_0/ports/1/state"
GOOD = {}
INCIDENT = {"ranks": {"all": {"stage": "ddp_init", "error": "RuntimeError: inconsistent 0 params"}}}


def every_rank(**changes):
    return {"ranks": {"all": changes}}


def refused(**facts):
    warning = "misc/ibvwrap.cc:194 NCCL WARN Call to ibv_reg_mr failed"
    return {"say": warning, **every_rank(stage="nic_all_reduce", error="DistBackendError", facts=facts)}


SOCKETS = {"via": "NET/Socket/0"}
SLOW = every_rank(rates={RATE: 20.0})
BROKEN = {
    "sockets": (SOCKETS, "rdma_lost"),
    "tcp": ({"via": "NET/Libfabric/0", "say": "NCCL INFO NET/OFI Selected provider is tcp, fabric is x"}, "rdma_lost"),
    "wrong": (every_rank(stage="nic_all_reduce", error="WrongResult", wrong=True), "nic_wrong"),
    "hang": (every_rank(stage="nic_all_reduce"), "nic_failed"),
    "error": (refused(), "nic_failed"),
    "crash": ({"ranks": {"1": {"stage": "nic_all_reduce", "died": -11}}}, "nic_failed"),
    "no adapter used": ({"via": "P2P/CUMEM"}, "nic_failed"),
    "no rate": (every_rank(rates={RATE: 0.0}), "nic_failed"),
    "killed": ({"exit": 137}, "probe_killed"),
}


@pytest.fixture
def node(node):
    node.write(PORT, "4: ACTIVE\n")
    return node


def notes(result):
    return " ".join(found["message"] for found in result["findings"] if found["code"] == "not_measured")


def test_the_transport_gpudirect_and_the_rate_are_recorded(node):
    chatter = "x NCCL INFO Using network IB\n" * 2 + "x NCCL INFO Trees [0] 1/-1/-1->0->-1\n" * 2000
    result = node.check(GOOD, {"say": chatter + "x NCCL WARN NET/IB : port error"}, baseline=node.check())
    evidence = result["evidence"]
    assert (result["findings"], [start["plan"]["nic"] for start in node.starts]) == ([], [False, True])
    assert (evidence["nic"]["transport"], evidence["nic"]["gpudirect"]) == ("IB", {uuid(0): 1, uuid(1): 1})
    assert evidence["rates"]["node"] == {"all_reduce_gb_s": 300, RATE: 40}
    assert result["log"].count("NCCL INFO") == 1


def test_a_node_without_an_active_adapter_and_a_simulation_pay_nothing(node):
    assert (node.check(simulate=True)["evidence"]["nic"], len(node.starts)) == ({}, 1)
    node.write(PORT, "1: DOWN\n")
    result = node.check(baseline=node.check())
    assert (result["findings"], result["evidence"]["nic"], len(node.starts)) == ([], {}, 1)


@pytest.mark.parametrize(("script", "code"), BROKEN.values(), ids=BROKEN)
def test_a_fault_fails_the_node_only_if_the_baseline_worked(node, script, code):
    result = node.check(GOOD, script, baseline=node.check())
    assert (codes(result), result["regressed"]) == ({code}, True)
    first = node.check(GOOD, script)
    for result in (first, node.check(GOOD, script, baseline=first)):
        assert (result["passed"], result["could_not_run"], result["loading_mode"]) == (True, False, "LAZY")
        assert "network adapters was not measured" in notes(result)
        assert RATE not in result["evidence"]["rates"]["node"]
    assert "where it did not work" in notes(node.check(baseline=first))


def test_a_failure_is_not_retried_and_quotes_nccl(node):
    result = node.check(GOOD, refused(), GOOD, baseline=node.check())
    assert ("ibv_reg_mr failed" in the(result, "nic_failed")["message"], len(node.starts)) == (True, 2)


def test_gpudirect_is_asked_only_of_the_gpus_that_had_it(node):
    without = {"via": "NET/IB/1"}
    baseline = node.check(GOOD, {"ranks": {"0": without}})
    assert node.check(GOOD, {"ranks": {"0": without}}, baseline=baseline)["findings"] == []
    assert the(node.check(GOOD, without, baseline=baseline), "gpudirect_lost")["gpu"] == bus(1)


def test_a_low_rate_is_measured_again_by_itself(node):
    baseline = node.check()
    assert node.check(GOOD, every_rank(rates={RATE: 25.0}), baseline=baseline)["passed"]
    recovered = node.check(GOOD, SLOW, GOOD, baseline=baseline)
    assert (recovered["findings"], recovered["evidence"]["rates"]["node"][RATE]) == ([], 40)
    result = node.check(GOOD, SLOW, baseline=baseline)
    assert (codes(result), RATE in the(result, "rate_dropped")["message"]) == ({"rate_dropped"}, True)
    assert [start["plan"]["nic"] for start in node.starts] == [False, True, True, True]


def test_a_node_that_trains_only_with_eager_has_a_baseline_too(node):
    baseline = node.check(INCIDENT, GOOD)
    assert (codes(baseline), baseline["loading_mode"]) == ({"ddp_failed"}, "LAZY")
    assert (
        node.starts[-1]["environment"]["CUDA_MODULE_LOADING"] == baseline["evidence"]["nic"]["loading_mode"] == "EAGER"
    )
    cured = node.check(baseline=baseline)
    assert (cured["passed"], cured["evidence"]["nic"]["loading_mode"]) == (True, "LAZY")
    assert not notes(cured)
    unmeasured = node.check(INCIDENT, GOOD, INCIDENT, GOOD)
    assert (
        notes(node.check(baseline=unmeasured))
        == "The GPUs' rates were not compared with the baseline, which lacks them."
    )
    assert "with EAGER" in the(node.check(GOOD, SOCKETS, baseline=baseline), "rdma_lost")["message"]
    assert codes(node.check(GOOD, SLOW, baseline=baseline)) == {"rate_dropped"}
    assert not node.check(INCIDENT, GOOD, baseline=baseline)["regressed"]


def test_a_node_that_cannot_train_is_not_tried(node):
    result = node.check(INCIDENT, baseline=node.check())
    assert (codes(result), any(start["plan"]["nic"] for start in node.starts)) == ({"ddp_failed"}, False)


def test_a_baseline_of_an_earlier_release_asks_for_nothing(node):
    journal = json.loads((REPOSITORY / "tests/unit/rollout/stored/format-1/nodes/somagpu095.json").read_text())
    baseline = journal["results"]["check_before"]
    for index, gpu in enumerate(baseline["evidence"]["gpus"]):
        gpu["uuid"] = uuid(index)
    assert node.check(GOOD, SOCKETS, baseline=baseline)["passed"]
    assert "adapters was not compared with the baseline, which lacks it" in notes(node.check(baseline=baseline))


def test_another_torch_or_other_gpus_are_not_compared(node):
    baseline = node.check()
    assert node.check({"launcher": {"torch": "2.12.0"}}, SOCKETS, baseline=baseline)["passed"]
    assert node.check(GOOD, SOCKETS, baseline=baseline, devices=[bus(0)])["passed"]


def test_slingshot_counts_and_an_adapter_that_has_gone_is_no_excuse(node):
    node.write(PORT, "1: DOWN\n")
    adapter = node.write("sys/class/cxi/cxi0", "")
    cxi = {"via": "NET/AWS Libfabric/0/GDRDMA", "say": "NCCL INFO NET/OFI Selected Provider is cxi (found 4 nics)"}
    baseline = node.check(GOOD, cxi)
    assert baseline["evidence"]["nic"]["transport"] == "AWS Libfabric (cxi)"
    adapter.unlink()
    assert codes(node.check(GOOD, SOCKETS, baseline=baseline)) == {"rdma_lost"}


def test_an_only_gpu_takes_two_ranks_and_gives_no_rate(node):
    node.set_gpus({})
    baseline = node.check()
    assert (node.starts[1]["plan"]["ranks"], RATE in str(baseline["evidence"]["rates"])) == (2, False)
    assert "take turns on one GPU" in notes(baseline)
    assert the(node.check(GOOD, {"via": "NET/IB/0"}, baseline=baseline), "gpudirect_lost")["gpu"] == bus(0)


@pytest.mark.parametrize("gpu", [{"compute_mode": "Exclusive_Process"}, mig(2)])
def test_a_gpu_that_two_ranks_cannot_share_is_not_measured(node, gpu):
    node.set_gpus(gpu)
    result = node.check()
    assert (result["passed"], len(node.starts), "It needs two whole GPUs" in notes(result)) == (True, 1, True)


@pytest.mark.parametrize(("limit", "failures"), [(65536, set()), (-1, {"nic_failed"})])
def test_a_lower_memlock_limit_is_not_put_down_to_the_driver(node, limit, failures):
    result = node.check(GOOD, refused(memlock=limit), baseline=node.check(GOOD, every_rank(facts={"memlock": -1})))
    assert (codes(result), "may lock only 64 KiB" in notes(result)) == (failures, not failures)


def test_the_stage_keeps_to_the_probes_deadline(node, monkeypatch):
    left = iter([300, 300, 0])  # for the probe, for the decision to go on, and then for the stage
    monkeypatch.setattr(Session, "_time_left", lambda _session: next(left))
    result = node.check(GOOD, {"run": "sleep 600"})
    assert (result["passed"], "adapters was not measured" in notes(result)) == (True, True)
    assert [start["plan"]["timeout"] for start in node.starts] == [300, 2]


def test_a_start_that_would_be_short_of_time_is_not_taken_for_a_hang(node, monkeypatch):
    baseline = node.check()
    monkeypatch.setattr(Session, "_time_left", lambda _session: 70)
    result = node.check(GOOD, BROKEN["hang"][0], baseline=baseline)
    assert (result["passed"], len(node.starts), "Too little of the timeout" in notes(result)) == (True, 1, True)


def test_the_stage_gives_way_to_a_job(node):
    node.add_process(50, "slurmstepd: [12.batch]")
    (node.root / "proc").rename(node.root / "later")
    assert codes(node.check(GOOD, {"run": "mv later proc; sleep 600"})) == {"node_busy"}


def test_a_stage_that_never_worked_fails_only_for_what_it_leaves_behind(node):
    def logs(number):
        return {"run": f"echo 'NVRM: Xid (PCI:0000:1a:00): {number}, pid=9, name=python, Ch 8' >>log"}

    assert node.check(GOOD, {**refused(), **logs(31)})["passed"]
    node.set_log(LOADED)
    assert codes(node.check(logs(13), {**refused(), **logs(31)})) == {"xid_from_probe"}
    assert codes(node.check(GOOD, every_rank(stage="nic_all_reduce", unkillable=True))) == {"rank_unkillable"}
    assert codes(node.check(GOOD, {**refused(), **logs(79)})) == {"gpu_lost"}


def test_only_the_stage_gets_a_higher_memlock_limit(node):
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, limits[1]))
    try:
        assert node.check({"run": "ulimit -l >>limits"}, commands=["[ $(ulimit -l) = 4 ]"])["passed"]
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)
    probe, stage = (node.root / "limits").read_text().split()
    assert (probe, stage in ("unlimited", str(limits[1] >> 10))) == ("4", True)


@pytest.mark.parametrize("damage", [{"gpudirect": []}, {"gpudirect": {"GPU-0": "yes"}}, {"memlock": "8M"}, {"new": 1}])
def test_a_damaged_baseline_is_refused(node, damage):
    baseline = node.check()
    baseline["evidence"]["nic"].update(damage)
    with pytest.raises(BaselineError):
        load_baseline(baseline)


def test_the_trial_for_gpu_owners_shows_the_stage(node, capsys):
    baseline = node.check()
    results = [node.check(baseline=baseline), node.check(GOOD, SOCKETS, baseline=baseline)]
    trial.show_series(trial.Series("two GPUs", {}, baseline, results, [1.0, 1.0]))
    shown = capsys.readouterr().out
    assert "2 x the all-reduce through the network adapters ran over IB; GPUDirect RDMA by GPU: 100%, 100%" in shown
    assert (RATE in shown, "ran over Socket" in shown, "1 false alarms" in shown) == (True, True, True)


@pytest.mark.parametrize(
    ("text", "connection"),
    [
        ("00 : 1[cb000] -> 0[7000] [receive] via NET/IB/3/GDRDMA", (0, "receive", "IB", True)),  # 2.10
        ("03/0 : 1[cb000] -> 0[7000] [send] via NET/IBext/3(2)/GDRDMA/Shared", (1, "send", "IBext", True)),  # 2.12
        ("00/1 : 7[7] -> 0[0] [send] via NET/AWS Libfabric/0/Shared", (7, "send", "AWS Libfabric", False)),  # 2.18
        ("15/0 : 2[2] -> 3[3] [receive] via NET/IBext_v8/12/GDRDMA(PCI)", (3, "receive", "IBext_v8", True)),  # 2.26
        ("00/0 : 0[0] -> 1[1] [send] via NET/Socket/0", (0, "send", "Socket", False)),
        ("00/0 : 0[0] -> 1[1] via P2P/CUMEM/read", None),
        ("00/02 :    0   1", None),
    ],
)
def test_the_lines_of_each_release_are_read(text, connection):
    network = Network()
    network.read(f"[2026-01-02 03:04:05] gpu7:41:52 [0] NCCL INFO Channel {text}")
    assert network.connections == ([Connection(*connection)] if connection else [])
    assert is_rdma(network.transport) == (connection is not None and "Socket" not in text)


def test_a_damaged_line_never_raises_or_invents_gpudirect():
    chance = random.Random(16)
    line = "x NCCL INFO Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0(1)/GDRDMA(PCI)/Shared"
    network = Network()
    for _round in range(2000):
        at = chance.randrange(len(line))
        damaged = (
            line[:at] + "".join(chance.choices("/[]() 9\0٣x", k=chance.randrange(4))) + line[at + chance.randrange(9) :]
        )
        network.connections.clear()
        network.read(damaged)
        assert "/GDRDMA" in damaged or network.gpudirect_share(list(range(100))) == 0
