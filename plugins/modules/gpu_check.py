#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_check
short_description: Decide whether a GPU node is fit for service
version_added: 0.1.0
description:
  - The whole gate in one call. It does the work of M(gpufleet.driver.gpu_info) and M(gpufleet.driver.ddp_probe), runs
    the site's own checks, and compares the node with its baseline.
  - On a node with RDMA adapters, an all-reduce also goes through them. It fails the node only if it worked in the
    O(baseline).
  - A sick node is a result. The module fails only when it is called wrongly.
author: The gpufleet.driver maintainers (@gpufleet)
extends_documentation_fragment: gpufleet.driver.probe
attributes:
  check_mode:
    description: Can run in check mode.
    details: The probe runs, and writes no bytecode cache. The site's own checks do not run.
    support: full
options:
  eager:
    description: Probe with C(CUDA_MODULE_LOADING=EAGER), for a node that is to serve that way. It hides the DDP fault.
    type: bool
    default: false
  scope:
    description: How much to check.
    type: str
    default: full
    choices:
      full: Everything. A node that is in use fails, without being probed.
      read: Only read the node, which is safe beside jobs.
      auto: V(read) on a node that is in use, otherwise V(full).
      preflight:
        - Find out whether the Python, torch and the site's checks could run, and warm the bytecode cache.
        - It is safe beside jobs, and a GPU fault does not fail it.
  expected_gpus:
    description: The node's GPU count in Slurm, which counts slices under MIG.
    type: int
  expected_version:
    description:
      - A branch or a full version, in quotes. The loaded driver must satisfy it.
      - With O(scope=preflight), torch must be able to run on it.
    type: raw
  baseline:
    description: An earlier result of this module on the same node. Only its C(evidence) is read.
    type: dict
  settle_timeout:
    description:
      - Seconds to wait, after a reboot, for what the O(baseline) had and the node may still be starting.
      - That is the driver, the fabric, MIG slices, C(nvidia_peermem), InfiniBand ports, network mounts and the O(user).
      - So are the vGPU licence, modules that use the driver, NVIDIA's daemons, IMEX channels and CDI files.
    type: int
    default: 0
  health_check_program:
    description:
      - Slurm's C(HealthCheckProgram), which must exit 0 within O(timeout).
      - It gets C(MARK_OFFLINE=0), so that LBNL NHC leaves the node's state alone.
    type: str
  commands:
    description: Bash command lines, run as the module's own user, each of which must exit 0 within O(timeout).
    type: list
    elements: str
    default: []
  dcgm_level:
    description: The level of C(dcgmi diag) to run, or V(0) for none.
    type: int
    default: 0
    choices: [0, 1, 2, 3, 4]
"""

EXAMPLES = r"""
- name: Take the baseline
  gpufleet.driver.gpu_check:
    python: /opt/venv/bin/python
    expected_gpus: 8
  register: before

- name: Check the node after the update
  gpufleet.driver.gpu_check:
    python: /opt/venv/bin/python
    expected_gpus: 8
    expected_version: "580"
    baseline: "{{ before }}"
    settle_timeout: 300
  register: after
  failed_when: not after.passed
"""

RETURN = r"""
passed:
  description: Whether no finding has severity V(fail). With O(scope=full), the probe has then run on the GPUs.
  returned: always
  type: bool
findings:
  description:
    - What was seen, worst first, each with C(code), C(severity), C(gpu), C(message) and C(action).
    - With a O(baseline), each also has C(preexisting).
  returned: always
  type: list
  elements: dict
probe_ran:
  description: Whether ranks got to work on the GPUs, with whatever result.
  returned: always
  type: bool
could_not_run:
  description: Whether Python, torch, rights, jobs or other processes kept the probe from running.
  returned: always
  type: bool
regressed:
  description: Whether there is a failing finding that the O(baseline) lacked. False without a baseline.
  returned: always
  type: bool
driver_version:
  description: The version of the loaded driver, or null.
  returned: always
  type: str
kernel:
  description: The running kernel's release.
  returned: always
  type: str
boot_id:
  description: The kernel's id of this boot, or null where there is none.
  returned: always
  type: str
job_steps:
  description: The titles of Slurm's step daemons on the node.
  returned: always
  type: list
  elements: str
mitigated:
  description: Whether M(gpufleet.driver.slurm_eager) has left its flag on the node. The probe does not heed it.
  returned: always
  type: bool
simulated:
  description: Whether the probe was asked to run on the CPU.
  returned: always
  type: bool
loading_mode:
  description: The mode in force in the ranks, V(unsupported) on a driver that predates lazy loading, or null.
  returned: always
  type: str
  sample: LAZY
evidence:
  description:
    - What a later check compares with, among it C(gpus), and C(rates) by GPU UUID and for the C(node).
    - C(nic) has the C(transport) of the all-reduce through the network adapters and, in C(gpudirect), each GPU's share
      of connections with GPUDirect RDMA. It is empty if that stage did not run.
  returned: always
  type: dict
nvidia_smi:
  description: The last output of C(nvidia-smi -q -x), less its tables of clock rates, cut to 250,000 characters.
  returned: always
  type: str
log:
  description: What the ranks printed, cut to 32,000 characters.
  returned: always
  type: str
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import arguments
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.check import check
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.preflight import preflight


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **arguments.probe_arguments(),
            "eager": {"type": "bool", "default": False},
            "scope": {"type": "str", "default": "full", "choices": ["full", "read", "auto", "preflight"]},
            "expected_gpus": {"type": "int"},
            "expected_version": {"type": "raw"},
            "baseline": {"type": "dict"},
            "settle_timeout": {"type": "int", "default": 0},
            "health_check_program": {"type": "str"},
            "commands": {"type": "list", "elements": "str", "default": []},
            "dcgm_level": {"type": "int", "default": 0, "choices": [0, 1, 2, 3, 4]},
        },
        supports_check_mode=True,
    )
    try:
        request = arguments.request_from(module.params, module.check_mode)
    except arguments.ArgumentError as error:
        module.fail_json(msg=str(error))
    verdict = preflight(request) if request.scope == "preflight" else check(request)
    module.exit_json(changed=False, **verdict.to_dict())


if __name__ == "__main__":
    main()
