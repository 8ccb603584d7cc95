from lab.cluster import NEW_DRIVER, OLD_DRIVER

A, B = "somagpu095", "somagpu096"
FILE = "/etc/cdi/nvidia.yaml"
NVIDIA_CTK = """#!/bin/sh
for last; do :; done
library=$(readlink -f /usr/lib/*/libcuda.so.1)
cat >"${last#--output=}" <<EOF
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- {name: "0", containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}}
containerEdits:
  hooks:
  - {hookName: createContainer, path: /usr/bin/nvidia-ctk, args: [nvidia-ctk, hook, update-ldcache]}
  mounts:
  - {hostPath: $library, containerPath: $library}
EOF
"""


def test_a_cdi_file_follows_an_update_and_a_rollback(cluster):
    lab = cluster(2)
    (lab.shared / "nvidia-ctk").write_text(NVIDIA_CTK)
    for node in (A, B):
        lab.run(node, f"install /srv/lab/nvidia-ctk /usr/bin && mkdir /etc/cdi && nvidia-ctk --output={FILE}")
    assert lab.play("-l", A).rc == 0
    lab.set_fault(B, "gsp_crash", driver="580")
    assert lab.play("-l", B).rc != 0

    for node, outcome, version, files_kept in ((A, "updated", NEW_DRIVER, 1), (B, "rolled_back", OLD_DRIVER, 2)):
        assert (lab.outcome(node), lab.state(node)) == (outcome, "idle")
        assert f"libcuda.so.{version}" in lab.run(node, f"cat {FILE}").stdout
        assert len(lab.run(node, "ls /var/lib/gpufleet/cdi").stdout.split()) == files_kept
    assert "cdi_refreshed" in (lab.report_dir / "report.json").read_text()
