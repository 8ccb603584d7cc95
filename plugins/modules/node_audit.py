#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_audit
short_description: Read a node's loaded and installed NVIDIA driver, kernel, package holds and EAGER
version_added: 0.3.0
description:
  - Reads files and the package database. It does not call the driver, so it is safe beside jobs.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  names:
    description: The site's own package names, as for M(gpufleet.driver.driver_packages).
    type: dict
    default: {}
  timeout:
    description: Seconds for the package tools.
    type: int
    default: 60
"""

EXAMPLES = r"""
- name: Read what the node runs
  gpufleet.driver.node_audit:
  become: true
  register: node
"""

RETURN = r"""
driver_version:
  description: The version of the loaded driver, or null.
  returned: success
  type: str
installed_version:
  description: The driver that the installed packages hold, or null.
  returned: success
  type: str
kernel:
  description: The running kernel.
  returned: success
  type: str
next_kernel:
  description: The kernel that the next boot will start.
  returned: success
  type: str
holds:
  description: The holds or version locks on the driver's packages.
  returned: success
  type: list
  elements: str
eager:
  description: As M(gpufleet.driver.node_info) returns it.
  returned: success
  type: str
problem:
  description: Why the packages could not be read, or null. The installed driver, holds and next kernel are then null.
  returned: success
  type: str
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.audit import read_node


def main() -> None:
    module = AnsibleModule(
        argument_spec={"names": {"type": "dict", "default": {}}, "timeout": {"type": "int", "default": 60}},
        supports_check_mode=True,
    )
    try:
        module.exit_json(changed=False, **read_node(module.params["names"], module.params["timeout"]))
    except ValueError as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
