from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.packages.kernels import DEB_KERNELS

A = "somagpu095"
OLD, NEW = DEB_KERNELS


def test_a_bad_pair_is_undone_and_a_good_one_is_kept_until_rollback_yml(cluster):
    lab = cluster()
    lab.packages(A, "kernels")

    def seen():
        """Ends with the running kernel, those in /boot, and our pin if it is still there."""
        kernels = lab.run(A, "cat /run/lab-kernel; echo; ls /boot/vmlinuz-* /etc/default/grub.d/* || true").stdout
        return lab.outcome(A), lab.state(A), lab.driver(A), *kernels.replace("/boot/vmlinuz-", "").split()

    lab.set_fault(A, "gsp_crash", driver="580.95")
    assert lab.play(driver_update_version="580.95.05", driver_update_kernel="latest").rc != 0
    assert seen() == ("rolled_back", "idle", OLD_DRIVER, OLD, OLD)

    assert lab.play(driver_update_kernel="latest", driver_update_reset=True).rc == 0
    assert seen() == ("updated", "idle", NEW_DRIVER, NEW, OLD, NEW)

    lab.run(A, "rm -r /etc/apt/sources.list* /var/lib/apt/lists/*")
    assert lab.play(playbook="rollback.yml").rc == 0
    assert seen()[1:] == ("idle", OLD_DRIVER, OLD, OLD)
    assert len(lab.observe().reboots) == 4
