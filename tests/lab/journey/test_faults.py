"""A few cases of the fault campaign. `make chaos` runs them all."""

from dataclasses import replace

import pytest

from lab.chaos import guards
from lab.chaos.cases import Case
from lab.chaos.trial import try_case


@pytest.mark.parametrize(
    "name",
    [
        "admin_reopen@install",
        "ctrl_c@check_after",
        "journal_truncated@reboot",
        "ssh_drop@install",
    ],
)
def test_the_promises_hold(name):
    trial = try_case(replace(Case.named(name), nodes=1, suite="bookworm"))
    assert trial.objections == [], trial.log


def test_the_observer_objects_when_a_guard_is_removed():
    trial = guards.try_without(guards.GUARDS[0])
    assert guards.is_missed(guards.GUARDS[0], trial), trial.log
