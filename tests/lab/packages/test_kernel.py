"""Real apt and dnf, with stand-ins for the kernels and GRUB. `make test-real-boot` has the real ones."""

import pytest

from lab.cluster import NEW_DRIVER, OLD_DRIVER
from lab.packages.kernels import DEB_KERNELS, RPM_KERNELS
from tests.lab.packages.machine import failures

SWITCHES = "/var/lib/lab-packages/switches"
SETTINGS = "tail -n +1 /etc/default/grub /etc/default/grub.d/* /etc/sysconfig/kernel 2>/dev/null; ls /boot"


def with_kernels(node, manager):
    """And with Lustre loaded, which no hook builds for a new kernel."""
    if manager == "dnf":
        node.stage("become el9")
    node.stage("kernels")
    node.write("/usr/src/lustre-2.15/dkms.conf", "depends=lnet")
    node.sh(f"mkdir -p {SWITCHES}; dkms install -m lustre -v 2.15; lab-boot")
    return RPM_KERNELS if manager == "dnf" else DEB_KERNELS


def boot(node):
    return node.sh("lab-boot; cat /run/lab-kernel")


def state(node, manager):
    return node.rpms() if manager == "dnf" else node.debs(), node.sh(SETTINGS)


def drivers(node, *kernels):
    return [node.sh(f"modinfo -k {kernel} -F version nvidia || true") for kernel in kernels]


def codes(result):
    return [finding["code"] for finding in result["findings"]]


@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_a_kernel_is_tried_once_accepted_and_left_again_with_no_repository(node, manager):
    old, new = with_kernels(node, manager)
    prepared = node.must("prepared", version="580", kernel="latest")
    plan, kernel = prepared["plan"], prepared["kernel"]
    assert (kernel["from"], kernel["to"]) == (old, new)
    assert failures(node.call("boot_once", plan=plan)) == ["kernel_not_ready"]

    node.kill_during_the_build(plan)
    assert boot(node) == old
    node.must("installed", plan=plan)
    assert drivers(node, old, new) == [NEW_DRIVER] * 2
    assert node.sh(f"modinfo -k {new} -F depends lustre") == "lnet"
    assert failures(node.call("accepted", plan=plan)) == ["kernel_not_running"]
    assert [node.must("boot_once", plan=plan)["changed"] for _run in range(2)] == [True, False]
    assert [boot(node), boot(node)] == [new, old]

    node.must("boot_once", plan=plan)
    boot(node)
    assert codes(node.must("cleaned")) == ["kernel_on_trial"]
    assert failures(node.call("prepared", version="590", allow_kernel_change=True)) == ["kernel_not_accepted"]
    assert [node.must(step, plan=plan)["changed"] for step in ("accepted", "accepted", "installed")] == [
        True,
        False,
        False,
    ]
    node.must("cleaned")
    assert (boot(node), "gpufleet" in node.sh(SETTINGS)) == (new, False)
    if manager == "apt":
        assert old not in node.sh("apt-mark showauto")
    again = node.must("prepared", version=NEW_DRIVER, kernel="latest", resolved={kernel["resolution_key"]: new})
    assert (again["changes"], again["kernel"]) == ([], {**kernel, "from": new})

    node.sh("rm -rf /var/lib/lab-packages/*repositor*")
    back = node.must("prepared", version="previous")
    assert (back["version"], back["kernel"]["from"], back["kernel"]["to"]) == (OLD_DRIVER, new, old)
    node.sh(f"touch {SWITCHES}/fail-build-{OLD_DRIVER}-{new}")
    for step in ("installed", "boot_once"):
        node.must(step, plan=back["plan"])
    assert boot(node) == old
    assert codes(node.must("accepted", plan=back["plan"])) == codes(node.must("cleaned")) == []
    assert (boot(node), node.module()) == (old, OLD_DRIVER)
    assert not [word for word in ("gpufleet", new) if word in node.sh(SETTINGS)]
    assert not node.must("installed", version="previous")["changed"]


@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_a_module_that_does_not_build_and_a_bad_pair_are_rolled_back(node, manager):
    old, new = with_kernels(node, manager)
    before = state(node, manager)
    foreseen = node.must("prepared", version="580", kernel=new, check_mode=True)
    prepared = node.must("prepared", version="580", kernel=new)
    plan = prepared["plan"]
    assert (foreseen["changes"], node.must("installed", plan=plan, check_mode=True)["changed"]) == (
        prepared["changes"],
        True,
    )
    assert state(node, manager) == before
    node.sh(f"touch {SWITCHES}/fail-lustre-{new}")
    assert failures(node.call("installed", plan=plan)) == ["kernel_module_missing"]
    assert failures(node.call("boot_once", plan=plan)) == ["kernel_not_ready"]
    assert codes(node.must("rolled_back", plan=plan)) == []
    assert (state(node, manager), boot(node), node.module()) == (before, old, OLD_DRIVER)

    node.sh(f"rm {SWITCHES}/fail-lustre-{new}")
    for step in ("installed", "boot_once"):
        node.must(step, plan=plan)
    assert boot(node) == new
    node.must("accepted", plan=plan)
    assert codes(node.must("rolled_back", plan=plan)) == []
    assert not node.must("rolled_back", plan=plan)["changed"]
    assert codes(node.must("cleaned")) == ["kernel_on_trial"]
    assert (boot(node), node.module()) == (old, OLD_DRIVER)
    assert codes(node.must("cleaned")) == []
    assert (state(node, manager), boot(node)) == (before, old)


def test_on_apt_refusals_a_failed_kernel_hook_and_a_caller_with_no_plan(node):
    old, new = with_kernels(node, "apt")
    assert node.refusal("580", kernel="6.8.0-99-generic") == ["kernel_unavailable"]
    node.write("/etc/apt/preferences.d/site", f"Package: linux-image-{new}\nPin: version *\nPin-Priority: -1\n")
    assert node.refusal("580", kernel=new) == ["kernel_excluded"]
    node.sh("rm /etc/apt/preferences.d/site")
    node.python(f"""
from lab.packages.dkms import kernel_module
for kernel in {DEB_KERNELS}:
    files = {{f"/lib/modules/{{kernel}}/updates/beegfs.ko": kernel_module("7", "open", kernel)}}
    debs.add([standin.StandIn(f"beegfs-modules-{{kernel}}", "7", files=files, after_install=f"depmod {{kernel}}")])
""")
    hidden = f"/var/lib/lab-packages/repository/beegfs-modules-{new}_*.deb"
    node.sh(f"apt-get install -y beegfs-modules-{old}; lab-boot; mv {hidden} /root")
    node.python("debs.publish()")
    assert node.refusal("580", kernel=new) == ["kernel_module_unavailable"]
    node.sh("mv /root/beegfs* /var/lib/lab-packages/repository")
    node.python("debs.publish()")

    before, asked = state(node, "apt"), {"version": OLD_DRIVER, "kernel": "latest"}
    node.sh(f"echo ' AUTOINSTALL=yes' >>/usr/src/lustre-2.15/dkms.conf; touch {SWITCHES}/fail-lustre-{new}")
    assert failures(node.call("installed", **asked)) == ["transaction_failed"]
    node.must("rolled_back")
    assert state(node, "apt") == before

    node.sh(f"rm {SWITCHES}/fail-lustre-{new}")
    assert node.must("installed", **asked)["reboot_needed"]
    assert (boot(node), node.module(), node.sh("modinfo -F version beegfs")) == (new, OLD_DRIVER, "7")
    assert not any(map(node.must("installed", **asked).get, ("changed", "reboot_needed")))
    assert failures(node.call("installed", version="580")) == ["packages_broken"]
    assert not node.must("accepted")["reboot_needed"]
    assert boot(node) == new


def test_precompiled_modules_come_with_their_kernel(node):
    node.stage("become ubuntu-server")
    old, new = with_kernels(node, "apt")
    node.python(f"""
from lab.packages.dkms import kernel_module
for release, kernel in (("{OLD_DRIVER}", "{old}"), ("{NEW_DRIVER}", "{new}")):
    tag = release[:3] + "-server"
    common = f"nvidia-kernel-common-{{tag}}"
    needs = [f"linux-image-{{kernel}}", f"{{common}} (>= {{release}})", f"{{common}} (<= {{release}}-1)"]
    files = {{f"/lib/modules/{{kernel}}/kernel/nvidia-{{tag}}/nvidia.ko": kernel_module(release, "open", kernel)}}
    scripts = dict.fromkeys(("after_install", "after_removal"), f"depmod {{kernel}}")
    debs.add([standin.StandIn(f"linux-modules-nvidia-{{tag}}-open-{{kernel}}", "1.0-1", needs, files, **scripts)])
""")
    node.sh(f"apt-get install -y linux-modules-nvidia-570-server-open-{old} nvidia-dkms-570-server-open-")
    before = state(node, "apt")
    assert node.refusal("580") == ["version_unavailable"]
    plan = node.plan("580", kernel="latest")
    assert codes(node.must("installed", plan=plan)) == ["old_kernel_without_driver"]
    assert drivers(node, old, new) == ["", NEW_DRIVER]
    node.must("boot_once", plan=plan)
    assert boot(node) == new
    node.must("rolled_back", plan=plan)
    assert (boot(node), node.module(), codes(node.must("cleaned"))) == (old, OLD_DRIVER, [])
    assert state(node, "apt") == before


def test_dnf_keeps_its_older_kernels_and_foresees_a_kmod_of_another_minor_release(node):
    old, new = with_kernels(node, "dnf")
    older, next_minor = old.replace("503.11", "503.2"), old.replace("503.11.1.el9_5", "570.12.1.el9_6")
    node.python(f"""
from lab.packages import dkms, kernels
files = {{"/lib/modules/{old}/extra/mlx5_core.ko": dkms.kernel_module("24", "open", "{old}")}}
rpms.add([standin.StandIn("kmod-mlnx-ofa_kernel", "24-1", files=files, after_install="depmod {old}")])
for release in ("{older}", "{next_minor}"):
    rpms.add(kernels.rpms_of(release))
rpms.publish()
rpms.dnf("install", "kmod-mlnx-ofa_kernel", "kernel-{older}")
""")
    node.sh(f"grub2-editenv - set saved_entry=lab-{old}; lab-boot; echo installonly_limit=2 >>/etc/dnf/dnf.conf")
    assert node.refusal(OLD_DRIVER, kernel="latest") == ["kernel_module_unavailable"]
    prepared = node.must("prepared", version=OLD_DRIVER, kernel=new)
    assert codes(prepared) == ["kernel_module_unconfirmed"]
    assert failures(node.call("installed", plan=prepared["plan"])) == ["kernel_module_missing"]
    assert (len(node.sh("rpm -q kernel-core").split()), boot(node)) == (3, old)
