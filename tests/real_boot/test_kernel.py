"""Real GRUB, DKMS and two real kernels, from Debian's stock GRUB_DEFAULT=0. Each test starts where the last ended."""

import pytest

from lab.cluster import NEW_DRIVER, OLD_DRIVER, wait_for

SETTINGS = "tail -n +1 /etc/default/grub /etc/default/grub.d/*; grep 'set default=' /boot/grub/grub.cfg"
PACKAGES = "dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\\n' | grep '^.i'; ls /boot"


def must(machine, state, **options):
    result = machine.module("gpufleet.driver.driver_packages", state=state, **options)
    assert (result.get("passed"), result.get("findings")) == (True, []), result.get("log") or result
    return result


def running(machine):
    """labfs stands for Lustre."""
    return machine.kernel(), machine.driver(), machine.run("cat /sys/module/labfs/version").stdout.strip()


@pytest.fixture(scope="module")
def before(machine):
    assert running(machine) == (machine.old_kernel, OLD_DRIVER, "1.0")
    return {command: machine.run(command).stdout for command in (SETTINGS, PACKAGES)}


@pytest.fixture(scope="module")
def plan(machine, before):
    prepared = must(machine, "prepared", version="580", kernel="latest")
    assert (prepared["kernel"]["from"], prepared["kernel"]["to"]) == (machine.old_kernel, machine.new_kernel)
    assert prepared["plan"]["loaded_modules"] == ["labfs"]
    must(machine, "installed", plan=prepared["plan"])
    return prepared["plan"]


def test_a_kernel_that_cannot_boot_is_followed_after_a_reset_by_the_old(machine, plan):
    initramfs = f"/boot/initrd.img-{machine.new_kernel}"
    machine.run(f"mv {initramfs} /root/initramfs && echo damaged >{initramfs}")
    must(machine, "boot_once", plan=plan)
    machine.reboot(wait=False)
    wait_for(lambda: "Kernel panic" in machine.console(), "the new kernel to panic", 600)
    machine.reset()
    machine.run(f"mv /root/initramfs {initramfs}")
    assert running(machine) == (machine.old_kernel, NEW_DRIVER, "1.0")


def test_the_new_kernel_boots_with_the_new_driver(machine, plan):
    must(machine, "boot_once", plan=plan)
    machine.reboot()
    assert running(machine) == (machine.new_kernel, NEW_DRIVER, "1.0")


def test_acceptance_makes_it_the_default_by_the_site_s_own_settings(machine, plan, before):
    must(machine, "accepted", plan=plan)
    machine.reset()  # it must be on the disk already
    assert running(machine) == (machine.new_kernel, NEW_DRIVER, "1.0")
    assert machine.run(SETTINGS).stdout == before[SETTINGS]


def test_a_rollback_boots_the_old_pair_though_the_old_driver_cannot_build_for_the_new_kernel(machine, plan, before):
    machine.run(f"touch /var/lib/lab-packages/switches/fail-build-{OLD_DRIVER}-{machine.new_kernel}")
    must(machine, "rolled_back", plan=plan)
    machine.reboot()
    assert running(machine) == (machine.old_kernel, OLD_DRIVER, "1.0")
    must(machine, "cleaned")
    assert {command: machine.run(command).stdout for command in before} == before
