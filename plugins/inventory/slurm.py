# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: slurm
short_description: GPU nodes from Slurm
version_added: 0.1.0
author: The gpufleet.driver maintainers (@gpufleet)
description:
  - Lists every node that has a C(gpu) GRES, whatever its state, in the group C(gpu_nodes), and in the groups
    C(partition_NAME), C(gpu_model_TYPE) and C(feature_NAME).
  - Sets C(driver_update_slurm_name), C(slurm_node_hostname), C(slurm_node_address), C(slurm_node_gpus),
    C(slurm_node_gpu_types), C(slurm_node_partitions), C(slurm_node_features), C(slurm_node_states) and
    C(slurm_node_reason) on each.
  - Reads a YAML file, whose name ends in C(.yml) or C(.yaml).
extends_documentation_fragment:
  - ansible.builtin.constructed
options:
  plugin:
    description: The name of this plugin.
    type: str
    required: true
    choices: [gpufleet.driver.slurm]
  controller:
    description:
      - The host on which the playbooks run Slurm commands and keep a rollout's state. It is put in the group
        C(slurm_controller).
    type: str
  command_prefix:
    description:
      - A command that runs C(scontrol) elsewhere, such as V(ssh head1). Without it, C(scontrol) runs on this machine.
      - It is split into words as a shell would, and run in C(/) without a shell or a terminal.
    type: str
    default: ""
  bin_folder:
    description: The folder that holds C(scontrol), if it is not on the C(PATH).
    type: str
  partitions:
    description: List only the nodes of these partitions. An empty list is refused.
    type: list
    elements: str
  exclude:
    description: Nodes to leave out, as Slurm host ranges such as V(gpu[01-04,07]).
    type: list
    elements: str
    default: []
  connect_to:
    description: What Ansible connects to.
    type: str
    default: hostname
    choices:
      hostname: The node's C(NodeHostName).
      address: The node's C(NodeAddr).
      name: The node's name in Slurm.
"""

EXAMPLES = r"""
plugin: gpufleet.driver.slurm
controller: head1
command_prefix: ssh head1
exclude: gpu[07-08]
compose:
  driver_update_version: "'535' if 'v100' in slurm_node_gpu_types else '580'"
keyed_groups:
  - key: slurm_node_gpus
    prefix: gpus
"""

import shlex
from typing import Any

from ansible import constants
from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.utils.unsafe_proxy import wrap_var

from ..module_utils.slurm.client import Slurm, SlurmError
from ..module_utils.slurm.hostlist import expand
from ..module_utils.slurm.parse import NodeState


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    NAME = "gpufleet.driver.slurm"
    _naming_groups = False

    def verify_file(self, path: str) -> bool:
        return path.endswith((".yml", ".yaml")) and super().verify_file(path)

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        given = self._read_config_data(path)
        # Ansible goes on after an error here. The playbooks stop at an empty group, and take every host without one.
        inventory.add_group("gpu_nodes")
        # A misspelt filter would otherwise widen a rollout to the whole fleet.
        options = constants.config.get_configuration_definitions("inventory", self._load_name)
        _require_known(list(given), set(options), "The plugin has no option")
        if "partitions" in given and not any(self.get_option("partitions") or ()):
            raise AnsibleParserError("partitions is empty. To list the nodes of every partition, leave it out.")
        try:
            slurm = Slurm(self.get_option("bin_folder"), shlex.split(self.get_option("command_prefix")))
        except ValueError as error:
            raise AnsibleParserError(f"command_prefix cannot be split into words: {error}") from None
        try:
            nodes = self._chosen(slurm.nodes())
        except SlurmError as error:
            advice = "Where Slurm is on another host, set command_prefix; off the PATH, set bin_folder."
            raise AnsibleParserError(f"Cannot list Slurm's nodes: {error}. {advice}") from None
        if controller := self.get_option("controller"):
            inventory.add_host(controller, inventory.add_group("slurm_controller"))
        for node in nodes:
            self._add(node)
        for node in nodes:  # last, so that no node is updated with only some of its variables
            inventory.add_host(node.name, "gpu_nodes")

    def _chosen(self, nodes: dict[str, NodeState]) -> list[NodeState]:
        partitions = [str(name) for name in self.get_option("partitions") or () if name]
        try:
            # Ansible has split a string at every comma, inside brackets too.
            excluded = expand(",".join(map(str, self.get_option("exclude"))))
        except ValueError as error:
            raise AnsibleParserError(f"exclude: {error}") from None
        with_gpus = [node for node in nodes.values() if node.gpus]
        if not with_gpus:
            raise AnsibleParserError(f"None of the {len(nodes)} nodes that scontrol shows has a gpu GRES.")
        gpu_partitions = {name for node in with_gpus for name in node.partitions}
        _require_known(partitions, gpu_partitions, "partitions: no GPU node is in")
        _require_known(excluded, set(nodes), "exclude: Slurm has no node")
        left_out = set(excluded)
        in_partitions = [node for node in with_gpus if not partitions or set(partitions) & set(node.partitions)]
        if left_out.issuperset(node.name for node in in_partitions):
            raise AnsibleParserError("exclude leaves no GPU node.")
        return [node for node in in_partitions if node.name not in left_out]

    def _add(self, node: NodeState) -> None:
        kinds = {"partition": node.partitions, "gpu_model": node.gpu_types, "feature": node.features}
        self.inventory.add_host(node.name)
        for group in (f"{kind}_{name}" for kind, names in kinds.items() for name in names):
            self.inventory.add_host(node.name, self.inventory.add_group(self._sanitize_group_name(group)))
        for name, value in _variables(node, self.get_option("connect_to")).items():
            # Before ansible-core 2.19, a drain reason would otherwise be run as a template.
            self.inventory.set_variable(node.name, name, wrap_var(value))
        strict = self.get_option("strict")
        variables = self.inventory.get_host(node.name).vars
        for name, expression in (self.get_option("compose") or {}).items():
            # A setting that was left out without a word would fall back on another value.
            is_setting = str(name).startswith(("driver_update_", "gpu_check_"))
            self._set_composite_vars({name: expression}, variables, node.name, strict or is_setting)
        self._add_host_to_composed_groups(self.get_option("groups"), {}, node.name, strict)
        self._naming_groups = True
        try:
            self._add_host_to_keyed_groups(self.get_option("keyed_groups"), {}, node.name, strict)
        finally:
            self._naming_groups = False

    def _compose(self, *arguments: Any, **options: Any) -> Any:
        """From 2.19, ansible-core keeps a number such as slurm_node_gpus a number, and names no group after one."""
        value = super()._compose(*arguments, **options)
        return str(value) if self._naming_groups and isinstance(value, int) else value


def _variables(node: NodeState, connect_to: str) -> dict[str, Any]:
    variables = {
        "driver_update_slurm_name": node.name,
        "slurm_node_hostname": node.hostname,
        "slurm_node_address": node.address,
        "slurm_node_gpus": node.gpus,
        "slurm_node_gpu_types": list(node.gpu_types),
        "slurm_node_partitions": list(node.partitions),
        "slurm_node_features": list(node.features),
        "slurm_node_states": sorted(node.states),
        "slurm_node_reason": node.reason,
    }
    # A host variable would beat an ansible_host from the site's groups, so set it only where it says something.
    if getattr(node, connect_to) not in ("", node.name):
        variables["ansible_host"] = getattr(node, connect_to)
    return variables


def _require_known(given: list[str], known: set[str], complaint: str) -> None:
    if unknown := [str(name) for name in given if name not in known]:
        examples = ", ".join(sorted(known)[:20]) + (", ..." if len(known) > 20 else "")
        raise AnsibleParserError(f"{complaint} {', '.join(unknown[:20])}. There are: {examples}")
