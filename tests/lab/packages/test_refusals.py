import os

from tests.lab.packages.machine import COPIES, failures

KERNEL = os.uname().release


def test_versions_that_cannot_be_had(node):
    assert node.refusal("575") == ["version_unavailable"]
    assert node.refusal("580", source="debian") == ["version_unavailable"]
    node.stage("fabric-manager")
    node.sh("cd /var/lib/lab-packages/repository; rm nvidia-fabricmanager_580.105* nvidia-firmware_590*")
    node.stage("drop 615.20.05")
    assert node.refusal("580") == ["package_missing"]
    assert node.refusal("590") == ["dependencies_unsolvable"]
    node.sh("echo spoilt >>$(ls /var/lib/lab-packages/repository/nvidia-utils-580_580.95*.deb)")
    assert node.refusal("580.95.05") == ["download_failed"]
    node.stage("remove-repository")
    assert node.refusal("570") == ["repository_unreachable"]


def test_collateral_damage(node):
    node.offer_deb(name="site-monitor", version="1", depends=["libnvidia-compute-570"])
    node.sh("apt-get install -y site-monitor")
    assert node.refusal("580") == ["transaction_removes_unrelated"]

    node.offer_deb(name="linux-image-99.0.0-1-generic", version="99.0.0-1")
    node.offer_deb(name="nvidia-utils-570", version="570.148.08-0ubuntu1", depends=["linux-image-99.0.0-1-generic"])
    assert node.refusal("570") == ["transaction_changes_kernel"]


def test_a_dependency_moves_with_the_driver_and_back_unless_the_site_holds_it(node):
    node.offer_deb(name="libsite", version="1")
    node.sh("apt-get install -y libsite && apt-mark hold libsite")
    node.offer_deb(name="libsite", version="2")
    node.offer_deb(name="libnew", version="1")
    node.offer_deb(name="nvidia-utils-570", version="570.148.08-0ubuntu1", depends=["libsite (>= 2)", "libnew"])
    assert node.refusal("570") == ["dependencies_unsolvable"]

    node.sh("apt-mark unhold libsite")
    before = node.debs()
    plan = node.plan("570")
    node.sh("apt-mark hold libsite")
    assert failures(node.call("installed", plan=plan)) == ["plan_stale"]
    node.sh("apt-mark unhold libsite")
    node.must("installed", plan=plan)
    assert {"ii libsite 2", "ii libnew 1"} <= node.debs()
    node.must("rolled_back", plan=plan)
    assert node.debs() == before


def test_a_kernel_that_is_installed_but_not_booted(node):
    node.sh("touch /boot/vmlinuz-99.0.0-1; mkdir -p /lib/modules/99.0.0-1/build")
    assert node.refusal("580") == ["kernel_change_pending", "headers_missing"]
    node.sh("touch /lib/modules/99.0.0-1/build/Makefile")
    node.update("580", allow_kernel_change=True)
    assert node.sh("modinfo -k 99.0.0-1 -F version nvidia") == "580.105.08"


def test_hardware_signing_and_space(node):
    node.add_pci_device("0x030200", "0x1db6")
    assert node.refusal("590", flavour="proprietary") == ["gpu_unsupported"]
    assert node.refusal("580") == ["flavour_unsupported"]
    node.sh("rm -r /sys/bus/pci/devices/*")
    node.add_pci_device("0x030200", "0x3182")
    assert node.refusal("570") == ["gpu_unsupported"]
    node.sh("rm -r /sys/bus/pci/devices/*; mkdir -p /var/lib/dkms; mount -t tmpfs -o size=1m tmpfs /var/lib/dkms")
    assert node.refusal("580") == ["disk_space_low"]
    node.sh("umount /var/lib/dkms; mkdir -p /sys/firmware/efi/efivars")
    node.sh("printf '\\6\\0\\0\\0\\1' >/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
    assert node.refusal("580") == ["signing_key_not_enrolled"]
    validation_off = "/sys/firmware/efi/efivars/MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"
    node.sh(f"printf '\\6\\0\\0\\0\\1' >{validation_off}")
    node.must("prepared", version="580", check_mode=True)
    node.sh(f"rm {validation_off}")

    node.sh("touch /var/lib/dkms/mok.pub; install -m755 /dev/null /usr/bin/mokutil")
    node.sh("printf '#!/bin/sh\\necho $2 is already enrolled; exit 1' >/usr/bin/mokutil")
    assert failures(node.call("installed", plan=node.plan("580"))) == ["module_unsigned"]


def test_a_driver_from_no_package_and_no_driver_at_all(node):
    node.sh(
        f"cp $(modinfo -n nvidia) /tmp; apt-get purge -y '*nvidia*'; cp /tmp/nvidia.ko /lib/modules/{KERNEL}; depmod"
    )
    assert node.refusal("580") == ["driver_not_packaged"]
    node.sh(f"rm /lib/modules/{KERNEL}/nvidia.ko; depmod")
    assert node.refusal("580") == ["source_unknown"]
    before = node.debs()
    plan = node.update("580", source="nvidia")
    assert node.module() == "580.105.08"
    node.must("rolled_back", plan=plan)
    assert node.debs() == before


def test_wrong_calls_fail_and_an_override_renames(node):
    for options in ({"version": 570.10}, {"version": "580; reboot"}, {"version": "580", "names": {"nvidia": {"x": 1}}}):
        assert node.call("prepared", **options)["failed"]
    assert node.call("installed", plan={"plan_format": 1})["failed"]
    node.sh(f"! test -e {COPIES}")

    node.offer_deb(name="site-smi", version="580.105.08-1")
    prepared = node.must("prepared", version="580", names={"nvidia": {"tools": {"site": ["site-smi"]}}})
    assert {"name": "site-smi", "from": None, "to": "580.105.08-1"} in prepared["changes"]
