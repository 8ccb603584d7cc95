import csv
import json

from lab.cluster import OLD_DRIVER
from lab.host import CHECKOUT

A, B, C, D = "somagpu095", "somagpu096", "somagpu097", "somagpu098"


def test_it_reads_every_gpu_node_beside_its_jobs_and_changes_nothing(cluster):
    lab = cluster(4)
    lab.set_fault(B, "ddp_lazy")
    assert lab.play("-l", B, playbook="eager.yml").rc == 0
    lab.run(A, "apt-mark hold $(dpkg-query -W -f '${Package}\\n' 'nvidia-dkms*' | head -1)")
    job = lab.occupy(A)
    inventory = json.loads(lab.inventory.read_text())
    inventory["all"]["vars"]["driver_update_version"] = OLD_DRIVER
    hosts = inventory["all"]["children"]["gpu_nodes"]["hosts"]
    del hosts[D]
    lab.inventory.write_text(json.dumps(inventory))
    lab.run(C, "systemctl stop ssh", check=False)
    traces = "cat $(find /var/lib/gpufleet -type f); grep -ci 'reserv\\|drain\\|submit' /var/log/slurm/slurmctld.log"
    before = lab.slurm(traces)

    lab.launcher = ["env", f"PATH={CHECKOUT}/.venv/oldest/bin:/usr/bin:/bin"]
    run = lab.play(playbook="audit.yml")
    assert (run.rc, "GPU nodes: 1 without drift, 1 with drift, 2 not read in full." in run.output) == (0, True)
    with (lab.report_dir / "audit.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [[row[key] for key in ("name", "reading", "loaded", "installed", "eager", "drift")] for row in rows] == [
        [A, "read", OLD_DRIVER, OLD_DRIVER, "off", ""],
        [B, "read", OLD_DRIVER, OLD_DRIVER, "on", "EAGER is on"],
        [C, "unreachable", "", "", "", ""],
        [D, "not in the inventory", "", "", "", ""],
    ]
    assert ("nvidia-dkms" in rows[0]["holds"], rows[0]["kernel"]) == (True, lab.run(A, "uname -r").stdout.strip())
    assert "not in the inventory" in (lab.report_dir / "report.html").read_text()
    assert lab.slurm(traces) == before
    lab.release(job)
