import pytest

from lab.vm.machine import Machine


@pytest.fixture(scope="module")
def machine():
    """A fresh one for each file, whose tests run in order."""
    machine = Machine("real-boot")
    try:
        machine.up()
        yield machine
    finally:
        machine.down()
