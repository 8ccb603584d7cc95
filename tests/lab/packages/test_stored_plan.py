"""Calls that give no plan, as the role nvidia_driver makes them."""

from lab.cluster import NEW_DRIVER, OLD_DRIVER, wait_for
from tests.lab.packages.machine import failures, module_command


def test_the_way_back_outlasts_a_second_run_and_a_later_preparation_but_not_cleaning(node):
    before = node.debs()
    assert failures(node.call("rolled_back")) == ["no_way_back"]
    prepared = [node.must("prepared", version="580", check_mode=check)["changed"] for check in (True, False, True)]
    assert prepared == [True, True, False]
    node.must("installed", version="580")
    again = node.must("installed", version="580")
    assert (again["changed"], again["changes"], again["reboot_needed"]) == (False, [], True)
    node.must("prepared", version="580.95.05")
    assert failures(node.call("rolled_back", version="580.95.05")) == ["no_way_back"]
    assert node.must("rolled_back", version="580")["version"] == OLD_DRIVER
    assert node.debs() == before

    node.must("installed", version="580")
    node.must("cleaned")
    assert (failures(node.call("rolled_back")), node.module()) == (["no_way_back"], NEW_DRIVER)


def test_a_killed_install_is_finished_and_never_planned_over(node):
    before = node.debs()
    node.stage(f"stall-build {NEW_DRIVER}")
    node.start("install", module_command("installed", version="580"))
    wait_for(lambda: node.sh("pgrep -f 'sbin/[d]kms install' || true"), "the build to start")
    node.sh("systemctl kill -s KILL install")
    node.stage(f"stall-build {NEW_DRIVER} --off")
    assert failures(node.call("installed", version="580.95.05")) == ["packages_broken"]
    node.must("installed", version="580")
    assert node.module() == NEW_DRIVER
    node.must("rolled_back")
    assert node.debs() == before


def test_a_second_run_does_not_pass_a_module_that_was_never_built(node):
    node.stage("become el9")
    node.stage(f"fail-build {NEW_DRIVER}")
    for _run in range(2):
        result = node.call("installed", version=NEW_DRIVER)
        assert (failures(result), result["reboot_needed"]) == (["module_missing"], False)
    node.stage(f"fail-build {NEW_DRIVER} --off")
    assert node.must("installed", version=NEW_DRIVER)["reboot_needed"]
    assert (node.must("rolled_back")["changed"], node.module()) == (True, OLD_DRIVER)


def test_jobs_stop_a_change_and_nothing_else(node):
    node.must("installed", version="580")
    job = node.lab.submit("sleep 600", f"--nodelist={node.name}", "--mem=100")
    wait_for(lambda: node.sh("pgrep -x sleep || true") and node.lab.job_state(job) == "RUNNING", "the job to start")
    assert not node.must("installed", version="580")["changed"]
    for check_mode in (True, False):
        assert failures(node.call("rolled_back", check_mode=check_mode)) == ["node_busy"]
    assert node.module() == NEW_DRIVER
