#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_info
short_description: Read and judge the state of a node's NVIDIA GPUs
version_added: 0.1.0
description:
  - Reads C(nvidia-smi), the kernel log, the driver's files and the PCI bus. It opens no CUDA context, so it is safe
    beside running jobs.
  - A sick node is a result. The module fails only when it is called wrongly.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  nvidia_smi:
    description: The C(nvidia-smi) to run.
    type: path
    default: nvidia-smi
  kernel_log:
    description: A file of at most 32 MiB to read in place of this boot's kernel log.
    type: path
  timeout:
    description: Seconds to wait for C(nvidia-smi). The module returns even if it cannot be killed.
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Read the GPUs
  gpufleet.driver.gpu_info:
  register: gpus
  failed_when: not gpus.passed
"""

RETURN = r"""
passed:
  description: Whether no finding has severity V(fail).
  returned: always
  type: bool
driver_version:
  description: The version that C(nvidia-smi) reports, or else that of the loaded module, or else null.
  returned: always
  type: str
  sample: 580.105.08
gpus:
  description: Each GPU's identity, modes, counters, links and processes. What a GPU does not have is null, never 0.
  returned: always
  type: list
  elements: dict
  sample: [{bus_id: "00000000:53:00.0", ecc_uncorrected_volatile: 0, remap_pending: false, pcie_width_current: 16}]
host:
  description: The versions of the loaded module, the module on disk and the libraries; PCI devices, ports and mounts.
  returned: always
  type: dict
setup:
  description: The modules that use the driver and their parameters, NVIDIA's daemons that run, and the IMEX channels.
  returned: always
  type: dict
cdi:
  description: NVIDIA's CDI files by path. Each has a C(fault), which is empty if all that the file names is there.
  returned: always
  type: dict
findings:
  description: What was seen, worst first, each with C(code), C(severity), C(gpu), C(message) and C(action).
  returned: always
  type: list
  elements: dict
"""

from dataclasses import asdict

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import passed, tidy
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.judge import judge_reading
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.reading import take_reading


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "nvidia_smi": {"type": "path", "default": "nvidia-smi"},
            "kernel_log": {"type": "path"},
            "timeout": {"type": "int", "default": 60},
        },
        supports_check_mode=True,
    )
    if module.params["timeout"] < 1:
        module.fail_json(msg="timeout must be at least 1.")
    reading = take_reading(module.params["timeout"], module.params["nvidia_smi"], module.params["kernel_log"])
    findings = tidy(judge_reading(reading))
    module.exit_json(
        changed=False,
        passed=passed(findings),
        driver_version=reading.capture.driver_version if reading.capture else reading.host.loaded,
        gpus=[asdict(gpu) for gpu in reading.gpus],
        host=asdict(reading.host),
        setup=asdict(reading.setup),
        cdi={path: asdict(file) for path, file in reading.cdi_files.items()},
        findings=[found.to_dict() for found in findings],
    )


if __name__ == "__main__":
    main()
