"""Real GRUB and two real kernels, from Debian's stock GRUB_DEFAULT=0. Each test starts where the last one ended."""

import json
import shlex

import pytest

from lab.cluster import OLD_DRIVER, wait_for
from lab.host import CHECKOUT

SITES_SETTINGS = "tail -n +1 /etc/default/grub /etc/default/grub.d/*"
CALL = """
import json, pathlib, sys
from module_utils.packages import boot, bootloader
from module_utils.packages.commands import Commands

for attempt in range(2):
    commands = Commands(600, pathlib.Path("/tmp"))
    found = getattr(bootloader, sys.argv[1])(commands, *sys.argv[2:]) or []
    codes = [finding.code for finding in found]
    print(json.dumps({"codes": codes, "changed": commands.changed, "next": boot.next_kernel(commands)}))
"""


@pytest.fixture(scope="module")
def step(machine):
    machine.copy(CHECKOUT / "plugins/module_utils", "/root/module_utils")

    def twice(*arguments):
        output = machine.run(shlex.join(["python3", "-", *arguments]), stdin=CALL).stdout
        first, second = map(json.loads, output.splitlines())
        assert second == {**first, "changed": False}
        return first

    return twice


@pytest.fixture(scope="module", autouse=True)
def sites_settings(machine):
    return machine.run(SITES_SETTINGS).stdout


def after_a_reboot(machine):
    machine.reboot()
    return machine.kernel()


def test_the_stock_machine_can_try_a_kernel(machine, step):
    assert (machine.kernel(), machine.driver()) == (machine.old_kernel, OLD_DRIVER)
    assert step("findings", machine.new_kernel) == {"codes": [], "changed": False, "next": machine.old_kernel}


def test_installing_a_newer_kernel_leaves_the_pinned_one_as_default(machine, step):
    assert step("pin", machine.old_kernel)["changed"]
    machine.run(f"apt-get install --yes linux-image-{machine.new_kernel}")
    assert after_a_reboot(machine) == machine.old_kernel


def test_once_is_once(machine, step):
    assert step("boot_once", machine.new_kernel, machine.old_kernel)["next"] == machine.new_kernel
    assert after_a_reboot(machine) == machine.new_kernel
    assert after_a_reboot(machine) == machine.old_kernel


def test_a_kernel_that_cannot_boot_is_followed_after_a_reset_by_the_old(machine, step):
    initramfs = f"/boot/initrd.img-{machine.new_kernel}"
    machine.run(f"mv {initramfs} /root/initramfs && echo damaged >{initramfs}")
    step("boot_once", machine.new_kernel, machine.old_kernel)
    machine.reboot(wait=False)
    wait_for(lambda: "Kernel panic" in machine.console(), "the new kernel to panic", 600)
    machine.reset()
    assert machine.kernel() == machine.old_kernel
    machine.run(f"mv /root/initramfs {initramfs}")


def test_undoing_takes_back_the_one_boot(machine, step):
    step("boot_once", machine.new_kernel, machine.old_kernel)
    undone = step("settle", machine.old_kernel)
    assert undone == {"codes": ["boot_default_pinned"], "changed": True, "next": machine.old_kernel}


def test_accepting_makes_the_new_kernel_the_default_by_the_site_s_own_settings(machine, step, sites_settings):
    assert step("settle", machine.new_kernel) == {"codes": [], "changed": True, "next": machine.new_kernel}
    assert machine.run(SITES_SETTINGS).stdout == sites_settings
    assert machine.run("grep 'set default=' /boot/grub/grub.cfg").stdout.split()[-1] == 'default="0"'
    machine.reset()  # it must be on the disk already
    assert machine.kernel() == machine.new_kernel


def test_dkms_builds_the_driver_for_the_new_kernel(machine):
    result = machine.module("command", cmd=f"apt-get install --yes linux-headers-{machine.new_kernel}")
    assert result["rc"] == 0, result
    machine.run("modprobe nvidia")
    assert machine.driver() == OLD_DRIVER
