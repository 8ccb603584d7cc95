import pytest

from tests.unit.gate.node import codes

HARMLESS = [
    "NET/IB : Got async event : client reregistration",
    "NET/IB : mlx5_1:1 Got async event : port active",
    "NET/IB : mlx5_3:1 Got async error event: client reregistration",
    "NET/IB : mlx5_3:1 Got async error event: SM change",
    "NET/IB : mlx5_1:1 Got non-fatal async event: port active(9)",
    "NET/IB : mlx5_2:1 GID table changed",
    "NET/IB : Unable to open device mlx5_9",
    "Call to ibv_open_device failed",
    "Failed to open libibverbs.so[.1]",
    "Could not find a path for pattern 4, falling back to simple order",
    "Failed to find CUDA library in (null) (NCCL_CUDA_PATH=(null))",
    "Failed to find CUDA library (NCCL_CUDA_PATH='') : libcuda.so: cannot open shared object file",
    "Failed to find CUDA library libcuda.so (NCCL_CUDA_PATH='') : libcuda.so: cannot open shared object file",
    "User asked for a minimum of 112 channels, limiting to 64",
    "Could not open XML topology file /opt/site/topo.xml : No such file or directory",
]
HARMFUL = [
    "NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)",
    "NET/IB : mlx5_1:1 Got async error event: port error",
    "NET/IB : Got async event : local catastrophic error",
    "NET/IB : mlx5_1:1 async fatal event: local catastrophic error",
    "Cuda failure 1 'invalid argument'",
    "Failed to initialize any NET plugin",
    "No NVML device handle. Skipping nvlink detection.",
    "P2P is disabled between NVLINK connected GPUs 1 and 0.",
    "Call to ibv_open_device failed NCCL WARN Cuda failure 700",
    "Could not open XML topology file /a : No such file gpu1:50:53 [1] NCCL WARN Cuda failure 700",
]


def said(*warnings):
    return {"say": "\n".join(f"gpu1:50:53 [0] init.cc:93 NCCL WARN {warning}" for warning in warnings)}


@pytest.mark.parametrize("warning", HARMLESS)
def test_what_nccl_works_around_is_only_noted(node, warning):
    result = node.check(said(warning))
    assert (codes(result), codes(result, "info")) == (set(), {"nccl_warning_harmless"})


@pytest.mark.parametrize("warning", HARMFUL)
def test_any_other_warning_fails_also_among_harmless_ones(node, warning):
    assert codes(node.check(said(*HARMLESS, warning))) == {"nccl_warning"}
