from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.hostlist import expand
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import tables


def node(host, outcome="updated", cause=""):
    return {"host": host, "outcome": outcome, "cause": cause, "action": "Act.", "from_version": "1", "version": "2"}


def test_a_large_fleet_fits_on_a_screen():
    lines = tables.outcomes([*(node(f"gpu{n}") for n in range(1000)), node("bad", "held", "Xid 79")]).splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "gpu0 and 999 more updated 1 -> 2",
        "bad held 1 -> 2 Xid 79. Act.",
    ]


def test_text_from_a_node_cannot_steer_the_terminal():
    table = tables.outcomes([node("a", "held", "\x1b[2Jfine\nb  updated")])
    assert ("\x1b" in table, len(table.splitlines())) == (False, 2)


def test_nodes_that_share_a_warning_share_its_line():
    def warned(host, code, message):
        return {**node(host), "warnings": [{"code": code, "message": message, "action": "Look.", "gpu": None}] * 2}

    nodes = [warned(f"gpu{n}", "slow", f"{n} GB/s.") for n in range(500)] + [warned(n, "hot", "Hot.") for n in "ab"]
    assert [" ".join(line.split()) for line in tables.outcomes(nodes).splitlines()[4:]] == [
        "gpu0 and 499 more slow On gpu0, for example: 0 GB/s. Look.",
        "a,b hot Hot. Look.",
    ]


def test_the_plan_lists_package_changes_once_for_the_nodes_that_share_them():
    changes = [{"name": "libcuda1", "from": "570-1", "to": "580-1"}, {"name": "imex", "from": None, "to": "580-1"}]
    unknown = dict.fromkeys(("from_version", "to_version", "free_at", "expected"))
    plan = tables.plan({f"gpu{n}": {**unknown, "changes": changes if n else []} for n in range(500)})
    assert "Package changes on gpu0: none\n" in plan
    assert "Package changes on gpu[1-499]:\n  libcuda1  570-1 -> 580-1\n  imex      absent -> 580-1\n" in plan


def test_the_forecast_names_every_node_and_stays_narrow():
    lines = tables.forecast({f"gpu{n}": {"free_at": 1, "expected": [1, 2]} for n in range(0, 200, 2)}).splitlines()
    assert [name for line in lines[2:-1] for name in expand(line.split()[0])] == [f"gpu{n}" for n in range(0, 200, 2)]
    assert max(map(len, lines)) <= 120


def test_the_plan_shows_a_jobs_command_once_for_the_nodes_that_share_it():
    def planned(name, partition):
        command = f"sbatch --partition={partition} --reservation=gpufleet_{name} --nodelist={name}"
        unknown = dict.fromkeys(("from_version", "to_version", "free_at", "expected"))
        return {**unknown, "name": name, "changes": [], **({"job_command": command} if partition else {})}

    partitions = {"gpu1": "gpu10", "gpu2": "gpu10", "gpu3": "debug", "gpu4": None}
    plan = tables.plan({f"{name}.site": planned(name, partition) for name, partition in partitions.items()})
    assert [line for line in plan.splitlines() if "sbatch" in line or "job on" in line] == [
        "The probe's job on gpu1.site,gpu2.site:",
        "  sbatch --partition=gpu10 --reservation=gpufleet_<node> --nodelist=<node>",
        "The probe's job on gpu3.site:",
        "  sbatch --partition=debug --reservation=gpufleet_gpu3 --nodelist=gpu3",
    ]
