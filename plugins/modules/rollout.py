#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout
short_description: A step of the collection's playbooks (internal)
version_added: 0.1.0
description:
  - An action that runs on the controller, and calls the collection's modules on the Slurm host and on the nodes.
  - Its options are not a public interface; use the playbooks.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  step:
    description: The step.
    type: str
    required: true
  purpose:
    description: For the step C(settings), what they are needed for.
    type: str
  result:
    description: The result of the task that the step reports.
    type: dict
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_playbook: gpufleet.driver.validate_driver_update
"""

RETURN = r"""
summary:
  description: The lines of the closing table.
  returned: from a playbook's last step
  type: list
  elements: str
"""
