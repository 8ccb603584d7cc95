import json
import os
import subprocess
import sys

from tests.lab.packages.machine import CHECKOUT, COPIES, failures


def releases(node):
    return {version.split("-")[0] for _status, version in node.driver_debs().values()}


def test_a_patch_update_is_exact_held_and_idempotent(node):
    before = node.debs()
    prepared = node.must("prepared", version=570)
    assert (prepared["installed_version"], prepared["version"]) == ("570.124.04", "570.148.08")
    assert {"name": "nvidia-utils-570", "from": "570.124.04-0ubuntu1", "to": "570.148.08-0ubuntu1"} in prepared[
        "changes"
    ]
    assert node.debs() == before
    assert node.sh(f"stat -c %a {COPIES}") == "700"

    assert node.must("installed", plan=prepared["plan"])["changed"]
    assert node.module() == "570.148.08"
    assert set(node.driver_debs().values()) == {("hi", "570.148.08-0ubuntu1")}
    assert not node.must("installed", plan=prepared["plan"])["changed"]
    assert "0 upgraded, 0 newly installed, 0 to remove" in node.sh("apt-get --simulate dist-upgrade")

    assert node.must("cleaned")["changed"]
    assert node.copied_releases() == {"570.124.04", "570.148.08"}
    assert not node.must("cleaned")["changed"]


def test_a_rollback_keeps_a_package_that_depends_on_the_driver(node):
    node.offer_deb(name="site-monitor", version="1", depends=["libnvidia-compute-570"])
    node.sh("apt-get install -y site-monitor")
    before = node.debs()
    node.must("rolled_back", plan=node.update("570"))
    assert (node.module(), node.debs()) == ("570.124.04", before)


def test_a_branch_switch_across_both_renames_and_back_down(node):
    node.stage("fabric-manager")
    node.sh("echo FABRIC_MODE=1 >/usr/share/nvidia/nvswitch/fabricmanager.cfg")
    original = set(node.driver_debs())
    node.update("590")
    assert releases(node) == {"590.48.01"}
    renamed = {"nvidia-open", "nvidia-dkms-open", "nvidia-persistenced", "nvidia-fabricmanager", "libnvidia-nscq"}
    assert renamed <= set(node.driver_debs())
    assert node.sh("systemctl is-enabled nvidia-fabricmanager") == "enabled"

    node.update("570.124.04")
    assert (node.module(), releases(node)) == ("570.124.04", {"570.124.04"})
    assert set(node.driver_debs()) == original
    assert node.sh("cat /usr/share/nvidia/nvswitch/fabricmanager.cfg") == "FABRIC_MODE=1"
    assert node.sh("systemctl is-enabled nvidia-fabricmanager") == "enabled"


def test_an_older_patch_is_taken_although_a_newer_one_and_a_pin_stand_in_the_way(node):
    node.sh("apt-get install -y nvidia-driver-pinning-570")
    node.update("580.95.05")
    assert releases(node) == {"580.95.05", "580"}
    assert "version 580.*" in node.sh("cat /etc/apt/preferences.d/nvidia-driver-pin")
    assert node.must("prepared", version="580.95.05")["changes"] == []


def test_the_rollout_s_version_wins_and_needs_no_repository_once_installed(node):
    key = node.must("prepared", version="580", check_mode=True)["resolution_key"]
    node.update("580", resolved={key: "580.95.05", "another/key": "580.105.08"})
    assert node.module() == "580.95.05"
    node.stage("remove-repository")
    again = node.must("prepared", version="580", resolved={key: "580.95.05"})
    assert (again["changes"], again["findings"], again["changed"]) == ([], [], False)


def test_a_node_updated_by_hand_is_only_held_and_verified(node):
    before = node.debs()
    plan = node.update("570.124.04")
    assert set(node.driver_debs().values()) == {("hi", "570.124.04-0ubuntu1")}
    node.must("rolled_back", plan=plan)
    assert node.debs() == before


def test_fabric_manager_is_added_for_nvswitches_and_brought_back_into_step(node):
    node.add_pci_device("0x068000", "0x22a3")
    node.update("570.124.04")
    assert node.driver_debs()["nvidia-fabricmanager-570"] == ("hi", "570.124.04-1")
    node.sh("systemctl is-enabled nvidia-fabricmanager && systemctl start nvidia-fabricmanager")

    node.sh("apt-get install -y --allow-change-held-packages nvidia-fabricmanager-570=570.148.08-1")
    prepared = node.must("prepared", version="570.124.04")
    assert prepared["changes"] == [{"name": "nvidia-fabricmanager-570", "from": "570.148.08-1", "to": "570.124.04-1"}]


def test_the_flavour_is_kept_unless_another_is_asked_for(node):
    node.update("570.124.04", flavour="proprietary")
    assert node.module("license") == "NVIDIA"
    node.update("580")
    assert (node.module(), node.module("license")) == ("580.105.08", "NVIDIA")
    assert "cuda-drivers-580" in node.driver_debs()
    assert node.refusal("615") == ["flavour_unsupported"]
    node.offer_deb(name="nvidia-dkms", version="590.48.01-1ubuntu1")
    node.python("debs.add(standin.StandIn(name, '590.48.01-1ubuntu1') for name in ('cuda-drivers', 'nvidia-driver'))")
    node.sh("rm /var/lib/lab-packages/repository/nvidia-kernel-*_590*.deb")
    node.python("debs.publish()")
    assert node.refusal("590") == ["packages_empty"]


def test_ubuntu_s_precompiled_modules_need_no_headers_and_can_give_way_to_dkms(node):
    node.stage("become ubuntu-server --precompiled")
    node.stage("fabric-manager")
    node.sh("mv /lib/modules/*/build /tmp")
    control = r"Package: linux-image-lab\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: kernels\n"
    node.sh(f"mkdir -p m/DEBIAN; printf '{control}' >m/DEBIAN/control; dpkg-deb -b m m.deb; dpkg -i m.deb")
    before = node.debs()
    plan = node.update("580.95.05")
    assert "hi linux-image-lab 1" in node.debs()
    assert node.module() == "580.95.05"
    assert all(
        "580" in name and "dkms-580-server-open" not in name.replace("no-dkms", "") for name in node.driver_debs()
    )
    node.must("rolled_back", plan=plan)
    assert node.debs() == before

    assert node.refusal("580", modules="dkms") == ["headers_missing"]
    node.sh("mv /tmp/build /lib/modules/*/")
    node.update("580", modules="dkms")
    assert "/updates/dkms/" in node.module("filename")


def test_a_failed_build_is_reported_and_rolled_back(node):
    before = node.debs()
    node.stage("fail-build 580.105.08")
    plan = node.plan("580")
    result = node.call("installed", plan=plan)
    assert failures(result) == ["transaction_failed"]
    assert "Bad return status for module build" in result["findings"][0]["message"]
    assert "nvidia-dkms-580-open" in result["log"]
    node.must("rolled_back", plan=plan)
    assert (node.module(), node.debs()) == ("570.124.04", before)


def test_a_rollback_needs_neither_the_repository_nor_the_old_version_ever_to_have_been_in_it(node):
    node.stage("fabric-manager")
    node.stage("drop 570.124.04")
    node.sh("apt-mark hold nvidia-utils-570 bash; apt-mark auto libnvidia-compute-570")
    node.sh("echo '# the site' >>/etc/modprobe.d/nvidia-graphics-drivers.conf")
    files = "dpkg -L $(dpkg-query -W -f '${Package} ' '*nvidia*570*') | grep / | xargs stat -c '%N %a %F' | sort -u"
    before, files_before = node.debs(), node.sh(files).splitlines()
    plan = node.plan("590")
    node.stage("remove-repository")
    assert node.plan("590.48.01") == plan
    node.must("installed", plan=plan)

    assert node.must("rolled_back", plan=plan)["changed"]
    assert node.debs() == before
    assert node.sh(files).splitlines() == files_before
    assert node.module() == "570.124.04"
    assert "# the site" in node.sh("cat /etc/modprobe.d/nvidia-graphics-drivers.conf")
    assert node.sh("systemctl is-enabled nvidia-fabricmanager") == "enabled"
    assert not node.must("rolled_back", plan=plan)["changed"]


def test_an_old_module_in_the_initramfs_is_replaced_or_reported(node):
    packed = "cd $(mktemp -d) && unmkinitramfs /boot/initrd.img-* . && modinfo -F version $(find -name nvidia.ko)"
    node.sh("echo nvidia >/etc/initramfs-tools/modules && update-initramfs -u")
    plan = node.update("580")
    assert node.sh(packed) == "580.105.08"
    node.sh("echo '#!/bin/sh' >/usr/sbin/update-initramfs")
    assert failures(node.call("rolled_back", plan=plan)) == ["initramfs_stale"]


def test_check_mode_through_ansible_shows_the_changes_and_writes_nothing(node, tmp_path):
    node.sh("touch /tmp/before")
    ansible = [sys.executable, "-m", "ansible", "adhoc", node.name, "-i", node.lab.inventory, "--check"]
    done = subprocess.run(
        [*ansible, "-m", "gpufleet.driver.driver_packages", "-a", "state=prepared version=580", "--tree", tmp_path],
        env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / "collections")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert node.sh("find /etc /usr /boot /var/lib /var/cache /var/log/apt -newer /tmp/before") == ""
    assert json.loads((tmp_path / node.name).read_text())["changes"] == node.must("prepared", version="580")["changes"]
