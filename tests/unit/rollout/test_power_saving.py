import pytest

from tests.unit.rollout.words import HOUR, MINUTE, UPDATE, A, B, C


@pytest.fixture
def fleet(new_fleet):
    fleet = new_fleet(3, release="24.11")
    fleet.slurm.power.switch_on(30)
    return fleet


def asleep(fleet):
    return [name for name in fleet.machines if "POWERED_DOWN" in fleet.state(name)]


def test_nodes_stay_awake_until_they_are_done_and_the_sites_own_exclusions_stay(fleet):
    fleet.slurm.power.excluded = {C}
    assert fleet.play().outcomes == ["updated"] * 3
    assert all(
        fleet.times("clean", node)[0] < min(fleet.times("crash", node, "node"), default=2**40) for node in (A, B)
    )
    fleet.clock.advance(2 * MINUTE)
    assert (fleet.slurm.power.excluded, asleep(fleet)) == ({C}, [A, B])
    run = fleet.play(power_up=True)
    assert (run.outcomes, run.writes) == (["current"] * 3, 0)


def test_an_old_slurm_is_refused_untouched_until_the_site_excludes_the_nodes(new_fleet):
    fleet = new_fleet(release="22.05")
    fleet.slurm.power.switch_on(HOUR)
    run = fleet.play()
    assert (run.outcomes, "SuspendExcNodes" in run.told[A].action) == (["refused"], True)
    assert fleet.times("drain") == fleet.times("reserve") == []
    fleet.slurm.power.excluded = {A}
    assert fleet.play().outcomes == ["updated"]


@pytest.mark.parametrize(
    ("config", "outcome"),
    [
        ({"SuspendExcNodes": "gpu[001-003]:1"}, "refused"),
        ({"SuspendExcNodes": "gpu[001-003]:1", "SuspendExcStates": "DOWN,DRAIN"}, "updated"),
        ({"SuspendExcNodes": "gpu[001-003]:1", "SuspendExcParts": "cpu,gpu"}, "updated"),
        ({"SuspendExcNodes": "gpu[001-003]:1", "SuspendTime": "INFINITE"}, "updated"),
    ],
)
def test_a_list_with_a_count_cannot_be_added_to(new_fleet, config, outcome):
    fleet = new_fleet(release="24.11")
    fleet.slurm.power.switch_on(HOUR)
    fleet.slurm.config = config
    assert (fleet.play().outcomes, fleet.slurm.power.excluded) == ([outcome], set())


def test_a_sleeping_node_is_woken_only_if_the_site_asks(fleet):
    fleet.clock.advance(2 * MINUTE)
    run = fleet.play()
    assert (run.outcomes, "driver_update_power_up=true" in run.told[A].action) == (["skipped"] * 3, True)
    assert (fleet.play(power_up=True, check_mode=True).writes, asleep(fleet)) == (0, [A, B, C])
    assert (fleet.play(power_up=True).outcomes, fleet.slurm.power.excluded) == (["updated"] * 3, set())


def test_a_node_that_sleeps_until_the_window_is_woken_in_it(fleet):
    window = {"window_start": fleet.clock.now + 5 * HOUR, "max_reserved": 1, "poll_interval": "2m"}
    run = fleet.start(power_up=True, **window)
    fleet.clock.advance(HOUR)
    assert len(asleep(fleet)) == 2
    assert fleet.finish(run).outcomes == ["updated"] * 3


def test_a_node_that_a_reconfigure_lets_slurm_switch_off_in_its_install_is_woken_and_is_still_ours(fleet):
    def switch_off():
        fleet.slurm.power.reconfigure()
        fleet.slurm.power.switch_off(fleet.slurm.nodes[A])

    fleet.when("install", A, switch_off, delay=1)
    assert (fleet.play(limit=[A]).outcomes, fleet.changes(A)[-2:]) == (["updated"], UPDATE)


def test_a_drained_node_is_not_woken_at_the_cost_of_its_reason(fleet):
    fleet.drain(A, "Kill task failed")
    fleet.clock.advance(2 * MINUTE)
    assert (fleet.play(limit=[A], power_up=True).outcomes, fleet.reason(A)) == (["skipped"], "Kill task failed")


def test_a_strangers_drain_that_has_lost_its_reason_in_a_power_up_is_still_theirs(fleet):
    fleet.when("install", A, lambda: fleet.drain(A, "fan"))
    fleet.play(limit=[A])
    fleet.slurm.power.switch_off(fleet.slurm.nodes[A])
    fleet.slurm.power.power_up(fleet.slurm.nodes[A])
    fleet.clock.advance(2 * MINUTE)
    assert (fleet.reason(A), fleet.play(limit=[A]).outcomes, fleet.times("resume")) == ("", ["held"], [])


def test_a_held_node_stays_awake_and_those_that_a_stop_leaves_waiting_do_not(fleet):
    fleet[A].set_fault("nvlink_down")
    fleet.when("install", A, lambda: fleet[A].set_fault("no_way_in"))
    assert fleet.play().outcomes == ["held", "waiting", "waiting"]
    assert fleet.slurm.power.excluded == {A}


@pytest.mark.parametrize("write", range(0, 40, 3))
def test_abort_lets_all_that_a_killed_run_left_untouched_sleep_again(fleet, write):
    fleet.play(kill_at_write=write)
    fleet.play("abort")
    assert fleet.slurm.power.excluded <= {name for name in fleet.machines if not fleet.in_service(name)}


def test_cloud_nodes_that_do_not_exist_are_not_woken_and_do_not_swell_the_budget(new_fleet):
    fleet = new_fleet(8, release="24.11")
    fleet.slurm.power.switch_on(24 * HOUR)
    for node in list(fleet.slurm.nodes.values())[4:]:
        node.cloud = True
        fleet.slurm.power.switch_off(node)
    run = fleet.play(power_up=True, max_unavailable="25%")
    assert (run.outcomes, fleet.observer.most_out) == (["updated"] * 4 + ["skipped"] * 4, 1)
