"""Debian's real NVIDIA packages with real DKMS builds, up to the point of loading the module."""

import contextlib
import json
import resource
import time

import pytest

from tests.lab.packages.machine import COPIES, failures

INSTALL = "apt-get install --yes --no-install-recommends"
NO_REPOSITORY = "rm -r /etc/apt/sources.list /var/lib/apt/lists/*; apt-get clean"
# The mirror still has 470. Making its copies beforehand sends the rollback through packages rebuilt from their files.
REBUILD_THE_OLD_PACKAGES = """apt-get clean; PYTHONPATH=/srv/lab/python python3 - <<END
from pathlib import Path
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import apt, commands, copies
manager = apt.Apt(commands.Commands(1800, Path("/var/tmp")))
copies.fetch(manager, [], [package for package in manager.installed() if "tesla-470" in package.name])
END"""
# DKMS lays these files over a package's recipe. Copies stand in for the other four modules, which saves half a build.
ONLY_THE_CORE_MODULE = """tee /etc/dkms/nvidia-current{,-open}.conf <<'END'
MAKE[0]="env make -j$(nproc) modules KERNEL_UNAME=$kernelver NV_KERNEL_MODULES=nvidia"
MAKE[0]+=" && tee nvidia-{modeset,drm,uvm,peermem}.ko <nvidia.ko >/dev/null"
END"""
WOULD_LOAD = "$(modprobe --show-depends nvidia | grep -o 'nvidia-[a-z0-9-]*' | tail -1)"
IN_THE_INITRAMFS = r"""cd $(mktemp -dp /run) && unmkinitramfs /boot/initrd.img-* .
find -regextype egrep -regex '.*/nvidia-(current|current-open|tesla-[0-9]+)\.ko(\.xz)?' -exec modinfo -F {} {{}} +"""
LICENCES = {"proprietary": "NVIDIA", "open": "Dual MIT/GPL"}
LIBRARY = "readlink -f /usr/lib/*/libnvidia-ml.so.1 | sed 's/.*so.//'"
DAMAGED_FILES = "dpkg --verify $(dpkg-query -W -f '${Package} ' '*nvidia*') 2>/dev/null | wc -l"


class Figures:
    """Prints each figure beside its target. A miss does not end the test, since getting this far takes minutes."""

    def __init__(self, debian):
        self.debian, self.misses = debian, []
        print()

    @contextlib.contextmanager
    def step(self, name):
        start, used = time.monotonic(), cpu_seconds()
        yield
        print(f"{name:<58}{time.monotonic() - start:6.0f} s, {cpu_seconds() - used:.0f} s of CPU", flush=True)

    def expect(self, name, found, target):
        print(f"  {name:<52}{found!s:>12}   target {target}", flush=True)
        if found != target:
            self.misses.append(name)

    def driver(self, version, flavour):
        sh = self.debian.sh
        for field, target in (("version", version), ("license", LICENCES[flavour])):
            self.expect(
                f"{field} of the module that modprobe would load", sh(f"modinfo -F {field} {WOULD_LOAD}"), target
            )
            self.expect(f"{field} of the module in the initramfs", sh(IN_THE_INITRAMFS.format(field)), target)
        self.expect("libnvidia-ml", sh(LIBRARY), version)
        self.expect("exit code of nvidia-smi (9: no module loaded)", sh("nvidia-smi >/dev/null || echo $?"), "9")
        self.expect("damaged or missing files", sh(DAMAGED_FILES), "0")
        again = self.debian.must("prepared", version=version, check_mode=True)
        self.expect(
            "source and flavour, as the node reads them", again["resolution_key"].split("/")[1:3], ["debian", flavour]
        )
        self.expect("changes left to make", again["changes"], [])

    def held(self, version):
        unheld = [line for line in self.debian.debs() if line.startswith("ii") and version in line]
        self.expect("driver packages not held", unheld, [])


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def install_unbuilt(debian, packages):
    debian.sh(f"touch /etc/dkms/no-autoinstall; {INSTALL} {packages}; rm /etc/dkms/no-autoinstall")


def versions(debian):
    """Without the holds, which every install sets."""
    return {line.partition(" ")[2] for line in debian.debs() if not line.startswith("auto")}


def foreseen(debian, version, **options):
    """The version that each package would have afterwards, or None if it would go."""
    changes = debian.must("prepared", version=version, check_mode=True, **options)["changes"]
    return {change["name"]: change["to"] for change in changes}


@pytest.mark.parametrize(("suite", "tesla", "main"), [("bookworm", "470", "535"), ("trixie", "535", "550")])
def test_plans_for_the_whole_driver_with_its_graphics_libraries(debian, tesla, main):
    """Nothing is built. Debian's Tesla branches share some packages with its main one."""
    install_unbuilt(debian, f"nvidia-tesla-{tesla}-{{driver,kernel-dkms,smi,opencl-icd}} libnvidia-tesla-{tesla}-cuda1")
    assert foreseen(debian, tesla) == {}
    for flavour, module in (("open", "nvidia-open-kernel-dkms"), ("proprietary", "nvidia-kernel-dkms")):
        changes = foreseen(debian, main, flavour=flavour)
        arriving = {name for name, version in changes.items() if version}
        assert {name for name in arriving if name.endswith("-dkms")} == {module}
        assert {"nvidia-driver", "nvidia-opencl-icd", "nvidia-smi", "libcuda1"} <= arriving
        assert changes[f"nvidia-tesla-{tesla}-kernel-dkms"] is None

    install_unbuilt(
        debian, " ".join(f"{name}={version}" if version else f"{name}-" for name, version in changes.items())
    )
    assert foreseen(debian, main) == {}
    assert foreseen(debian, tesla)[f"nvidia-tesla-{tesla}-driver"]
    debian.sh("printf 'Package: nvidia-tesla-*\\nPin: version *\\nPin-Priority: -1\\n' >/etc/apt/preferences.d/site")
    assert failures(debian.call("prepared", version=tesla, check_mode=True)) == ["version_excluded"]


@pytest.mark.parametrize("suite", ["bookworm"])
def test_from_one_branch_to_another_and_back(debian):
    figures = Figures(debian)
    with figures.step("Debian 12: set up a node with branch 470"):
        debian.sh(f"{INSTALL} nvidia-tesla-470-kernel-dkms nvidia-tesla-470-smi libnvidia-tesla-470-cuda1")
        debian.sh("apt-mark hold nvidia-tesla-470-smi")
    before = debian.debs()
    with figures.step("Rebuild its packages from their files"):
        debian.sh(REBUILD_THE_OLD_PACKAGES)
    with figures.step("Prepare branch 535"):
        prepared = debian.must("prepared", version="535")
    plan = prepared["plan"]
    print(f"  {len(prepared['changes'])} changes, {debian.sh(f'du -sm {COPIES}').split()[0]} MiB of copies, ", end="")
    print(f"a plan of {len(json.dumps(plan))} bytes")
    figures.expect("packages changed by preparing", len(debian.debs() ^ before), 0)

    debian.sh(NO_REPOSITORY)
    with figures.step("Install, with no repository"):
        debian.must("installed", plan=plan)
    figures.driver(prepared["version"], "proprietary")
    figures.held(prepared["version"])
    figures.expect("a second install changes something", debian.must("installed", plan=plan)["changed"], False)

    with figures.step("Roll back, with no repository"):
        debian.must("rolled_back", plan=plan)
    figures.driver(prepared["installed_version"], "proprietary")
    figures.expect("packages, holds and marks that differ from before", sorted(debian.debs() ^ before), [])
    assert not figures.misses


# The point release's kernel: the open 535.261.03 calls pci_resize_resource in a way that Linux 6.1.197 has dropped.
@pytest.mark.parametrize(("suite", "kernel_from"), [("bookworm", "bookworm")])
def test_to_the_open_modules_and_back_after_acceptance(debian):
    """The first driver is not built; going back replaces a real module. nvidia-fs only has to stay installed."""
    figures = Figures(debian)
    debian.sh(ONLY_THE_CORE_MODULE)
    install_unbuilt(debian, "nvidia-kernel-dkms nvidia-smi libcuda1 nvidia-fs-dkms")
    before = versions(debian)
    version = debian.sh("apt-cache show --no-all-versions nvidia-open-kernel-dkms | grep -oP '^Version: \\K[0-9.]+'")
    with figures.step("Debian 12: prepare the open modules"):
        prepared = debian.must("prepared", version=version, flavour="open")

    debian.sh(NO_REPOSITORY)
    with figures.step("Install, with no repository"):
        debian.must("installed", plan=prepared["plan"])
    figures.driver(version, "open")
    figures.held(version)
    debian.must("cleaned")

    with figures.step("Go back to `previous`, with no repository"):
        debian.update("previous")
    debian.must("cleaned")
    figures.driver(prepared["installed_version"], "proprietary")
    figures.held(prepared["installed_version"])
    figures.expect("packages that differ from before", sorted(versions(debian) ^ before), [])
    figures.expect("changes by a second `previous`", foreseen(debian, "previous"), {})
    assert not figures.misses


@pytest.mark.parametrize("suite", ["trixie"])
def test_from_a_tesla_branch_to_the_main_one(debian):
    """The first driver is not built, so this shows less of the old module's removal than Debian 12's tests do."""
    figures = Figures(debian)
    debian.sh(ONLY_THE_CORE_MODULE)
    install_unbuilt(debian, "nvidia-tesla-535-kernel-dkms nvidia-tesla-535-smi libnvidia-tesla-535-cuda1")
    with figures.step("Debian 13: prepare branch 550"):
        prepared = debian.must("prepared", version="550")

    debian.sh(NO_REPOSITORY)
    with figures.step("Install, with no repository"):
        debian.must("installed", plan=prepared["plan"])
    figures.driver(prepared["version"], "proprietary")
    figures.held(prepared["version"])
    debian.must("cleaned")
    reverse = {change["name"]: change["from"] for change in prepared["changes"]}
    figures.expect("`previous` would undo every change", foreseen(debian, "previous") == reverse, True)
    assert not figures.misses
