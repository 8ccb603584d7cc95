#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cdi_refresh
short_description: Make nvidia-ctk's CDI files anew after a change of driver
version_added: 0.3.0
description:
  - Runs C(nvidia-ctk cdi generate) for each file of the O(baseline) that it had made, and that no longer fits the node.
  - The new file replaces the old one only if it is whole and has the same devices. A file that somebody wrote or added
    to is left alone.
  - A file that could not be made is a result. M(gpufleet.driver.gpu_check) gives the verdict.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: none
options:
  baseline:
    description: What M(gpufleet.driver.gpu_check) returned before the change.
    type: dict
    required: true
  settle_timeout:
    description: Seconds to wait for a driver, daemons or MIG slices that the node may still be starting.
    type: int
    default: 0
"""

EXAMPLES = r"""
- name: Let containers find the new driver
  gpufleet.driver.cdi_refresh:
    baseline: "{{ before }}"
    settle_timeout: 300
"""

RETURN = r"""
findings:
  description: Each file that was made anew, or could not be.
  returned: success
  type: list
  elements: dict
seconds:
  description: How long it took.
  returned: success
  type: int
"""

import time

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.baseline import BaselineError, load_baseline
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.cdi import load_files
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.cdi_refresh import refresh


def main() -> None:
    module = AnsibleModule(
        argument_spec={"baseline": {"type": "dict", "required": True}, "settle_timeout": {"type": "int", "default": 0}}
    )
    try:
        baseline = load_baseline(module.params["baseline"])
    except BaselineError as error:
        module.fail_json(msg=str(error))
    began = time.monotonic()
    findings = list(refresh(load_files(baseline.cdi if baseline else {}), module.params["settle_timeout"]))
    module.exit_json(
        changed=any(found.code == "cdi_refreshed" for found in findings),
        findings=[found.to_dict() for found in findings],
        seconds=int(time.monotonic() - began),
    )


if __name__ == "__main__":
    main()
