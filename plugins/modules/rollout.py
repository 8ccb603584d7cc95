#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout
short_description: Check the settings, and lead the fleet from pass to pass (internal)
version_added: 0.1.0
description:
  - It asks the Slurm host, and sets the facts that the role's other tasks read.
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
    choices: [settings, select, open, admit, empty, judge_soaks, close, status, abort, close_check, audit]
  purpose:
    description: For the step C(settings), what they are needed for.
    type: str
  readings:
    description: For the step C(judge_soaks), the results of reading the canaries.
    type: list
    elements: dict
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_role:
    name: gpufleet.driver.driver_update
"""
