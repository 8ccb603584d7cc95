"""Package lists as sites have them, and going back after acceptance. Each test shows several things on one node."""

from tests.lab.packages.machine import COPIES, failures

PINS = "/etc/apt/preferences.d/site"


def finding(result, code):
    return next(found for found in result["findings"] if found["code"] == code)


def foresee(node, version, **options):
    return node.call("prepared", version=version, check_mode=True, **options)


def arriving(result):
    assert result["passed"], result["findings"]
    return {change["name"]: change["to"] for change in result["changes"] if change["to"]}


def test_origins_and_pins_decide_whose_packages_are_taken(node):
    node.stage("fabric-manager")
    node.python("""
debs.add(deb_catalog.ubuntu("570.86.15", "0ubuntu1") + deb_catalog.ubuntu("580.82.07"), "ubuntu", debs.UBUNTU)
debs.add(deb_catalog.ubuntu("580.95.05") + deb_catalog.ubuntu_server("580.95.05"), "ubuntu")
debs.add(deb_catalog.ubuntu("580.105.08") + deb_catalog.ubuntu("595.58.03"), "proposed",
         "Origin: Ubuntu\\nSuite: noble-proposed\\nNotAutomatic: yes\\nButAutomaticUpgrades: yes")
debs.add(deb_catalog.ubuntu("570.86.16", "0lambda0.22.04.1") + deb_catalog.ubuntu("580.95.05", "0lambda0.22.04.1"),
         "vendor", "Origin: Lambda")
debs.apt_get("purge", "nvidia-open-570")
""")

    def install(version):
        release = version.split("-")[0]
        names = "nvidia-dkms-570-open nvidia-kernel-source-570-open nvidia-kernel-common-570 libnvidia-compute-570"
        names += f" nvidia-utils-570 nvidia-compute-utils-570 nvidia-firmware-570-{release}"
        node.sh(f"apt-get install -y --allow-downgrades {' '.join(f'{name}={version}' for name in names.split())}")

    # Canonical's driver, spelt like NVIDIA's, with NVIDIA's Fabric Manager. -proposed has something newer.
    install("570.86.15-0ubuntu1")
    planned = foresee(node, "580")
    assert arriving(planned)["nvidia-dkms-580-open"] == "580.95.05-0ubuntu0.24.04.1"
    assert arriving(planned)["nvidia-fabricmanager"] == "580.95.05-1"
    assert "580.105.08-0ubuntu0.24.04.1 has priority 100" in finding(planned, "versions_left_out")["message"]
    assert node.refusal("595") == ["version_excluded"]

    # A ban on one of its packages rules a version out, even if it was planned before.
    node.plan("580.95.05")
    node.write(PINS, "Package: nvidia-compute-utils-580\nPin: version 580.95.*\nPin-Priority: -1\n")
    assert node.refusal("580.95.05") == ["version_excluded"]

    node.write(PINS, "Package: *\nPin: release o=Lambda\nPin-Priority: 1001\n")
    assert "from Lambda" in finding(foresee(node, "580"), "version_excluded")["message"]
    install("570.86.16-0lambda0.22.04.1")
    assert "{ubuntu: {origin: '^Lambda$'}}" in finding(foresee(node, "580"), "source_unknown")["action"]
    node.update("580", names={"ubuntu": {"origin": "^Lambda$"}})
    assert node.driver_debs()["nvidia-utils-580"] == ("hi", "580.95.05-0lambda0.22.04.1")

    # The build has left its mirror, and three publishers have packages of that name.
    node.sh(f"rm -r {PINS} /var/lib/lab-packages/other-repositories/vendor/*580.95.05*")
    node.python('debs.add(deb_catalog.ubuntu("580.82.07", "0lambda0.22.04.1"), "vendor")')
    assert node.refusal("580.105.08") == ["source_unknown"]
    assert arriving(foresee(node, "580.105.08", source="nvidia"))["nvidia-utils-580"] == "580.105.08-0ubuntu1"


def test_nvidia_s_older_open_driver_with_an_old_slurmd_and_leftovers(node):
    node.python("""
debs.add(deb_catalog.nvidia_535("535.183.01") + deb_catalog.nvidia_535("535.230.02"))
debs.apt_get("purge", "~i~nnvidia")
names = "nvidia-kernel-open-535 nvidia-dkms-535 nvidia-kernel-common-535 libnvidia-compute-535 nvidia-utils-535"
debs.apt_get("install", *(f"{name}=535.183.01-0ubuntu1" for name in f"{names} nvidia-compute-utils-535".split()))
""")
    node.add_pci_device("0x030200", "0x2342")
    before = node.debs()
    plan = node.update("535")
    assert (node.module(), node.module("license")) == ("535.230.02", "Dual MIT/GPL")
    node.must("rolled_back", plan=plan)
    assert node.debs() == before

    # Configless, with AutoDetect=nvml for this node. The lab's slurmd is older than 24.05.5 only on Debian 12.
    node.write("/run/slurm/conf/slurm.conf", "")
    node.write("/run/slurm/conf/gres.conf", f"AutoDetect=off\nNodeName=other,{node.name} AutoDetect=nvml\n")
    if "22.05" in node.sh("slurmd -V"):
        node.must("prepared", version="535")
        refused = node.call("prepared", version="570")
        assert failures(refused) == ["nvml_link_lost"]
        node.sh(finding(refused, "nvml_link_lost")["action"].split("`")[1])
    plan = node.update("570")
    assert (node.module(), node.module("license")) == ("570.148.08", "Dual MIT/GPL")
    if "22.05" in node.sh("slurmd -V"):
        assert "libnvidia-ml.so.570.148.08" in node.sh("readlink -e /usr/lib/libnvidia-ml.so")

    node.offer_deb(name="nvidia-driver-550", version="570.148.08-0ubuntu1")
    node.sh("apt-get install -y nvidia-driver-550 nvidia-firmware-570-570.124.04")
    assert node.must("prepared", version="570")["changes"] == []

    node.sh("cd /usr/src/nvidia-570.148.08 && mv open proprietary && dkms install -m nvidia -v 570.148.08")
    node.sh("rm -r /sys/bus/pci/devices/*")
    assert node.refusal("580") == node.refusal("570", flavour="open") == ["flavour_unclear"]
    assert "nvidia-dkms-580-open" in arriving(foresee(node, "580", flavour="open"))


def test_modules_that_use_the_driver_are_rebuilt_both_ways(node):
    for name, needs in (("gdrdrv", "nv-p2p-dummy"), ("site_rdma", "ib_core,nvidia"), ("lustre", "lnet")):
        node.write(f"/usr/src/{name}-1.0/dkms.conf", f"depends={needs}")
        node.sh(f"dkms install -m {name} -v 1.0")

    def built_against():
        return node.sh("modinfo -F built_against gdrdrv site_rdma lustre").split()

    plan = node.plan("580")
    node.sh("mkdir -p /var/lib/lab-packages/switches; touch /var/lib/lab-packages/switches/fail-site_rdma-580.105.08")
    for _run in range(2):
        assert failures(node.call("installed", plan=plan)) == ["dependent_module_failed"]
    node.must("rolled_back", plan=plan)
    assert built_against() == ["570.124.04"] * 3

    plan = node.update("580.95.05")
    assert built_against() == ["580.95.05", "580.95.05", "570.124.04"]
    assert not node.must("installed", plan=plan)["changed"]
    node.sh("rm -r /usr/src/gdrdrv-1.0")
    assert node.refusal("590") == ["dependent_source_missing"]


def test_a_node_goes_back_after_acceptance_with_no_repository(node):
    def versions():
        return {name: version for name, (_status, version) in node.driver_debs().items()}

    assert node.refusal("previous") == ["no_previous"]
    node.stage("fabric-manager")
    node.update("570")
    # As release 0.2.0 left it: the plan is only in prepared.json.
    node.python(f"""
import json, pathlib
for name, keys in (("progress", ("whole_plan", "dependents", "dependents_stale")), ("prepared", ())):
    file = pathlib.Path("{COPIES}", name + ".json")
    record = {{key: value for key, value in json.loads(file.read_text()).items() if key not in keys}}
    file.write_text(json.dumps(record).replace('"goes_back": false, ', ""))
""")
    node.must("cleaned")
    assert node.must("prepared", version="previous")["version"] == "570.124.04"
    before = versions()
    node.update("580.95.05")
    assert "cleaned" in finding(node.call("prepared", version="previous"), "previous_outdated")["action"]
    node.must("cleaned")
    updated = versions()

    node.must("rolled_back", plan=node.update("590"))
    node.must("cleaned")
    node.update("580.95.05")
    node.must("cleaned")
    assert node.copied_releases() == {"570.148.08", "580.95.05"}

    node.stage("remove-repository")
    node.sh(f"rm -r /var/lib/apt/lists/*; rm {COPIES}/nvidia-utils-580_*; mv {COPIES}/nvidia-utils-570_* /tmp")
    assert node.refusal("previous") == ["copies_missing"]
    node.sh(f"mv /tmp/nvidia-utils-570_* {COPIES}")
    back = node.must("prepared", version="previous", flavour="proprietary")
    assert (back["installed_version"], back["version"], back["can_roll_back"]) == ("580.95.05", "570.148.08", True)
    node.must("installed", plan=back["plan"])
    node.must("rolled_back", plan=back["plan"])
    node.must("cleaned")
    assert (node.module(), versions()) == ("580.95.05", updated)

    node.must("installed", version="previous")
    node.must("cleaned")
    again = node.must("prepared", version="previous")
    node.must("installed", plan=again["plan"])
    node.must("cleaned")
    assert (again["changes"], again["version"], node.module(), versions()) == ([], "570.148.08", "570.148.08", before)
    assert not node.must("installed", version="previous")["changed"]
    node.sh("dpkg --remove --force-hold libnvidia-nscq-570")
    assert node.refusal("previous") == ["previous_outdated"]


def test_dnf_s_excludes_and_priorities_the_nvml_link_and_going_back(node):
    node.stage("become el9")
    node.python("""
import dataclasses
nvml = next(package for package in rpm_catalog.nvidia("570.124.04") if package.name == "libnvidia-ml")
rpms.add([dataclasses.replace(nvml, files={**nvml.files, **standin.nvml_link("/usr/lib64")})])
rpms.publish()
rpms.dnf("reinstall", "libnvidia-ml")
""")
    node.write("/usr/src/nvidia-fs-2.0/dkms.conf", "depends=")
    node.sh("dkms install -m nvidia-fs -v 2.0")
    before = {line for line in node.rpms() if " " in line or "stream" in line}

    site = "/var/lib/site"
    node.sh(f"mkdir {site}; cp /var/lib/lab-packages/repository/libnvidia-ml-5[78]*.rpm {site}; createrepo_c {site}")
    node.write("/etc/yum.repos.d/site.repo", f"[site]\nname=site\nbaseurl=file://{site}\ngpgcheck=0\npriority=10\n")
    assert "from site" in finding(foresee(node, "590"), "version_excluded")["message"]
    node.sh("rm /etc/yum.repos.d/site.repo; echo 'exclude=*-580.105.08 *-570.124.04' >>/etc/dnf/dnf.conf")
    node.sh("echo AutoDetect=nvml >>/etc/slurm/gres.conf")
    prepared = node.call("prepared", version="580")
    assert prepared["version"] == "580.95.05"
    assert "580.105.08-1 is excluded" in finding(prepared, "versions_left_out")["message"]
    assert failures(prepared) == ["nvml_link_lost"] * ("22.05" in node.sh("slurmd -V"))
    node.sh("sed -i /AutoDetect/d /etc/slurm/gres.conf")

    node.update("580.95.05")
    node.must("cleaned")
    assert node.sh("modinfo -F built_against nvidia-fs") == "580.95.05"
    node.stage("remove-repository")
    node.update("previous")
    assert {line for line in node.rpms() if " " in line or "stream" in line} == before
    assert node.module() == node.sh("modinfo -F built_against nvidia-fs") == "570.124.04"
