from ansible_collections.gpufleet.driver.plugins.module_utils.audit import read_node
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import host


def test_a_node_whose_packages_cannot_be_read_still_tells_its_driver(tmp_path, monkeypatch):
    for name, text in {"etc/os-release": "ID=sles\nVERSION_ID=15\n", "sys/module/nvidia/version": "570.10\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "ROOT", tmp_path)
    found = read_node({}, 10)
    assert (found["driver_version"], found["installed_version"], found["holds"]) == ("570.10", None, None)
    assert found["problem"] == "sles 15 uses neither apt nor dnf."
