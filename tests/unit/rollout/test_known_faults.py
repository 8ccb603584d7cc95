"""The right behaviour, where the rollout does not have it yet. Whoever repairs a fault moves its test to its topic."""

import pytest

from tests.unit.rollout.words import HOUR, A


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="Slurm 24.11 keeps our reason, and shows it for its own")
def test_the_reason_that_we_leave_does_not_hide_a_later_failure_of_the_epilog(new_fleet):
    fleet = new_fleet(release="24.11")
    fleet.submit(A, HOUR, 0)
    fleet.play(wait=False)
    fleet.play("abort")
    fleet[A].set_fault("epilog")
    fleet.clock.advance(2 * HOUR)
    assert fleet.reason(A) == "Epilog error"
