"""The verdicts, on what the real gate returns for a made-up node."""

import copy
import json
import math
import random

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.peers import estimates, record
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.driver_verdict import RateChange, judge_driver
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.node_verdict import enter_node, judge_node
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.record import Record, RecordError, load_record
from ansible_collections.gpufleet.driver.plugins.module_utils.peers.sample import sample_of

from bench.verdicts.fleet import Conditions
from bench.verdicts.simulation import simulate
from tests.unit.gate.conftest import node  # noqa: F401
from tests.unit.gate.node import VERSION, WIDTH, bus, mig, uuid

OLD = "570.172.08"
ALL_REDUCE, MATMUL = "all_reduce_gb_s", "matmul_tflop_s"
_CHECKED = {}


@pytest.fixture
def made_up(node):  # noqa: F811
    for port in ("mlx5_0", "mlx5_1"):
        node.write(f"sys/class/infiniband/{port}/ports/1/state", "4: ACTIVE\n")
    return node


@pytest.fixture
def fleet(made_up):
    if not _CHECKED:
        _CHECKED.update(made_up.check())
    return Fleet()


def check(version=VERSION, evidence=None, mode="LAZY", **shares):
    result = {**copy.deepcopy(_CHECKED), "driver_version": version, "loading_mode": mode}
    for row in result["evidence"]["rates"].values():
        row.update({name: row[name] * share for name, share in shares.items() if name in row})
    result["evidence"].update(evidence or {})
    return result


class Fleet:
    """Uses the record as a rollout does, and stores it between all calls."""

    def __init__(self):
        self.stored, self.count = None, 0

    @property
    def record(self):
        return load_record(self.stored and json.loads(self.stored))

    def update(self, before=None, *afters, name=None, besides=(None, None)):
        self.count += 1
        name, kept = name or f"gpu{self.count}", self.record
        samples = [sample_of(after, besides[1]) for after in afters or [check()]]
        verdict = enter_node(kept, name, sample_of(before or check(OLD), besides[0]), samples)
        if verdict.passed:
            kept.add_accepted(name, samples[-1])
        self.stored = json.dumps(kept.to_dict(), sort_keys=True, allow_nan=False)
        return verdict

    def update_many(self, count, *checks, **options):
        return [self.update(*checks, **options) for _ in range(count)]

    def driver(self, **options):
        (verdict,) = judge_driver(self.record, **options)
        return verdict


def failures(verdict):
    return {found.code: found for found in verdict.findings if found.severity == "fail"}


def test_a_slower_driver_stops_the_rollout_and_no_node_is_blamed(fleet):
    for share in (0.93, 0.92, 0.94, 0.93, 0.925, 0.935, 0.92, 0.94):
        assert fleet.update(check(OLD), check(all_reduce_gb_s=share, matmul_tflop_s=1.1)).passed
    verdict = fleet.driver()
    assert verdict.stops
    assert verdict.sentence == f"from driver {OLD} to driver {VERSION}, all-reduce is 7% slower (5 to 9) on 8 nodes"
    gain = verdict.rates[-1]
    assert (gain.rate, gain.stops, gain.sentence) == (MATMUL, False, "matmul is 10% faster (9 to 11) on 8 nodes")
    assert 0 < gain.low < gain.change < gain.high
    assert not fleet.driver(margin=0.07).stops
    kept = fleet.record
    kept.forget_changes()
    assert (judge_driver(kept), kept.rates) == ([], fleet.record.rates)


def test_a_rate_of_any_name_is_covered_and_five_nodes_are_the_least(fleet):
    before, after = check(OLD), check()
    before["evidence"]["rates"]["mlx5_0"], after["evidence"]["rates"]["mlx5_0"] = {"nic_gb_s": 40}, {"nic_gb_s": 20}
    fleet.update_many(4, before, after)
    assert not fleet.driver().stops
    assert "nic has changed by -50.0% on 4 nodes: too few to tell" in fleet.driver().sentence
    fleet.update(before, after)
    assert "nic is 50% slower" in fleet.driver().sentence


@pytest.mark.parametrize("margin", [-0.01, 2, math.nan])
def test_a_margin_is_a_share(margin):
    with pytest.raises(ValueError, match="from 0 to 1"):
        judge_driver(Record(), margin)


def test_a_node_counts_once_and_is_not_its_own_peer(fleet):
    fleet.update(check(OLD), check(matmul_tflop_s=0.8), name="a")
    once = fleet.stored
    fleet.update_many(9, check(OLD), check(matmul_tflop_s=0.8), name="a")
    assert fleet.stored == once
    fleet.update_many(4)
    assert [found.code for found in fleet.update(name="a").findings] == ["not_measured"]


def test_pairs_need_a_change_and_are_kept_apart_by_it(fleet):
    slower = check(matmul_tflop_s=0.9)
    fleet.update_many(6, check(), slower)
    assert judge_driver(fleet.record) == []
    fleet.update_many(3, check(OLD), slower)
    fleet.update_many(3, check("550.1"), slower)
    fleet.update_many(5, check(), slower, besides=({"kernel": "6.8"}, {"kernel": "6.11"}))
    assert [(each.before, each.rates[0].nodes, each.stops) for each in judge_driver(fleet.record)] == [
        (f"driver {OLD}", 3, False),
        ("driver 550.1", 3, False),
        (f"driver {VERSION}, kernel 6.8", 5, True),
    ]


def test_a_baseline_under_eager_is_a_before_of_its_own_and_no_change_by_itself(fleet):
    fleet.update_many(5, check(mode="EAGER"), check(matmul_tflop_s=0.9))
    assert judge_driver(fleet.record) == []
    fleet.update_many(5, check(OLD, mode="EAGER"), check(matmul_tflop_s=0.9))
    fleet.update(check(OLD), check(matmul_tflop_s=0.9))
    verdicts = [(each.before, each.stops) for each in judge_driver(fleet.record)]
    assert verdicts == [(f"driver {OLD} under EAGER", True), (f"driver {OLD}", False)]


INCIDENT = {"ranks": {"all": {"stage": "ddp_init", "error": "inconsistent 0 params"}}}


def test_a_fleet_with_the_incidents_fault_is_paired_by_its_rates_under_eager(fleet, made_up):
    broken = {**made_up.check(INCIDENT, {}), "driver_version": OLD}
    fleet.update_many(5, broken, check(matmul_tflop_s=0.9))
    assert fleet.driver().sentence.startswith(
        f"from driver {OLD} under EAGER to driver {VERSION}, matmul is 10% slower"
    )


def test_nodes_that_could_not_be_measured_under_eager_give_no_pairs_but_are_compared(fleet, made_up):
    broken = {**made_up.check(INCIDENT, {}, INCIDENT, {}), "driver_version": OLD}
    assert [found["code"] for found in broken["findings"]] == ["ddp_failed", "cause_lazy_loading"]
    fleet.update_many(6, broken, check())
    verdict = fleet.driver()
    assert (verdict.stops, verdict.rates, verdict.unpaired) == (False, [], 6)
    assert "not measured on 6 nodes" in verdict.sentence
    found = failures(fleet.update(broken, *[check(matmul_tflop_s=0.8)] * 3))
    assert "Its baseline has no such rate" in found["slower_than_peers"].message


@pytest.mark.parametrize("evidence", [{"torch": "1.13"}, {"simulated": True}, {"probe_finished": False}, None])
def test_rates_that_were_measured_otherwise_are_not_paired(fleet, evidence):
    before = check(OLD, evidence, matmul_tflop_s=2)
    if evidence is None:
        del before["evidence"]["rates"][uuid(1)]
    fleet.update_many(6, before, check())
    assert (fleet.driver().rates, fleet.driver().unpaired) == ([], 6)


def test_a_check_without_evidence_has_nothing_to_compare(fleet):
    fleet.update_many(6)
    crashed = sample_of({"passed": False, "findings": []})
    assert judge_node(fleet.record, "x", crashed, [crashed]).findings == []


def test_simulated_rates_are_shown_and_decide_nothing(fleet):
    simulated = {"simulated": True}
    fleet.update_many(8, check(OLD, simulated), check(VERSION, simulated, matmul_tflop_s=0.5))
    verdict = fleet.driver(margin=0)
    assert (verdict.stops, verdict.rates[0].change) == (False, pytest.approx(-0.5, abs=1e-4))
    assert verdict.sentence.endswith("simulated rates stop nothing")
    assert fleet.update(check(OLD, simulated), check(VERSION, simulated, matmul_tflop_s=0.01)).passed
    assert not fleet.update(check(OLD, simulated), check(VERSION, {**simulated, "infiniband": []})).passed


def test_a_sick_node_is_measured_again_then_fails_and_does_not_count_against_the_driver(fleet):
    fleet.update_many(5)
    before, slow, stored = check(OLD), check(), fleet.stored
    before["evidence"]["rates"][uuid(1)][MATMUL], slow["evidence"]["rates"][uuid(1)][MATMUL] = 570, 560
    verdicts = [fleet.update(before, *[slow] * count, name="sick") for count in (1, 2, 3)]
    assert [(each.passed, each.measure_again) for each in verdicts] == [(False, True), (False, True), (False, False)]
    found = failures(verdicts[-1])["slower_than_peers"]
    said = f"matmul of {uuid(1)} is 560, 80% of the 700 of 5 accepted nodes. It was behind in its baseline too."
    assert (found.gpu, found.message, fleet.stored) == (bus(1), said, stored)
    assert fleet.update(before, slow, check(), name="sick").passed


def test_a_sick_first_node_spoils_neither_verdict(fleet):
    assert fleet.update(check(OLD), check(VERSION, {"infiniband": []}, matmul_tflop_s=0.5)).passed
    assert all(verdict.passed for verdict in fleet.update_many(8, check(OLD), check(matmul_tflop_s=0.95)))
    worst = fleet.driver().rates[0]
    assert (worst.stops, worst.nodes, worst.set_aside, round(worst.change, 3)) == (True, 8, 1, -0.05)
    sick = check(VERSION, {"infiniband": []}, matmul_tflop_s=0.7)
    assert set(failures(fleet.update(check(OLD), sick))) == {"fell_behind_peers", "fewer_ports_than_peers"}


def test_a_few_nodes_that_fall_behind_stop_nothing_and_many_stop_the_driver(fleet):
    fell = [check(matmul_tflop_s=0.8)] * 3
    fleet.update_many(12)
    assert all(set(failures(each)) == {"fell_behind_peers"} for each in fleet.update_many(3, check(OLD), *fell))
    assert not fleet.driver().stops
    fleet.update_many(12, check(OLD), *fell)
    assert fleet.driver().stops


def test_only_nodes_of_the_same_build_and_software_are_peers(fleet):
    fleet.update_many(6, check(OLD), check(OLD))
    lesser = check(VERSION, {"infiniband": []}, matmul_tflop_s=0.7)
    assert all(verdict.passed for verdict in fleet.update_many(6, check(OLD), lesser))
    other_server = {**lesser, "driver_version": OLD}
    assert not fleet.update(other_server, other_server).passed
    other_server["evidence"]["gpus"][0]["bus_id"] = bus(9)
    assert fleet.update(other_server, other_server).passed


def test_hardware_tells_apart_what_differs_by_design(made_up):
    kinds = []
    for gpus in ([{}] * 2, [{}], [{"ecc_mode/current_ecc": "Disabled"}] * 2, [mig(2)] * 2, [mig(3)] * 2):
        made_up.set_gpus(*gpus)
        kinds.append(sample_of(made_up.read()).hardware)
    assert (kinds[0], len(set(kinds))) == ("2 x NVIDIA H100 80GB HBM3", 5)


def test_links_that_the_gate_excuses_fail_beside_other_nodes(fleet, made_up):
    fleet.update_many(3)
    made_up.set_gpus({}, {WIDTH: "8x"}, links=(16, 16))
    made_up.write("nvlink", (made_up.root / "nvlink").read_text().replace("26.562", "13.281"))
    made_up.write("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n")
    sick = made_up.check()
    found = failures(fleet.update(sick, sick))
    assert {code: (each.gpu, each.message.split(",")[0]) for code, each in found.items()} == {
        "fewer_nvlinks_than_peers": (None, "Its GPUs have 32 NVLinks up in all"),
        "nvlink_slower_than_peers": (None, "Its slowest NVLink has 13.281 GB/s"),
        "pcie_narrower_than_peers": (bus(1), "Its GPUs have 24 PCIe lanes in all"),
        "fewer_ports_than_peers": (None, "Its count of active RDMA ports is 1"),
    }
    assert fleet.update(sick, sick, check()).passed  # an idle link may only have shed lanes


def test_one_richer_node_and_an_unread_link_fail_nobody(fleet):
    fleet.update(check(OLD), check(VERSION, {"infiniband": ["a/1", "b/1", "c/1"]}))
    assert all(verdict.passed for verdict in fleet.update_many(4))
    unread = check()
    unread["evidence"]["gpus"][0].update(nvlinks_active=None, pcie_width_current=None)
    assert fleet.update(check(OLD), unread).passed


def test_the_record_stays_small(fleet):
    kept, flood = Record(), check()
    flood["evidence"]["rates"]["node"].update({"x" * number: 1.0 for number in range(1, 99)})
    for version in range(record.MOST_TABLES + 3):
        before, after = sample_of(flood), sample_of({**flood, "driver_version": str(version)})
        for number in range(record.MOST_NODES + 2):
            kept.add_change(f"gpu{number}", before, after)
            kept.add_accepted(f"gpu{number}", after)
    for tables in (kept.changes, kept.rates, kept.links):
        assert len(tables) == record.MOST_TABLES
        assert tables[-1].nodes == [f"gpu{number + 2}" for number in range(record.MOST_NODES)]
        assert len(tables[-1].columns) <= record.MOST_COLUMNS
    assert load_record(kept.to_dict()) == kept


def test_a_damaged_record_is_refused_or_still_gives_verdicts(fleet):
    fleet.update_many(6)
    chance, refused = random.Random(1), 0
    before, after = sample_of(check(OLD)), sample_of(check(matmul_tflop_s=0.5))
    for _ in range(400):
        stored = parent = json.loads(fleet.stored)
        while True:
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], (dict, list)) or chance.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = chance.choice([None, "x", -3, 0, math.nan, math.inf, [], {}, [1], 1e300])
        try:
            kept = load_record(stored)
        except RecordError:
            refused += 1
            continue
        enter_node(kept, "new", before, [after] * 3)
        assert all(verdict.sentence for verdict in judge_driver(kept))
    assert 200 < refused < 400


def test_the_interval_holds_although_it_is_looked_at_after_every_value():
    chance, missed = random.Random(2), 0
    for _ in range(400):
        values = [chance.gauss(0, 0.05) for _ in range(30)]
        means = (estimates.mean_of(values[:count], 0.1) for count in range(1, 31))
        missed += any(mean.radius is not None and abs(mean.value) > mean.radius for mean in means)
    assert 4 <= missed <= 40


def test_a_change_that_may_be_none_is_not_called_one():
    unclear = RateChange("host_to_device_gb_s", 9, 0, -0.004, -0.02, 0.012, False)
    assert unclear.sentence == "host-to-device shows no clear change (-2.0% to +1.2%) on 9 nodes"


def test_a_share_of_the_benchmark():
    slower = simulate(Conditions(slowdown=0.05), 12, 100, seed=1)
    assert len(slower["ours"].stopped_at) >= 92
    assert slower["gate alone"].stopped_at == []
    good = simulate(Conditions(heavy_tails=True, sick_share=0.02), 500, 2, seed=1)
    assert (good["ours"].stopped_at, good["ours"].healthy_held) == ([], 0)
    assert good["ours"].sick_held >= 0.9 * good["ours"].sick > 0
    assert good["fixed 5%"].healthy_held > 50
