"""The fleet's verdicts on a driver and on a node, in whole rollouts."""

import itertools
import json
import shutil

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import SettingsError, read_setting

from tests.unit.rollout.test_status import Controller
from tests.unit.rollout.words import NEW, OLD, THERE_AND_BACK, UPDATE, A

MATMUL, ALL_REDUCE, NIC = "matmul_tflop_s", "all_reduce_gb_s", "nic_all_reduce_gb_s"
FIFTH, SIXTH, SEVENTH, EIGHTH = (f"gpu{number:03}" for number in range(5, 9))
FIVE = [f"gpu{number:03}" for number in range(1, 6)]
QUICK = {"use_reservations": False}


def on(version, **shares):
    return lambda driver: shares if driver.startswith(version) else {}


def in_turn(*shares):
    """Of matmul, for each check. The last one stays."""
    each = itertools.chain(shares, itertools.repeat(shares[-1]))
    return lambda _driver: {MATMUL: next(each)}


@pytest.fixture
def measured(new_fleet):
    def make(size, speeds=lambda _driver: {}, **odd_ones):
        fleet = new_fleet(size)
        for name, machine in fleet.machines.items():
            machine.speeds = odd_ones.get(name, speeds)
        return fleet

    return make


def checks(fleet, name):
    return len(fleet.times("check", name))


@pytest.mark.parametrize("rate", [ALL_REDUCE, NIC])
@pytest.mark.parametrize("has_the_incident", [False, True])
def test_a_slower_driver_stops_the_rollout_at_the_fifth_node(measured, rate, has_the_incident):
    fleet = measured(6, on("580", **{rate: 0.93}))
    for machine in fleet.machines.values() if has_the_incident else ():
        machine.set_fault("ddp_lazy", "570")
    run = fleet.play(**QUICK)
    assert (run.outcomes, fleet.changes(SIXTH), fleet.in_service(FIFTH)) == (["updated"] * 5 + ["waiting"], [], True)
    assert run.stopped.startswith(f"on 2 x H100, from driver {OLD}")
    assert ("all-reduce is 7% slower" in run.stopped, "under EAGER" in run.stopped) == (True, has_the_incident)
    assert fleet.play("rollback", accept_eager=has_the_incident, **QUICK).outcomes[:5] == ["updated"] * 5


def test_following_the_advice_works_and_a_reset_forgets_what_was_measured(measured):
    fleet = measured(12, on("580", **{MATMUL: 0.93}))
    assert "driver_update_slowdown_margin" in fleet.play(**QUICK).stopped
    assert fleet.play(reset=True, limit=[SIXTH], **QUICK).stopped is None
    run = fleet.play(slowdown_margin="8%", **QUICK)
    assert (run.stopped, run.outcomes[6:]) == (None, ["updated"] * 6)


def test_a_rollback_to_a_slower_driver_goes_on(measured):
    fleet = measured(7, on("580", **{MATMUL: 1.1}))
    assert fleet.play(**QUICK).stopped is None
    run = fleet.play("rollback", **QUICK)
    assert (run.stopped, run.outcomes) == (None, ["updated"] * 7)


def test_a_kernel_or_the_sites_change_alone_can_stop_it(measured):
    for change, words in (({"kernel": "latest"}, "kernel 6.1.0-40"), ({"change_tasks": True}, "site change")):
        fleet = measured(5)
        for each in fleet.machines.values():
            each.speeds = lambda _driver, each=each: {MATMUL: 0.9 if each.boots > 1 else 1}
        assert words in fleet.play(version="570", **change, **QUICK).stopped.partition(" to ")[2]


def test_simulated_rates_stop_nothing_and_hold_nobody(measured):
    fleet = measured(6, on("580", **{MATMUL: 0.6}), gpu006=on("", **{MATMUL: 0.2}))
    run = fleet.play(simulate=True, **QUICK)
    assert (run.stopped, run.outcomes) == (None, ["updated"] * 6)


def test_a_node_that_was_always_slow_is_held_and_stops_nothing_until_it_is_excused(measured):
    fleet = measured(7, gpu006=on("", **{MATMUL: 0.8}))
    fleet.play(limit=FIVE, **QUICK)
    run = fleet.play(max_unavailable=2, **QUICK)
    assert (run.stopped, run.outcomes[5:], fleet.changes(SIXTH)) == (None, ["held", "updated"], UPDATE)
    assert (checks(fleet, SIXTH), "80% of the 700" in fleet.reason(SIXTH)) == (3, True)
    assert "driver_update_unlike_peers=true" in run.told[SIXTH].action
    assert (fleet.play(limit=[SIXTH], **QUICK).outcomes, checks(fleet, SIXTH)) == (["held"], 6)
    assert fleet.play(limit=[SIXTH], unlike_peers=True, **QUICK).outcomes == ["updated"]
    [record] = (json.loads(path.read_text()) for path in fleet.host.folder.glob("peers/*"))
    assert (SIXTH in record["changes"][0]["nodes"], SIXTH in record["rates"][0]["nodes"]) == (True, False)


def test_one_low_measurement_holds_nobody_and_leaves_the_repeats_for_disturbances(measured):
    fleet = measured(6, gpu006=in_turn(1, 0.8, 0.8, 1))
    for nth in (3, 4, 5):
        fleet.when("check", SIXTH, lambda: fleet.clock.after(1, fleet[SIXTH].drop_connections), nth)
    assert (fleet.play(**QUICK).outcomes, checks(fleet, SIXTH)) == (["updated"] * 6, 6)


def test_the_rate_through_the_adapters_holds_nobody_against_its_peers(measured):
    fleet = measured(6, gpu006=on("", **{NIC: 0.3}))
    assert (fleet.play(**QUICK).outcomes, checks(fleet, SIXTH)) == (["updated"] * 6, 1)


def test_a_certification_compares_a_node_with_its_peers(measured):
    fleet = measured(5)
    fleet["gpu004"].nvlinks = 16
    run = fleet.play("certify", limit=FIVE[:4], **QUICK)
    assert (run.outcomes, run.stopped) == (["validated"] * 3 + ["held"], None)
    assert "32 NVLinks up in all" in run.told["gpu004"].cause


def test_a_check_that_is_no_proof_is_not_entered(measured):
    fleet = measured(1)
    fleet.when("check", A, lambda: setattr(fleet[A], "boots", 7))
    assert (fleet.play(**QUICK).outcomes, list(fleet.host.folder.glob("peers/*"))) == (["held"], [])


@pytest.mark.parametrize(("share", "times"), [(0.7, 3), (0.5, 1)])
def test_a_canary_whose_rate_drops_is_rolled_back(measured, share, times):
    fleet = measured(2, on("580", **{MATMUL: share}))
    run = fleet.play(**QUICK)
    assert (run.outcomes, fleet.changes(A), checks(fleet, A)) == (["rolled_back", "waiting"], THERE_AND_BACK, times + 1)


def test_a_drop_beside_another_fault_is_the_gates(measured):
    fleet = measured(6, gpu006=on("580", **{MATMUL: 0.7}))
    fleet[SIXTH].set_fault("nvlink_down", "580")
    assert (fleet.play(**QUICK).outcomes[-1], checks(fleet, SIXTH)) == ("rolled_back", 2)


@pytest.mark.parametrize(("share", "outcome"), [(0.7, "updated"), (0.5, "rolled_back")])
def test_a_drop_to_the_rate_of_its_peers_passes_unless_it_is_a_halving(measured, share, outcome):
    fleet = measured(2, gpu002=on("570", **{MATMUL: 1 / share}))
    assert fleet.play(**QUICK).outcomes == ["updated", outcome]


@pytest.mark.parametrize(
    ("speeds", "is_unlike"), [(on("580", **{MATMUL: 0.7}), False), (on("570", **{MATMUL: 1.4}), True)]
)
def test_a_drop_that_one_peer_cannot_explain_is_rolled_back(measured, speeds, is_unlike):
    fleet = measured(2, gpu002=speeds)
    fleet.play(limit=[A], **QUICK)
    assert fleet.play(unlike_peers=is_unlike, **QUICK).outcomes == ["current", "rolled_back"]


@pytest.mark.parametrize("is_unlike", [False, True])
def test_two_nodes_that_alone_lose_much_are_held_and_the_third_counts_against_the_driver(measured, is_unlike):
    fleet = measured(8)
    fleet.play(limit=FIVE, **QUICK)
    for name, outcome in ((SIXTH, "held"), (SEVENTH, "held"), (EIGHTH, "rolled_back")):
        fleet[name].speeds = on("580", **{MATMUL: 0.7})
        run = fleet.play(limit=[name], max_unavailable=3, unlike_peers=is_unlike, **QUICK)
        assert (run.outcomes, bool(run.stopped)) == ([outcome], name == EIGHTH)


@pytest.mark.parametrize("story", ["slower driver", "slow node"])
def test_a_run_is_killed_between_any_two_writes(measured, story):
    last, outcome = (FIFTH, "updated") if story == "slower driver" else (SIXTH, "held")
    speeds = on("580", **{MATMUL: 0.93 if last == FIFTH else 1})
    earlier = measured(6, speeds)
    earlier.play(limit=FIVE[: 4 if last == FIFTH else 5], **QUICK)
    [(name, record)] = [(path.name, path.read_bytes()) for path in earlier.host.folder.glob("peers/*")]
    for writes in itertools.count():
        fleet = measured(6, speeds, gpu006=on("", **{MATMUL: 0.8}))
        (fleet.host.folder / "peers").mkdir()
        (fleet.host.folder / "peers" / name).write_bytes(record)
        if not fleet.play(limit=[last], kill_at_write=writes, **QUICK).is_killed:
            break
        run = fleet.play(limit=[last], **QUICK)
        assert run.outcomes[0].replace("current", "updated") == outcome, writes
        assert ("7% slower (" in run.stopped and "on 5 nodes" in run.stopped) if last == FIFTH else not run.stopped
    assert writes > 20


def test_a_damaged_record_is_restored_or_named(measured):
    fleet = measured(6, on("580", **{MATMUL: 0.93}))
    fleet.play(limit=FIVE[:4], **QUICK)
    [path] = fleet.host.folder.glob("peers/*")
    path.write_text("{")
    assert "on 5 nodes" in fleet.play(**QUICK).stopped
    path.write_text('{"format": 2, "rates": 1}')
    assert f"{path}: The record of accepted nodes is damaged" in fleet.play(reset=True, **QUICK).error
    shutil.move(path, path.parent.parent / "away")
    assert fleet.play(reset=True, **QUICK).outcomes[-1] == "updated"


def test_the_status_and_the_report_give_each_rate_until_a_new_rollout(measured, tmp_path):
    fleet = measured(5, on("580", **{MATMUL: 1.1, ALL_REDUCE: 0.93}))
    fleet.play(**QUICK)
    controller = Controller(fleet, tmp_path)
    said = controller.status()
    assert f"to driver {NEW}, kernel 6.1.0-37, all-reduce is 7% slower" in said
    [verdict] = controller.report["driver_verdicts"]
    assert [(rate["rate"], rate["stops"]) for rate in verdict["rates"]][::3] == [(ALL_REDUCE, True), (MATMUL, False)]
    page = (tmp_path / "report.html").read_text()
    assert ("matmul is 10% faster" in page, page.count('class="interval"')) == (True, 2 + 2)
    controller.note_run(0, True, slowdown_margin=0.1)
    assert ("matmul is 10% faster" in controller.status(), controller.report["driver_verdicts"][0]["margin"]) == (
        True,
        0.1,
    )
    fleet.play(version="590", **QUICK)
    controller.status()
    assert controller.report["driver_verdicts"] == []


def test_the_margin_is_a_percentage():
    assert [read_setting("driver_update_slowdown_margin", text) for text in ("0%", "2.5 %", None)] == [0, 0.025, 0.02]
    for wrong in (2, 0.02, "101%", "-1%", "nan%"):
        with pytest.raises(SettingsError, match="not a percentage"):
            read_setting("driver_update_slowdown_margin", wrong)


@pytest.mark.parametrize(
    ("speeds", "outcome"), [(on("570", **{MATMUL: 2.2}), "updated"), (on("580", **{MATMUL: 0.5}), "held")]
)
def test_five_peers_tell_a_baseline_that_was_too_high_from_a_rate_that_was_halved(measured, speeds, outcome):
    fleet = measured(6, gpu006=speeds)
    assert fleet.play(**QUICK).outcomes == [*["updated"] * 5, outcome]
