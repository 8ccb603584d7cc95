"""How a journey ends when the site installs or reboots by its own tasks."""

from tests.unit.rollout.words import NEW, THERE_AND_BACK, UPDATE, A


def test_a_reboot_task_that_does_not_reboot_releases_nothing(fleet, monkeypatch):
    monkeypatch.setattr(fleet[A], "restart", lambda: None)
    run = fleet.play(reboot_tasks=True)
    assert (run.outcomes, run.told[A].cause, fleet.in_service(A)) == (["held"], "it did not reboot", False)


def test_after_a_rollback_by_the_sites_tasks_a_reset_lets_them_install_another_version(fleet):
    tasks = {"install_tasks": True, "rollback_tasks": True, "reboot_tasks": True}
    fleet[A].set_fault("nvlink_down", "580.95")
    assert fleet.play(version="580.95.05", **tasks).outcomes == ["rolled_back"]
    assert fleet.play(version=NEW, reset=True, **tasks).outcomes == ["updated"]
    assert (fleet.changes(A), fleet[A].driver, fleet.in_service(A)) == (THERE_AND_BACK + UPDATE, NEW, True)
