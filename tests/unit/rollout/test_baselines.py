"""What a certification and a rollback compare a node with, as the gate itself reads it."""

from dataclasses import asdict

from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import Evidence, load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import baselines, machine
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import PREVIOUS, RUNNING, Journal, Update

_UNKNOWN = (
    *("bus_id", "name", "compute_mode", "fabric_state", "ecc", "ecc_pending", "mig", "mig_pending", "persistence"),
    *("remap_pending", "ecc_uncorrected_aggregate", "remapped_rows_uncorrectable", "pcie_width_current", "mig_layout"),
)


def gpu(uuid, links, **more):
    return {**dict.fromkeys(_UNKNOWN), "uuid": uuid, "mig_layout": [], "nvlinks_active": links, **more}


THEN = Evidence(
    gpus=[gpu("a", 18, ecc_uncorrected_aggregate=0), gpu("b", 18)],
    rates={"a": {"matmul_tflop_s": 600.0}},
    infiniband=["mlx5_0/1", "mlx5_1/1"],
    mounts=["/old"],
    modules=["gdrdrv", "nvidia_fs"],
    faults=["ddp"],
)
NOW = Evidence(
    gpus=[gpu("a", 12, ecc_uncorrected_aggregate=1)],
    rates={"a": {"matmul_tflop_s": 900.0}},
    infiniband=["mlx5_0/1"],
    mounts=["/new"],
    modules=["gdrdrv", "only_of_the_new_driver"],
)


def journal(target):
    update = Update("580", 0, "570.1", "580.1", ["driver"], asdict(THEN))
    results = {"check_before": {"evidence": asdict(NOW)}}
    return Journal("n", "n", target, results=results, accepted_evidence=asdict(THEN), earlier_update=update)


def compared_with(journal):
    return load_baseline({"evidence": baselines.baseline(journal)})


def test_a_certification_wants_the_hardware_that_the_node_was_accepted_with_and_nothing_else():
    found = compared_with(journal(RUNNING))
    assert [(each["uuid"], each["nvlinks_active"]) for each in found.gpus] == [("a", 18), ("b", 18)]
    assert (found.rates, found.infiniband) == (THEN.rates, THEN.infiniband)
    assert (found.mounts, found.gpus[0]["ecc_uncorrected_aggregate"]) == (NOW.mounts, 1)


def test_new_hardware_is_compared_with_no_old():
    for target in (RUNNING, PREVIOUS, "580"):
        found = compared_with(machine.with_new_hardware(journal(target)))
        assert (found.gpus, found.rates, found.infiniband, found.mounts) == ([], {}, [], NOW.mounts)


def test_an_old_driver_is_compared_with_itself_on_todays_node():
    found = compared_with(journal(PREVIOUS))
    assert (found.rates, found.faults, found.modules) == (THEN.rates, ["ddp"], ["gdrdrv"])
    assert (found.gpus, found.mounts) == (NOW.gpus, NOW.mounts)
