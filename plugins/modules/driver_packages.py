#!/usr/bin/python
# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: driver_packages
short_description: Change the NVIDIA driver's packages in a transaction that can be rolled back
description:
  - Plans a driver change with apt or dnf, copies the packages for both directions to the node, and then installs or
    rolls back from those copies alone.
  - It neither drains nor reboots the node, and it loads no module.
  - A refusal or a failed install is a result, with RV(passed=false). The module fails only when it is called wrongly.
author: The gpufleet.driver maintainers (@gpufleet)
attributes:
  check_mode:
    description: Can run in check mode.
    support: full
    details: O(state=prepared) reports the exact changes and downloads no package.
  diff_mode:
    description: Reports its changes in diff mode.
    support: partial
    details: It shows the packages that change, and not the copies that are made or removed.
options:
  state:
    description:
      - V(prepared) checks the node, plans, and downloads. It leaves the driver alone, so jobs may be running.
      - V(installed) carries out O(plan), holds the driver's packages, rebuilds the DKMS modules that use the driver,
        and verifies the module and the initramfs. With a new kernel, the old one stays the default.
      - V(boot_once) has the next boot, and only that one, start the plan's new kernel.
      - V(accepted) makes the new kernel the default. The node must be running it.
      - V(rolled_back) restores the packages, the holds and the default kernel from before O(plan),
        and verifies likewise.
      - V(cleaned) ends the last install. It keeps the copies of the last accepted change, and removes older ones.
        It also removes a kernel that it installed and that the node has gone back from.
    type: str
    choices: [prepared, installed, boot_once, accepted, rolled_back, cleaned]
    required: true
  version:
    description:
      - A branch such as V("580"), or a full version.
      - V(previous) stands for exactly the packages from before the last accepted change, and the kernel of that time.
        It needs no repository, and ignores O(kernel), O(resolved), O(source), O(flavour), O(modules) and O(names).
      - Required with O(state=prepared), and with O(state=installed) if there is no O(plan).
      - With O(state=rolled_back) and no O(plan), the last install is undone only if it was of this version.
    type: raw
  kernel:
    description:
      - A kernel to install in the same transaction, as C(uname -r) prints it. By default the kernel never changes.
      - V(latest) is the newest of the running kernel's own flavour and series, such as 6.8 C(generic).
    type: str
  resolved:
    description: The full versions and kernels that the rollout has already fixed, by RV(resolution_key).
    type: dict
    default: {}
  source:
    description: Whose packages to install. By default, those that the node has. With dnf there is only V(nvidia).
    type: str
    choices: [nvidia, ubuntu, ubuntu-server, debian]
  flavour:
    description: The kernel module's flavour. By default the node's own, or V(open) if it has no driver.
    type: str
    choices: [open, proprietary]
  modules:
    description: How the kernel module is made. By default as it is now, or V(dkms) if the node has no driver.
    type: str
    choices: [dkms, precompiled]
  names:
    description: Overrides of the package-name data, by source. See C(docs/packages.md).
    type: dict
    default: {}
  allow_kernel_change:
    description: Go ahead even though the node will reboot into another kernel than the one that it runs.
    type: bool
    default: false
  allow_no_rollback:
    description: Go ahead even though the installed packages cannot be copied.
    type: bool
    default: false
  plan:
    description:
      - RV(plan) from O(state=prepared). Whoever gives it must have made sure that the node is empty.
      - Without it, O(state=installed) prepares first and keeps the plan on the node, where O(state=rolled_back) finds
        it. Both then refuse to change the packages of a node that has Slurm jobs.
      - Without it, V(installed) also does what V(boot_once) does.
    type: dict
  timeout:
    description: Seconds for the whole call, including the wait for locks, the downloads and the module's build.
    type: int
    default: 3600
"""

EXAMPLES = r"""
- name: Plan and download while jobs still run
  gpufleet.driver.driver_packages:
    state: prepared
    version: "580"
  register: prepared

- name: Install once the node is empty
  gpufleet.driver.driver_packages:
    state: installed
    plan: "{{ prepared.plan }}"
  register: installed
  when: prepared.passed

- name: Go back if that failed
  gpufleet.driver.driver_packages:
    state: rolled_back
    plan: "{{ prepared.plan }}"
  when: prepared.passed and not installed.passed

- name: Days after an update was accepted, plan the way back from the node's own copies
  gpufleet.driver.driver_packages:
    state: prepared
    version: previous
"""

RETURN = r"""
passed:
  description: Whether no finding has the severity V(fail).
  type: bool
  returned: always
findings:
  description: What was seen, each with C(code), C(severity), C(gpu), C(message) and C(action).
  type: list
  elements: dict
  returned: always
log:
  description: The end of the output of the commands that changed the node, and of a failed build's log.
  type: str
  returned: always
reboot_needed:
  description: >-
    Whether the driver was changed, the loaded module is not the one on disk, or the node is to run another kernel.
    False unless RV(passed).
  type: bool
  returned: always
resolution_key:
  description: Alike on the nodes for which a branch must resolve alike. Null if the source could not be told.
  type: str
  returned: O(state=prepared)
  sample: ubuntu24.04-x86_64/nvidia/open/580
version:
  description: The full version to install, or to go back to. Null if the branch was not resolved.
  type: str
  returned: unless O(state=cleaned), or refused with no plan
installed_version:
  description: The version of the module package that was installed before the call, or null.
  type: str
  returned: O(state=prepared)
kernel:
  description: The releases C(from) and C(to), and a C(resolution_key). Null if no kernel is concerned.
  type: dict
  returned: O(state=prepared)
changes:
  description: Each package that changes, with C(name), C(from) and C(to). Null stands for not installed.
  type: list
  elements: dict
  returned: unless O(state=cleaned), or refused with no plan
can_roll_back:
  description: Whether the node has a copy of every package that would be replaced or removed.
  type: bool
  returned: O(state=prepared)
plan:
  description: What the later states need, as plain JSON. Null after a refusal.
  type: dict
  returned: O(state=prepared)
"""

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.call import run


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "state": {
                "type": "str",
                "required": True,
                "choices": ["prepared", "installed", "boot_once", "accepted", "rolled_back", "cleaned"],
            },
            "version": {"type": "raw"},
            "kernel": {"type": "str"},
            "resolved": {"type": "dict", "default": {}},
            "source": {"type": "str", "choices": ["nvidia", "ubuntu", "ubuntu-server", "debian"]},
            "flavour": {"type": "str", "choices": ["open", "proprietary"]},
            "modules": {"type": "str", "choices": ["dkms", "precompiled"]},
            "names": {"type": "dict", "default": {}},
            "allow_kernel_change": {"type": "bool", "default": False},
            "allow_no_rollback": {"type": "bool", "default": False},
            "plan": {"type": "dict"},
            "timeout": {"type": "int", "default": 3600},
        },
        required_if=[("state", "prepared", ["version"])],
        supports_check_mode=True,
    )
    try:
        module.exit_json(**run(module.params, module.check_mode))
    except ValueError as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
