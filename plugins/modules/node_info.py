#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_info
short_description: Say which machine this is, and which NVIDIA driver it has loaded
version_added: 0.1.0
description:
  - Reads a few files. It does not call the driver, so it answers at once on a wedged one too.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
"""

EXAMPLES = r"""
- name: Read the loaded driver's version
  gpufleet.driver.node_info:
  register: node
"""

RETURN = r"""
hostname:
  description: What the machine calls itself.
  returned: always
  type: str
os:
  description: The distribution, its release and the architecture.
  returned: always
  type: str
  sample: ubuntu 24.04 x86_64
gpu_model:
  description: The GPUs' names, or nothing if no driver is loaded.
  returned: always
  type: str
driver_version:
  description: The version of the loaded driver, or null.
  returned: always
  type: str
kernel:
  description: The running kernel's release.
  returned: always
  type: str
eager:
  description:
    - Whether new Slurm jobs get EAGER from M(gpufleet.driver.slurm_eager), as V(on) or V(off).
    - V(not_hooked) if it was asked for, but the TaskProlog lacks its line. Null if that could not be read.
  returned: always
  type: str
"""

import platform
import re
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.sys_info import get_distribution, get_distribution_version
from ansible_collections.gpufleet.driver.plugins.module_utils.eager import mitigation
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import host


def gpu_model() -> str:
    files = Path("/proc/driver/nvidia/gpus").glob("*/information")
    names = {name.strip() for file in files for name in re.findall(r"^Model:(.*)", file.read_text(errors="replace"))}
    return ", ".join(sorted(names))


def main() -> None:
    module = AnsibleModule(argument_spec={}, supports_check_mode=True)
    module.exit_json(
        changed=False,
        hostname=platform.node(),
        os=f"{get_distribution()} {get_distribution_version()} {platform.machine()}".lower(),
        gpu_model=gpu_model(),
        driver_version=host.loaded_version(),
        kernel=platform.release(),
        eager=mitigation.state(),
    )


if __name__ == "__main__":
    main()
