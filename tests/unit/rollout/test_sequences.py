"""A share of the random sequences. lab/inprocess/sequences.py runs any number of them."""

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import budgets, slurm_node

from lab.inprocess.sequences import failure_of

# In these a killed slurmctld puts our locks back on a node that we had released.
_AMNESIA = (4753, 6493)


@pytest.mark.parametrize("seed", [*range(200), *_AMNESIA])
def test_a_sequence_keeps_every_promise(seed):
    failure = failure_of(seed)
    assert failure is None, failure


@pytest.mark.parametrize(
    ("owner", "guard", "answer", "objection"),
    [(slurm_node, "is_somebody_elses", False, "came on top of the reason"), (budgets, "count", 9, "out at once")],
    ids=["reading the reason", "the budget"],
)
def test_the_sequences_fail_without_a_guard(monkeypatch, owner, guard, answer, objection):
    monkeypatch.setattr(owner, guard, lambda *_arguments: answer)
    monkeypatch.setattr(budgets, "by_partition", lambda *_arguments: {})  # it would stand in for the fleet's budget
    assert any(objection in (failure_of(seed) or "") for seed in range(100))
