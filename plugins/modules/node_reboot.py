#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_reboot
short_description: Reboot a taken node, or wait for it to answer (internal)
version_added: 0.3.0
description:
  - It waits for a minute at most. A node that is slower rejoins a later pass.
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
    choices: [reboot, reconnect]
"""

EXAMPLES = r"""
- name: Update the driver
  ansible.builtin.import_role:
    name: gpufleet.driver.driver_update
"""
