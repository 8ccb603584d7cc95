#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_boot
short_description: Name a node's boot, or end it unless the node has Slurm jobs (internal)
version_added: 0.2.0
description:
  - Starts a reboot, and does not wait for it. A request that is repeated, or arrives late, does no harm.
  - The collection's own actions call it. Its options are not a public interface; use the playbooks.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: none
options:
  leave:
    description: Reboot if the node is still in the boot with this id.
    type: str
  look:
    description: Look for jobs as before a reboot, which somebody else will make.
    type: bool
    default: false
  leftover_steps:
    description: Step daemons that do not count, since they were left when Slurm could not kill a job.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_playbook: gpufleet.driver.validate_driver_update
"""

RETURN = r"""
boot_id:
  description: The kernel's id of this boot.
  returned: success
  type: str
passed:
  description: False if jobs kept the node from rebooting.
  returned: success
  type: bool
findings:
  description: Why it did not pass.
  returned: success
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils import process
from ansible_collections.gpufleet.driver.plugins.module_utils.findings import Finding
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import host
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.payload.protocol import boot_id


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "leave": {"type": "str"},
            "look": {"type": "bool", "default": False},
            "leftover_steps": {"type": "list", "elements": "str", "default": []},
        }
    )
    boot = boot_id()
    leaving = boot is not None and boot == module.params["leave"]
    found = host.job_steps() if leaving or module.params["look"] else []
    steps = [step for step in found if step not in module.params["leftover_steps"]]
    if steps:
        message = f"it was not rebooted, since it has Slurm jobs ({', '.join(steps[:5])})"
        busy = Finding("node_busy", "fail", message, "Look for step daemons that Slurm has forgotten.")
        module.exit_json(boot_id=boot, passed=False, findings=[busy.to_dict()])
    if leaving:
        result = process.run(["shutdown", "-r", "now", "NVIDIA driver update"], 60, env=host.tool_environment())
        if not result.ok:
            module.fail_json(msg=f"shutdown {result.explain()}")
    module.exit_json(changed=leaving, boot_id=boot, passed=True, findings=[])


if __name__ == "__main__":
    main()
