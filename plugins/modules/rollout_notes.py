#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: rollout_notes
short_description: Keep on the Slurm host what the status playbook shows (internal)
version_added: 0.3.0
description:
  - It keeps a failed node's evidence, and what the playbook C(eager) has done.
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
    choices: [keep_evidence, tell_of_eager, sum_up_eager]
  result:
    description: The result of the task that the step reports.
    type: dict
"""

EXAMPLES = r"""
- name: Show where a rollout stands
  ansible.builtin.import_playbook: gpufleet.driver.status
"""
