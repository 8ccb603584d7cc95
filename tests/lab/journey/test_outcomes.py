from lab.cluster import NEW_DRIVER, OLD_DRIVER, wait_for

A, B, C = "somagpu095", "somagpu096", "somagpu097"
CDI_FILE = "/etc/cdi/nvidia.yaml"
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


def generate_cdi_file(lab, node):
    lab.run(node, "cat >/usr/bin/nvidia-ctk; chmod 755 /usr/bin/nvidia-ctk", stdin=NVIDIA_CTK)
    lab.run(node, f"mkdir /etc/cdi && nvidia-ctk --output={CDI_FILE}")


def assert_cdi_file_names(lab, node, version, files_kept):
    assert f"libcuda.so.{version}" in lab.run(node, f"cat {CDI_FILE}").stdout
    assert len(lab.run(node, "ls /var/lib/gpufleet/cdi").stdout.split()) == files_kept


def test_a_bad_driver_is_rolled_back_with_the_repository_gone_and_stops_the_rollout(cluster):
    lab = cluster(2)
    for node in (A, B):
        lab.set_fault(node, "nvlink_down", driver="580")
    generate_cdi_file(lab, A)
    job = lab.occupy(B)
    process = lab.start()
    lab.read_until(process, f"{A}: checking it before")
    lab.packages(A, "remove-repository")
    run = lab.finish(process)
    assert run.rc != 0
    assert (lab.outcome(A), lab.driver(A), lab.state(A)) == ("rolled_back", OLD_DRIVER, "idle")
    assert "NVLink" in lab.journal(A)["cause"]
    assert_cdi_file_names(lab, A, OLD_DRIVER, files_kept=2)
    assert (lab.outcome(B), lab.reservations()) == ("waiting", {})

    lab.release(job)
    assert "The rollout is stopped" in lab.play().output
    assert [node for node, _moment, _version in lab.observe().reboots] == [A, A]


def test_nodes_that_each_need_something_else_share_a_run(cluster):
    lab = cluster(3)
    generate_cdi_file(lab, A)
    lab.run(A, "mv /etc/slurm/slurm.conf /srv/lab/; ln -s /srv/lab/slurm.conf /etc/slurm/")  # so EAGER cannot be set
    shared_conf = (lab.shared / "slurm.conf").read_text()
    lab.set_fault(A, "ddp_lazy", driver="570")

    lab.run(B, "systemd-run sh -c 'exec sleep infinity 3</dev/nvidia0'")
    lab.slurm(f"scontrol update nodename={B} state=drain reason='Kill task failed'")

    lab.packages(C, f"install {NEW_DRIVER}")  # it still runs the old module, under the new libraries
    unit = "[Service]\nExecStartPre=sh -c 'test -e /run/tried || ! touch /run/tried'\n"
    lab.run(C, "cat >/etc/systemd/system/slurmd.service.d/fail-once.conf", stdin=unit)

    budgets = {"driver_update_max_unavailable": 2, "driver_update_max_reserved": "100%"}
    run = lab.play(driver_update_version="R580", driver_update_slurm_timeout="30s", **budgets)

    assert (run.rc, [lab.outcome(node) for node in (A, B, C)]) == (0, ["updated", "updated", "validated"])
    assert ([lab.state(node) for node in (A, B, C)], lab.reservations()) == (["idle"] * 3, {})
    assert ("TaskProlog=<its path>" in run.output, (lab.shared / "slurm.conf").read_text()) == (True, shared_conf)
    assert f"{C}: restarting slurmd" in run.output
    assert_cdi_file_names(lab, A, NEW_DRIVER, files_kept=1)
    assert "cdi_refreshed" in (lab.report_dir / "report.json").read_text()
    observer = lab.observe()
    assert sorted(node for node, _moment, _version in observer.reboots) == [A, B, C]
    assert observer.most_out_at_once() == 2


def test_a_node_that_comes_back_too_late_is_held_until_the_next_run(cluster):
    lab = cluster()
    lab.set_fault(A, "no_boot")
    assert lab.play(driver_update_reboot_timeout="10s").rc != 0
    assert (lab.outcome(A), lab.journal(A)["failure"]) == ("held", True)
    assert "did not come back" in lab.state(A)
    assert "is stopped" not in lab.play(driver_update_reset=True).output
    assert (lab.outcome(A), lab.journal(A)["failure"]) == ("held", False)

    lab.set_fault(A, "no_boot", None)
    wait_for(lambda: lab.run(A, "true", check=False).returncode == 0, "the node")
    assert lab.play().rc == 0
    assert (lab.outcome(A), lab.state(A), len(lab.observe().reboots)) == ("updated", "idle", 1)
