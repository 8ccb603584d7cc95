import json

NODES = [f"somagpu{number:03}" for number in range(95, 102)]
A, B = NODES[:2]


def test_what_preflight_can_know_is_known_before_a_node_is_taken(cluster, tmp_path):
    lab = cluster(7)
    cases = [
        ({"driver_update_version": "575"}, "575"),
        ({"gpu_check_python": "/no/such/python"}, "/no/such/python"),
        ({"driver_update_job_partition": "nope"}, "Slurm has no such partition"),
        ({"ansible_host": A}, f"calls itself {A}"),
        ({}, "NVIDIA device"),
        ({}, "site-health-check"),
    ]
    device = "/sys/bus/pci/devices/0000:1b:00.0"
    lab.run(NODES[4], f"mkdir {device}; cd {device}; echo 0x10de >vendor; echo 0x030200 >class; echo 0x2330 >device")
    lab.run(NODES[5], "rm /usr/local/sbin/site-health-check")
    hosts = {node: variables for node, (variables, _cause) in zip(NODES, cases)}
    hosts |= {NODES[6]: {"ansible_host": "unplugged"}, "stranger": {}}
    (tmp_path / "more.json").write_text(json.dumps({"gpu_nodes": {"hosts": hosts}}))

    run = lab.play("-i", str(tmp_path / "more.json"))

    assert run.rc != 0
    for node, (_variables, cause) in zip(NODES, cases):
        journal = lab.journal(node)
        assert (journal["outcome"], cause in journal["cause"], journal["failure"]) == ("refused", True, False), journal
    assert lab.outcome(NODES[6]) == "skipped"
    assert "Slurm has no node of this name" in run.output
    assert lab.observe().most_out_at_once() == 0
    assert lab.run(NODES[4], "ls /var/lib/gpufleet", check=False).returncode != 0


def test_a_bad_setting_on_one_host_stops_the_run_before_it_reaches_slurm(cluster, tmp_path):
    lab = cluster(2)
    (tmp_path / "more.yml").write_text(f"gpu_nodes:\n  hosts:\n    {B}:\n      driver_update_version: 570.10\n")
    run = lab.play("-i", str(tmp_path / "more.yml"))
    assert run.rc != 0
    assert f"{B}: driver_update_version: YAML read the version as the number 570.1" in run.output
    assert lab.slurm("ls -d /var/lib/gpufleet* || true") == ""
