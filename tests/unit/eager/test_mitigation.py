"""Where the mitigation cannot be applied, nothing is left behind. The lab tests it where it can."""

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.eager import mitigation, needs, slurm_conf
from ansible_collections.gpufleet.driver.plugins.module_utils.eager.mitigation import Mitigation
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError

GPU, SLURMD = "sys/module/nvidia/version", "usr/lib/systemd/system/slurmd.service"
NODE = {
    GPU: "570.124.04",
    SLURMD: "",
    "prolog": "#!/bin/sh\n",
    "proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n",
}


@pytest.fixture
def node(tmp_path, monkeypatch):
    for name, text in {**NODE, "slurm.conf": f"TaskProlog={tmp_path}/prolog\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    flag = tmp_path / "gpufleet/eager"
    monkeypatch.setattr(mitigation, "HOOK", mitigation.HOOK.replace(str(mitigation.FLAG), str(flag)))
    monkeypatch.setattr(mitigation, "FLAG", flag)
    monkeypatch.setattr(needs.host, "ROOT", tmp_path)
    monkeypatch.setattr(needs.host, "tool_environment", lambda: {"PATH": str(tmp_path / "bin")})
    monkeypatch.setattr(slurm_conf, "running_slurmd", lambda: None)
    return tmp_path


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("missing", "code", "severity"),
    [(GPU, "eager_no_gpu", "info"), (SLURMD, "eager_no_slurmd", "fail"), ("slurm.conf", "eager_no_conf", "fail")],
)
def test_a_host_that_has_no_use_for_it_is_left_as_it_was(node, missing, code, severity):
    (node / missing).unlink()
    before = everything(node)
    applied = Mitigation(next(node.glob("slurm.conf"), None))
    applied.apply()
    assert [(finding.code, finding.severity) for finding in applied.findings] == [(code, severity)]
    assert (applied.changed, everything(node)) == (False, before)


def test_a_gpu_whose_driver_did_not_load_is_a_gpu(node):
    (node / GPU).unlink()
    device = node / "sys/bus/pci/devices/0000:1b:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de")
    (device / "class").write_text("0x030200")
    assert needs.obstacle() is None


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("spoil", [lambda node: (node / "prolog").unlink(), lambda node: node.chmod(0o777)])
def test_an_error_leaves_nothing_and_check_mode_foresees_it(node, spoil, dry_run):
    spoil(node)
    before = everything(node)
    with pytest.raises((OSError, StorageError)):
        Mitigation(node / "slurm.conf", dry_run).apply()
    assert everything(node) == before


def test_it_is_on_only_with_both_the_flag_and_the_hook(node):
    conf, states = node / "slurm.conf", []
    for act in (
        Mitigation(conf, dry_run=True).apply,
        Mitigation(conf).apply,
        lambda: (node / "prolog").write_text("#!/bin/sh\n"),
        Mitigation(conf).remove,
    ):
        act()
        states.append(mitigation.state(conf))
    assert states == ["off", "on", "not_hooked", "off"]
