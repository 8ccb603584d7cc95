import json

from lab.cluster import OLD_DRIVER

A = "somagpu095"
SET_IMAGE = "echo 'python3 -m lab.packages install {{ driver_update_install_version }}' >/srv/lab/images/" + A


def task_files(tmp_path, **tasks):
    for name, task in tasks.items():
        (tmp_path / f"{name}.yml").write_text(json.dumps([task]))
    return {f"driver_update_{name}_tasks": tmp_path / f"{name}.yml" for name in tasks}


def note(word):
    return {"shell": f"echo {word} $(cat /sys/module/nvidia/version) >>/srv/lab/notes"}


def test_a_node_that_is_reimaged_at_each_boot_is_rolled_back(cluster, tmp_path):
    lab = cluster()
    (lab.shared / "images").mkdir()
    lab.set_fault(A, "diskless")
    lab.set_fault(A, "gsp_crash", driver="580.95")
    lab.run(A, "touch /root/only-on-this-disk")
    settings = task_files(
        tmp_path,
        install={"shell": SET_IMAGE},
        rollback={"shell": SET_IMAGE},
        reboot={"reboot": {}},
        before_take=note("take"),
        after_reboot=note("rebooted"),
        after_resume=note("resumed"),
    )
    assert lab.play(driver_update_version="580.95.05", **settings).rc != 0
    assert (lab.outcome(A), lab.driver(A), lab.state(A)) == ("rolled_back", OLD_DRIVER, "idle")
    notes = [f"take {OLD_DRIVER}", "rebooted 580.95.05", f"rebooted {OLD_DRIVER}", f"resumed {OLD_DRIVER}"]
    assert (lab.shared / "notes").read_text().splitlines() == notes
    assert lab.run(A, "ls /root").stdout == ""


def test_site_tasks_that_give_no_way_back_or_fail_early_leave_the_node_alone(cluster, tmp_path):
    lab = cluster()
    run = lab.play(**task_files(tmp_path, install=note("install")))
    assert (run.rc != 0, "no rollback tasks" in lab.journal(A)["cause"]) == (True, True)
    run = lab.play(**task_files(tmp_path, before_take={"fail": {"msg": "change-freeze"}}))
    assert (run.rc != 0, "refused" in run.output, "change-freeze" in run.output) == (True, True, True)
    assert lab.observe().most_out_at_once() == 0


def test_a_node_that_cannot_look_for_jobs_is_not_given_to_the_sites_reboot(cluster, tmp_path):
    lab = cluster()
    no_python = {"set_fact": {"ansible_python_interpreter": "/bin/false"}}
    settings = task_files(tmp_path, install=no_python, rollback=no_python, reboot={"raw": "touch /srv/lab/rebooted"})
    assert lab.play(**settings).rc != 0
    assert (lab.outcome(A), (lab.shared / "rebooted").exists()) == ("held", False)
