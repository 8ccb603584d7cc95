import os
import re

import pytest

from lab.cluster import Lab, wait_for
from tests.lab.packages.machine import COPIES, Machine, failures, module_command, share_module

NODES_AT_ONCE = 7


class Node(Machine):
    def __init__(self, lab, name):
        super().__init__(lambda command: lab.run(name, command, check=False))
        self.lab, self.name = lab, name

    def stage(self, command):
        self.sh(f"PYTHONPATH=/opt/lab python3 -m lab.packages {command}")

    def module(self, field="version"):
        return self.sh(f"modinfo -F {field} nvidia || true")

    def driver_debs(self):
        rows = (line.split() for line in self.debs() if "nvidia" in line or "cuda-drivers" in line)
        return {row[1]: (row[0], row[2]) for row in rows if row[0] != "auto"}

    def copied_releases(self):
        return set(re.findall(r"[_-](\d{3}\.\d+\.\d+)-", self.sh(f"ls {COPIES}")))

    def rpms(self):
        """Every installed package, the locks and the stream."""
        settings = "cat /etc/dnf/plugins/versionlock.list; cat /etc/dnf/modules.d/* 2>/dev/null || true"
        return set(self.sh(f"rpm -qa --qf '%{{name}} %{{version}}\\n'; {settings}").splitlines())

    def refusal(self, version, **options):
        """The codes of a refusal, which must leave the packages as they were."""
        before = self.debs()
        result = self.call("prepared", version=version, **options)
        assert result["plan"] is None
        assert self.debs() == before
        return failures(result)

    def add_pci_device(self, pci_class, device):
        self.sh(
            f"cd $(mktemp -dp /sys/bus/pci/devices) && echo 0x10de >vendor"
            f" && echo {pci_class} >class && echo {device} >device"
        )

    def offer_deb(self, **fields):
        self.python(f"debs.add([standin.StandIn(**{fields!r})])")

    def python(self, code):
        imports = "from lab.packages import deb_catalog, debs, rpm_catalog, rpms, standin"
        self.lab.run(self.name, "PYTHONPATH=/opt/lab python3", stdin=f"{imports}\n{code}")

    def write(self, path, text):
        self.lab.run(self.name, f"mkdir -p $(dirname {path}) && cat >{path}", stdin=text)

    def start(self, unit, command):
        self.lab.run(self.name, f"cat >/tmp/{unit} && systemd-run -u {unit} sh /tmp/{unit}", stdin=command)

    def install_until_the_build(self, plan):
        self.stage(f"stall-build {plan['driver']['version']}")
        self.start("install", module_command("installed", plan=plan))
        wait_for(lambda: self.sh("pgrep -f 'sbin/[d]kms install' || true"), "the build to start")

    def kill_during_the_build(self, plan):
        self.install_until_the_build(plan)
        self.sh("systemctl kill -s KILL install")
        self.stage(f"stall-build {plan['driver']['version']} --off")


@pytest.fixture(scope="module")
def unused_nodes():
    lab = Lab(f"pkg-{os.getpid()}")

    def supply():
        while True:
            lab.up(nodes=NODES_AT_ONCE, suite=os.environ.get("LAB_SUITE", "bookworm"), owner=os.getpid())
            share_module(lab.shared)
            yield from (Node(lab, f"somagpu{number:03}") for number in range(95, 95 + NODES_AT_ONCE))

    yield supply()
    lab.down()


@pytest.fixture
def node(unused_nodes):
    return next(unused_nodes)
