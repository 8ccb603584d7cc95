#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ddp_probe
short_description: Prove that a node's GPUs can train with PyTorch DDP
version_added: 0.1.0
description:
  - Reads the GPUs, runs one rank on each under LAZY loading, and reads them again. The ranks check collectives, train a
    step, sweep the memory, multiply matrices with a known answer and measure rates.
  - On a node with RDMA adapters, an all-reduce also goes through them. With no baseline, that is only recorded.
  - When DDP fails, retries find out why. A retry never passes a node.
  - It does not start on a node with Slurm jobs or other GPU processes, and never falls back to the CPU.
  - A sick node is a result. The module fails only when it is called wrongly.
author: The gpufleet.driver maintainers (@gpufleet)
extends_documentation_fragment: gpufleet.driver.probe
attributes:
  check_mode:
    description: Can run in check mode.
    details: The probe runs, and writes no bytecode cache.
    support: full
options:
  ranks:
    description:
      - How many ranks to run, at most 256. By default one for each GPU, or 2 in a simulation without GPUs.
      - Ranks beyond the number of GPUs share them. MIG slices always get one rank each.
    type: int
"""

EXAMPLES = r"""
- name: Probe the GPUs
  gpufleet.driver.ddp_probe:
    python: module load pytorch && python
    user: hpcadmin
  register: probe
  failed_when: not probe.passed

- name: Reproduce the "inconsistent 0 params" error on any machine
  gpufleet.driver.ddp_probe:
    simulate_bug: true
"""

RETURN = r"""
passed:
  description: Whether the probe ran and no finding has severity V(fail).
  returned: always
  type: bool
findings:
  description: What was seen, worst first, each with C(code), C(severity), C(gpu), C(message) and C(action).
  returned: always
  type: list
  elements: dict
ranks:
  description: Each rank's device, the stage that it reached, and what it measured on the way.
  returned: always
  type: list
  elements: dict
  sample: [{rank: 0, device: "cuda:0", stage: done, params: 34, loss: 1.02, loading_mode: LAZY, error: null}]
rates:
  description: The best of each rate, by GPU UUID and for the C(node).
  returned: always
  type: dict
  version_added: 0.3.0
nic:
  description: How the all-reduce through the network adapters went. It is empty if that stage did not run.
  returned: always
  type: dict
  sample: {transport: IB, gpudirect: {GPU-5c1f: 1.0}, loading_mode: LAZY, memlock: -1, problem: null}
  version_added: 0.3.0
log:
  description: What the ranks printed, cut to 32,000 characters.
  returned: always
  type: str
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import arguments
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.check import check


def main() -> None:
    module = AnsibleModule({**arguments.probe_arguments(), "ranks": {"type": "int"}}, supports_check_mode=True)
    try:
        verdict = check(arguments.request_from(module.params, module.check_mode))
    except arguments.ArgumentError as error:
        module.fail_json(msg=str(error))
    result = verdict.to_dict()
    module.exit_json(
        changed=False,
        ranks=verdict.outcome.ranks,
        **{key: result[key] for key in ("passed", "findings", "log")},
        **{key: result["evidence"][key] for key in ("rates", "nic")},
    )


if __name__ == "__main__":
    main()
