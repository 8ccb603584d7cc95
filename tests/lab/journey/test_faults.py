"""A case of the fault campaign that needs the real ssh. `make chaos` runs them all."""

from dataclasses import replace

from lab.chaos.cases import Case
from lab.chaos.trial import try_case


def test_the_promises_hold_when_ssh_drops_in_the_install():
    trial = try_case(replace(Case.named("ssh_drop@install"), nodes=1, suite="bookworm"))
    assert trial.objections == [], trial.log
