#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: diagnosis
short_description: Reserve a node for a check, and tell what was found (internal)
version_added: 0.3.0
description:
  - It serves the playbooks C(check) and C(eager).
  - It is an action, which runs on the controller. Its options are not a public interface; use the roles or playbooks.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  step:
    description: What to do.
    type: str
    required: true
    choices: [reserve, diagnose]
  result:
    description: The result of the task that the step reports.
    type: dict
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_role:
    name: gpufleet.driver.driver_update
"""
