# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Callable

from ansible.errors import AnsibleFilterError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.durations import parse_duration

DOCUMENTATION = r"""
name: seconds
short_description: Turn a duration into seconds
version_added: 0.3.0
description:
  - The roles' variables take durations, and the modules take seconds.
author: The gpufleet.driver maintainers (@gpufleet)
options:
  _input:
    description: A duration like V(90s), V(20m), V(1h30m) or V(01:30:00). A bare number is seconds.
    type: raw
    required: true
"""

EXAMPLES = r"""
- name: Check the node
  gpufleet.driver.gpu_check:
    timeout: "{{ '5m' | gpufleet.driver.seconds }}"
"""

RETURN = r"""
_value:
  description: Whole seconds.
  type: int
"""


def seconds(duration: object) -> int:
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise AnsibleFilterError(str(error)) from None


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"seconds": seconds}
