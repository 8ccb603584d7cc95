#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout_node
short_description: Tell the Slurm host how a node's step ended, and learn the next (internal)
version_added: 0.3.0
description:
  - The Slurm host makes sure of the node before each step, and resumes it only if it has passed them all.
  - It is an action, which runs on the controller. Its options are not a public interface; use the roles or playbooks.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: none
options:
  step:
    description: What to do.
    type: str
    required: true
    choices: [join, confirm, record, resume, hold, refuse]
  result:
    description: The result of the task that the step reports.
    type: dict
  notes:
    description: More findings for that result.
    type: list
    elements: dict
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_role:
    name: gpufleet.driver.driver_update
"""
