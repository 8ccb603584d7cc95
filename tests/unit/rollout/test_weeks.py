"""Seeded weeks of mixed work: updates, certifications and rollbacks, with kills, jobs and faults between them."""

from random import Random

import pytest

from lab.inprocess.machine import NEW_KERNEL
from tests.unit.rollout.words import HOUR, MINUTE, NEW

SHORT = {"reboot_timeout": "3m", "slurm_timeout": "2m", "timeout": "1m", "install_timeout": "1m", "poll_interval": "1m"}
FAULTS = ("ddp_lazy", "ddp_lazy", "nvlink_down", "ddp_broken_in_jobs", "build_fails", "flash_fails")


def one_day(fleet, random, settings):
    machine = random.choice(list(fleet.machines.values()))
    if random.random() < 0.3:
        machine.set_fault(random.choice(FAULTS), random.choice(("570", "580", "")))
    if random.random() < 0.3:
        fleet.submit(machine.name, 10 * MINUTE, minutes=15)
    if random.random() < 0.2:
        machine.repair_all()
    chances = {
        "kill_at_write": (0.35, random.randrange(100)),
        "wait": (0.25, False),
        "reset": (0.25, True),
        "accept_eager": (0.4, True),
        "limit": (0.2, [machine.name]),
    }
    options = {name: value for name, (chance, value) in chances.items() if random.random() < chance}
    playbook = random.choice(("update", "update", "update", "certify", "certify", "rollback", "rollback", "abort"))
    print(fleet.clock.now, playbook, options)
    run = fleet.play(playbook, **settings, **options)
    for name, told in run.told.items():
        if told.outcome == "updated" and playbook == "update":
            assert (fleet[name].driver, fleet[name].firmware == "new") == (NEW, "change_tasks" in settings), name
    fleet.clock.advance(random.choice((10, 10 * MINUTE, 3 * HOUR)))


@pytest.mark.parametrize("seed", range(25))
def test_a_week_keeps_every_promise_and_a_reset_then_finishes_the_update(new_fleet, seed):
    random = Random(seed)
    fleet = new_fleet(random.choice((1, 2, 3)), release=random.choice(("22.05", "24.11")))
    settings = {**SHORT, "max_unavailable": random.choice((1, 2))}
    settings |= {"change_tasks": True, "undo_tasks": True} if random.random() < 0.4 else {}
    settings |= {"kernel": "latest"} if random.random() < 0.4 else {}
    for _day in range(7):
        one_day(fleet, random, settings)

    for machine in fleet.machines.values():
        machine.repair_all()
    fleet.clock.advance(HOUR)
    outcomes = [fleet.play(**settings, reset=True).outcomes for _run in range(4)]
    assert set(outcomes[-1]) == {"current"}, outcomes
    for name, machine in fleet.machines.items():
        assert (machine.driver, machine.installed, fleet.in_service(name)) == (NEW, NEW, True)
        assert (machine.firmware == "new") == ("change_tasks" in settings)
        assert (machine.kernel == machine.default_kernel == NEW_KERNEL) == ("kernel" in settings)
