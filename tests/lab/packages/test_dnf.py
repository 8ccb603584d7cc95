from tests.lab.packages.machine import COPIES, failures


def test_el9_switches_stream_across_the_rename_and_rolls_back_with_the_repository_gone(node):
    node.stage("become el9")
    node.stage("fabric-manager")
    node.sh("printf '# the site\\nbash-0:5.1.8-9.*\\n*nvidia*-3:570*\\n' >/etc/dnf/plugins/versionlock.list")
    node.sh("echo FABRIC_MODE=1 >/usr/share/nvidia/nvswitch/fabricmanager.cfg")
    before = node.rpms()
    foreseen = node.must("prepared", version="580.95.05", check_mode=True)["changes"]
    assert {"name": "nvidia-fabric-manager", "from": "570.124.04-1", "to": None} in foreseen
    prepared = node.must("prepared", version="580.95.05")
    assert (prepared["changes"], node.rpms()) == (foreseen, before)

    node.must("installed", plan=prepared["plan"])
    assert node.module() == "580.95.05"
    assert {"stream=580-open", "nvidia-fabricmanager 580.95.05", "bash-0:5.1.8-9.*"} <= node.rpms()
    assert not [line for line in node.rpms() if "570" in line]
    assert "Nothing to do" in node.sh("dnf --assumeno upgrade")
    assert not node.must("installed", plan=prepared["plan"])["changed"]

    node.stage("remove-repository")
    node.must("rolled_back", plan=prepared["plan"])
    assert (node.module(), node.rpms()) == ("570.124.04", before)
    assert node.sh("cat /usr/share/nvidia/nvswitch/fabricmanager.cfg") == "FABRIC_MODE=1"


def test_el10_patches_switches_flavour_and_goes_down_by_locks_alone(node):
    node.stage("become el10 --release 580.95.05")
    node.stage("fabric-manager")
    node.update("580")
    assert node.module() == "580.105.08"
    assert "Nothing to do" in node.sh("dnf --assumeno upgrade")
    node.must("cleaned")
    node.stage("drop 580.105.08")  # the copies that were kept are now the only way back
    node.update("570", flavour="proprietary")
    assert (node.module(), node.module("license")) == ("570.148.08", "NVIDIA")
    assert "nvidia-fabric-manager 570.148.08" in node.rpms()
    assert not [line for line in node.rpms() if "580" in line or "stream" in line]


def test_el8_keeps_to_precompiled_modules(node):
    node.stage("become el8 --flavour proprietary --precompiled")
    node.update("580")
    assert (node.module(), "/extra/" in node.module("filename")) == ("580.105.08", True)
    assert "stream=580" in node.rpms()


def test_a_build_that_fails_unnoticed_by_dnf_and_a_kill_inside_rpm(node):
    node.stage("become el9")
    before = node.rpms()
    plan = node.plan("580")
    node.stage("fail-build 580.105.08")
    assert failures(node.call("installed", plan=plan)) == ["module_missing"]
    node.must("rolled_back", plan=plan)
    assert (node.module(), node.rpms()) == ("570.124.04", before)

    node.stage("fail-build 580.105.08 --off")
    node.kill_during_the_build(plan)
    assert {"kmod-nvidia-open-dkms 570.124.04", "kmod-nvidia-open-dkms 580.105.08"} <= node.rpms()
    node.must("installed", plan=plan)
    assert node.module() == "580.105.08"
    assert not [line for line in node.rpms() if "570" in line]


def test_refusals(node):
    node.stage("become el10")
    node.sh("sed -i s/gpgcheck=0/gpgcheck=1/ /etc/yum.repos.d/cuda.repo")
    assert node.refusal("580") == ["download_failed"]
    assert node.sh(f"ls {COPIES}") == ""

    node.sh("sed -i s/gpgcheck=1/gpgcheck=0/ /etc/yum.repos.d/cuda.repo")
    node.sh("rm /var/lib/lab-packages/repository/libnvidia-ml-590*")
    node.stage("drop 570.124.04")
    assert node.refusal("590") == ["dependencies_unsolvable"]
    assert node.refusal("580") == ["no_way_back"]
    plan = node.update("580", allow_no_rollback=True)
    assert failures(node.call("rolled_back", plan=plan)) == ["no_way_back"]
    assert node.module() == "580.105.08"

    node.sh("rm /etc/dnf/plugins/versionlock.conf")
    assert node.refusal("590") == ["cannot_hold"]
    node.sh("touch /usr/bin/dnf5; chmod +x /usr/bin/dnf5; ln -sf dnf5 /usr/bin/dnf")
    assert node.refusal("590") == ["system_unsupported"]
