"""The cases of the fault campaign that need real signals and ssh. `make chaos` runs them all."""

from dataclasses import replace

import pytest

from lab.chaos.cases import Case
from lab.chaos.trial import try_case


@pytest.mark.parametrize("name", ["ctrl_c@check_after", "ssh_drop@install"])
def test_the_promises_hold(name):
    trial = try_case(replace(Case.named(name), nodes=1, suite="bookworm"))
    assert trial.objections == [], trial.log
