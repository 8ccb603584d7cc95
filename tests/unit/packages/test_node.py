import os

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import boot, hardware, nvml_link, system
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.commands import Commands
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.driver import Driver
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.model import Refusal

K80, V100, T4, H100, GH200, B200 = 0x102D, 0x1DB6, 0x1EB8, 0x2330, 0x2342, 0x2901


@pytest.fixture(autouse=True)
def private_root(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware.host, "ROOT", tmp_path)


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


@pytest.mark.parametrize(
    ("device", "version", "flavour", "codes"),
    [
        (K80, "470", "proprietary", []),
        (K80, "535", "proprietary", ["gpu_unsupported"]),
        (V100, "580.105.08", "proprietary", []),
        (V100, "590", "proprietary", ["gpu_unsupported"]),
        (V100, "580", "open", ["flavour_unsupported"]),
        (T4, "620", "open", []),
        (T4, "470", "open", ["flavour_unsupported"]),
        (H100, "610", "proprietary", []),
        (H100, "615", "proprietary", ["flavour_unsupported"]),
        (0x3182, "575", "open", ["gpu_unsupported"]),
        (0x31C2, "580", "open", []),
        (0x2BB5, "570", "open", ["gpu_support_unconfirmed"]),
        (0x233B, "550", "open", ["gpu_support_unconfirmed"]),
        (0x2348, "565", "open", []),
        (H100, "470", "proprietary", ["gpu_unsupported"]),
        (GH200, "580", "proprietary", ["flavour_unsupported"]),
        (B200, "550", "open", ["gpu_unsupported"]),
        (B200, "580", "open", []),
    ],
)
def test_branches_and_flavours_by_gpu(device, version, flavour, codes):
    findings = hardware.support_findings(Driver(version, "nvidia", flavour, "dkms"), [device])
    assert [finding.code for finding in findings] == codes


def test_the_bus_tells_gpus_from_switches_and_from_other_vendors(tmp_path):
    def add(slot, vendor, pci_class, device):
        write(tmp_path / f"sys/bus/pci/devices/{slot}", {"vendor": vendor, "class": pci_class, "device": device})

    add(1, "0x10de\n", "0x030200\n", "0x2330\n")
    add(2, "0x1a03\n", "0x030000\n", "0x2000\n")
    assert hardware.fabric() is None
    add(3, "0x10de\n", "0x068000\n", "0x22a3\n")
    assert (hardware.gpu_ids(), hardware.fabric()) == ({H100}, "nvswitch")
    write(tmp_path, {"sys/class/infiniband/mlx5_4/device/vpd": "SMDL=SW_MNG"})
    assert hardware.fabric() == "nvlink5"


class WithoutGrubby(Commands):
    def has(self, program):
        return False


def test_the_next_kernel(tmp_path):
    running, commands, folder = os.uname().release, WithoutGrubby(10, tmp_path), tmp_path / "boot"
    write(folder, {"vmlinuz-99.9.0": "", "vmlinuz-99.10.0": "", "vmlinuz-999-rescue-ab": ""})
    assert boot.next_kernel(commands) == running  # it came over the network
    write(folder, {f"vmlinuz-{running}": ""})
    assert boot.next_kernel(commands) == "99.10.0"
    write(folder, {"grub/grub.cfg": "menuentry 'a' {\nlinux /vmlinuz-99.9.0\n}\n"})
    assert boot.next_kernel(commands) == "99.9.0"


def test_systems(tmp_path):
    def detect(text):
        write(tmp_path, {"etc/os-release": text})
        found = system.detect(Commands(10, tmp_path))
        return found.name.rpartition("-")[0], found.manager.name

    assert detect('ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n') == ("ubuntu24.04", "apt")
    assert detect('ID="almalinux"\nID_LIKE="rhel centos fedora"\nVERSION_ID="8.10"\n') == ("almalinux8", "dnf")
    with pytest.raises(Refusal, match="sles"):
        detect('ID="sles"\nID_LIKE="suse"\nVERSION_ID="15.6"\n')


def test_a_command_that_outlasts_the_deadline_is_a_finding_with_its_output_logged(tmp_path):
    commands = Commands(1, tmp_path)
    with pytest.raises(Refusal) as raised:
        commands.change("sh", "-c", "expr 6 '*' 7; sleep 600")
    assert raised.value.finding.code == "package_timeout"
    assert "42" in commands.log


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("autodetect = NVML # all nodes", "nvml"),
        ("# AutoDetect=nvml\nName=gpu File=/dev/nvidia0", None),
        ("Name=gpu AutoDetect=nvml", None),
        ("NodeName=gpu[01-09] AutoDetect=off\nAutoDetect=nvml", "off"),
        ("AutoDetect=nvml\nNodeName=gpu[10-19] AutoDetect=off", "nvml"),
        ('NodeName=a,gpu07 Name=gpu AutoDetect="nvml"', "nvml"),
        ("NodeName=gpu[ AutoDetect=nvml", None),
    ],
)
def test_which_autodetect_holds_for_this_node(text, found):
    assert nvml_link.autodetect(text.splitlines(), {"gpu07"}) == found
