import contextlib

import pytest

from lab.inprocess.fleet import Fleet


@pytest.fixture
def new_fleet():
    """Makes a fleet on the in-process Slurm. A test that fails shows all that happened to it."""
    with contextlib.ExitStack() as stack:

        def make(size=1, **slurm_conf):
            stack.close()
            fleet = stack.enter_context(Fleet(size, **slurm_conf))
            stack.callback(print, fleet.record)
            return fleet

        yield make


@pytest.fixture
def fleet(new_fleet):
    return new_fleet()


@pytest.fixture(params=["22.05", "24.11"])
def release(request):
    return request.param
