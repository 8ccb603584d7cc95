import os
import tempfile

from ansible_collections.gpufleet.driver.plugins.module_utils.probe.payload import scratch


def test_only_the_owners_abandoned_folders_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("gpufleet-probe-abandoned", "precious"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
    (tmp_path / "gpufleet-probe-link").symlink_to("precious")
    scratch.sweep(os.geteuid() + 1)
    assert (tmp_path / "gpufleet-probe-abandoned/file").exists()
    with scratch.folder() as in_use:
        scratch.sweep(os.geteuid())
        assert {path.name for path in tmp_path.iterdir()} == {"precious", "gpufleet-probe-link", in_use.name}
    assert ((tmp_path / "precious/file").exists(), in_use.exists()) == (True, False)
