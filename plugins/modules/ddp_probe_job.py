#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ddp_probe_job
short_description: Prepare the DDP probe as a Slurm job, and judge what the job left
version_added: 0.1.0
description:
  - A probe over ssh does not show that a job gets working GPUs through Slurm's cgroups and prologs. This one does.
  - The module submits nothing. Submit RV(script) with all of the node's GPUs, as O(user) or root, and collect when the
    job has ended.
  - The job keeps Slurm's C(CUDA_VISIBLE_DEVICES), and sets LAZY loading itself.
author: The gpufleet.driver maintainers (@gpufleet)
extends_documentation_fragment: gpufleet.driver.probe
attributes:
  check_mode:
    description: Can run in check mode.
    support: none
options:
  state:
    description: The step to take.
    type: str
    required: true
    choices:
      staged: Prepare the node for one job, and forget any earlier one.
      collected: Judge the job's output, read the GPUs again, and clean up. Only O(token) is used.
  eager:
    description: Probe with C(CUDA_MODULE_LOADING=EAGER), and fail unless Slurm has given the job that setting.
    type: bool
    default: false
  expected_gpus:
    description: How many GPUs the job must get. By default, all that the node has.
    type: int
  token:
    description: The RV(token) from O(state=staged).
    type: str
"""

EXAMPLES = r"""
- name: Stage the probe
  gpufleet.driver.ddp_probe_job:
    state: staged
    python: /opt/venv/bin/python
    expected_gpus: 8
  register: staged

- name: Run it
  ansible.builtin.command:
    cmd: sbatch --wait --nodelist={{ inventory_hostname }} --gres=gpu:8 --export=NONE --chdir=/ --output=/dev/null
    stdin: "{{ staged.script }}"
  changed_when: true

- name: Judge it
  gpufleet.driver.ddp_probe_job:
    state: collected
    token: "{{ staged.token }}"
  register: job
  failed_when: not job.passed
"""

RETURN = r"""
script:
  description: A batch script with no C(#SBATCH) lines, which works only on this node.
  returned: when O(state=staged)
  type: str
token:
  description: The name of this job's evidence. It is no secret.
  returned: when O(state=staged)
  type: str
boot_id:
  description: The kernel's id of this boot.
  returned: when O(state=collected)
  type: str
passed:
  description: Whether the job left a whole, good result in this boot, and the GPUs read healthy after it.
  returned: when O(state=collected)
  type: bool
findings:
  description: What was seen, worst first, each with C(code), C(severity), C(gpu), C(message) and C(action).
  returned: when O(state=collected)
  type: list
  elements: dict
log:
  description: What the job printed, cut to 32,000 characters.
  returned: when O(state=collected)
  type: str
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.gate import arguments, job
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **arguments.probe_arguments(),
            "state": {"type": "str", "required": True, "choices": ["staged", "collected"]},
            "eager": {"type": "bool", "default": False},
            "expected_gpus": {"type": "int"},
            "token": {"type": "str", "no_log": False},
        },
        required_if=[("state", "collected", ["token"])],
    )
    try:
        if module.params["state"] == "staged":
            result = job.stage(arguments.request_from(module.params, check_mode=False))
        else:
            result = job.collect(module.params["token"] or "")
    except (arguments.ArgumentError, job.JobError, StorageError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(changed=True, **result)


if __name__ == "__main__":
    main()
