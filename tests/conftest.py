"""`make test` hands out whole files in this order. The long ones start first, and the unit tests fill the end."""

FIRST = (
    "tests/lab/slurm/",
    "tests/lab/journey/test_site.py",
    "tests/lab/journey/test_roles.py",
    "tests/lab/journey/test_outcomes.py",
    "tests/lab/journey/test_on_cuda.py",
    "tests/unit/gate/test_cuda.py",
    "tests/lab/",
    "tests/unit/gate/test_real_torch.py",
    "tests/unit/rollout/",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next((n for n, path in enumerate(FIRST) if item.nodeid.startswith(path)), len(FIRST)))
