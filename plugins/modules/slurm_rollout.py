#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_rollout
short_description: The Slurm host's side of a rollout (internal)
version_added: 0.1.0
description:
  - Keeps a rollout's state, and runs its Slurm commands.
  - The collection's own actions call it. Its options are not a public interface; use the playbooks.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
options:
  call:
    description: What to do.
    type: str
    required: true
    choices: [open, admit, refuse, poll, advance, advance_some, status, holders, abort, reserve, release,
      judge_soak, locate, note_run, note_current, note_eager, keep_evidence, kept_evidence, next_notice, settle_notice]
  body:
    description: The fleet's settings, the calling run and the request, as JSON.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Show where a rollout stands
  ansible.builtin.import_playbook: gpufleet.driver.status
"""

RETURN = r"""
answer:
  description: The call's answer, as JSON.
  returned: success
  type: str
slurm_error:
  description: Set if a Slurm command failed, which may pass.
  returned: failure
  type: bool
"""

import json

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.calls import NAMES, call
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.context import RolloutError
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import SlurmError
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError


def main() -> None:
    module = AnsibleModule(
        # As text, a large fleet's state is spared Ansible's walk over every value.
        argument_spec={
            "call": {"type": "str", "required": True, "choices": NAMES},
            "body": {"type": "str", "required": True},
        },
        supports_check_mode=True,
    )
    body = json.loads(module.params.pop("body"))
    try:
        answer = call(module.params["call"], body["settings"], body["run"], body["request"], module.check_mode)
    except (SlurmError, RolloutError, StorageError, OSError) as error:
        module.fail_json(msg=str(error), slurm_error=isinstance(error, SlurmError))
    module.exit_json(answer=json.dumps(answer))


if __name__ == "__main__":
    main()
