#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_eager
short_description: Give a node's Slurm jobs CUDA_MODULE_LOADING=EAGER
version_added: 0.1.0
description:
  - Sets a flag on the node, and makes the TaskProlog export the variable while that flag exists.
  - One line is added to the site's TaskProlog if that is a shell script of the node's own. Otherwise a TaskProlog that
    calls the site's is added to the node's own C(slurm.conf).
  - A shared or configless C(slurm.conf) is never edited. A finding then gives the lines to add.
  - Nothing is added to a host that has no NVIDIA GPU, which passes, or no slurmd, which does not.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
  diff_mode:
    description: Reports its changes in diff mode.
    support: full
options:
  state:
    description: Whether jobs get EAGER.
    type: str
    default: present
    choices: [present, absent]
  slurm_conf:
    description: The node's C(slurm.conf). By default, the one that its slurmd reads.
    type: path
  simulate:
    description: This is part of a simulation, so refuse a host that has an NVIDIA device.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Give jobs EAGER until the driver is updated
  gpufleet.driver.slurm_eager:
    state: present
"""

RETURN = r"""
passed:
  description: Whether new jobs now get what O(state) says, or the host has no GPU. In check mode, whether they would.
  returned: success
  type: bool
findings:
  description: What is left for the site to do.
  returned: success
  type: list
  elements: dict
eager:
  description: Whether new jobs get EAGER now, as in M(gpufleet.driver.node_info). Check mode leaves it as it was.
  returned: success
  type: str
driver_version:
  description: The version of the loaded driver, or null.
  returned: success
  type: str
"""

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.eager import slurm_conf
from ansible_collections.gpufleet.driver.plugins.module_utils.eager.diff import MitigationWithDiff
from ansible_collections.gpufleet.driver.plugins.module_utils.eager.mitigation import state
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import passed
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.host import loaded_version, nvidia_pci_devices
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
            "slurm_conf": {"type": "path"},
            "simulate": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    if module.params["simulate"] and nvidia_pci_devices():
        module.fail_json(msg="A simulation does not change a host that has an NVIDIA device.")
    conf = Path(module.params["slurm_conf"]) if module.params["slurm_conf"] else slurm_conf.find()
    mitigation = MitigationWithDiff(conf, dry_run=module.check_mode)
    try:
        mitigation.apply() if module.params["state"] == "present" else mitigation.remove()
    except (OSError, StorageError) as error:
        module.fail_json(msg=str(error), changed=mitigation.changed)
    module.exit_json(
        changed=mitigation.changed,
        passed=passed(mitigation.findings),
        findings=[one.to_dict() for one in mitigation.findings],
        eager=state(conf),
        driver_version=loaded_version(),
        **({"diff": mitigation.diff} if module._diff else {}),  # it may hold all of slurm.conf
    )


if __name__ == "__main__":
    main()
