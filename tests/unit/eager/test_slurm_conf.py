from pathlib import Path

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.eager import slurm_conf

ROOT = "1 0 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"


@pytest.mark.parametrize(
    ("text", "prolog"),
    [
        ("#TaskProlog=/a\nProlog=/b\nSrunTaskProlog=/c", None),
        ("TaskProlog=/a\ntaskprolog = /b # the last wins", "/b"),
        ('TaskProlog="/a b"\r\n', "/a b"),
        ("TaskProlog=/a\nInclude more.conf", "/included"),
        ("include more.conf\nTaskProlog=/a", "/a"),
    ],
)
def test_the_task_prolog_in_force(tmp_path, text, prolog):
    (tmp_path / "more.conf").write_text("TaskProlog=/included\n")
    (tmp_path / "slurm.conf").write_text(text)
    assert slurm_conf.task_prolog(tmp_path / "slurm.conf") == prolog


@pytest.mark.parametrize(
    ("mounts", "own"),
    [
        (ROOT, True),
        (ROOT + "2 1 0:9 / /site rw - nfs4 server:/site rw\n", False),
        (ROOT + "2 1 0:9 / /site rw - lustre mds:/site rw\n", False),
        (ROOT + "2 1 0:9 / /si rw - nfs4 server:/site rw\n", True),
        (ROOT + "2 1 8:1 /export/slurm /site/slurm rw - ext4 /dev/sda1 rw\n", False),
        ("1 0 0:9 / / rw - nfs server:/image rw\n", False),
        ("1 0 0:9 / / ro - ext4 /dev/sda1 ro\n", False),
    ],
)
def test_only_a_local_file_is_the_nodes_own(mounts, own, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm_conf.host, "ROOT", tmp_path)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/mountinfo").write_text(mounts)
    assert slurm_conf.is_own(Path("/site/slurm/slurm.conf")) is own


def test_a_configless_copy_is_not():
    assert not slurm_conf.is_own(Path("/var/spool/slurmd/conf-cache/slurm.conf"))
