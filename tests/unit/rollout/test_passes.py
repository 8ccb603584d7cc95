"""A run has few forks, and no node holds one while it waits."""

from tests.unit.rollout.words import HOUR, MINUTE, A, B, C, D


def test_a_waiting_run_reserves_more_nodes_than_it_has_forks(new_fleet):
    fleet = new_fleet(12)
    for node in fleet.machines:
        fleet.submit(node, HOUR, 60)
    fleet.start(forks=5, max_unavailable=4, max_reserved=9)
    fleet.clock.advance(MINUTE)
    assert len(fleet.reservations()) == 9


def test_a_budget_above_the_forks_is_used_while_nodes_reboot_slowly(new_fleet):
    fleet = new_fleet(16)
    for machine in fleet.machines.values():
        machine.boot_seconds = 10 * MINUTE
    run = fleet.play(limit=list(fleet.machines)[:10], forks=5, max_unavailable=8)
    assert (run.outcomes, fleet.observer.most_out) == (["updated"] * 10, 8)


def test_a_node_that_never_comes_back_does_not_stall_the_others(new_fleet):
    fleet = new_fleet(4)
    fleet[B].set_fault("no_boot")
    run = fleet.play(forks=1, max_unavailable=2, reboot_timeout="1h")
    assert run.outcomes == ["updated", "held", "updated", "updated"]
    assert max(fleet.times("clean", node)[0] for node in (A, C, D)) < fleet.times("reboot", B)[0] + 15 * MINUTE
