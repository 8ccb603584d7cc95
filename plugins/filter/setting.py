# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Callable

from ansible.errors import AnsibleFilterError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import SettingsError, read_setting

DOCUMENTATION = r"""
name: setting
short_description: Read a role's variable as the playbooks do (internal)
version_added: 0.3.0
description:
  - Turns what was typed into what the modules take, such as a list or seconds, or fails with how to type it.
author: The gpufleet.driver maintainers (@gpufleet)
positional: name
options:
  _input:
    description: The variable's value.
    type: raw
    required: true
  name:
    description: The variable's name.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Check the node
  gpufleet.driver.gpu_check:
    commands: "{{ gpu_check_commands | gpufleet.driver.setting('gpu_check_commands') }}"
"""

RETURN = r"""
_value:
  description: The value in its one form, or the variable's default.
  type: raw
"""


def setting(value: object, name: str) -> object:
    try:
        return read_setting(name, value)
    except SettingsError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"setting": setting}
