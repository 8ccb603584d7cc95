from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.demo import NODE, run_a_job


def test_the_sites_command_ran_whole(lab):
    assert (lab.shared / "checked").read_text() == "0,1\n"


def test_jobs_get_eager(lab):
    assert run_a_job(lab).endswith("CUDA_MODULE_LOADING=EAGER")


def test_the_driver_is_installed_and_the_node_was_not_rebooted(on):
    assert on(NODE).check_output("modinfo -F version nvidia") == NEW_DRIVER
    assert on(NODE).file("/sys/module/nvidia/version").content_string.strip() == OLD_DRIVER
