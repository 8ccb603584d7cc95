# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import ClassVar

from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import node_steps
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.action import StepAction, Steps


class ActionModule(StepAction):
    _VALID_ARGS = frozenset(("step", "result", "notes"))
    STEPS: ClassVar[Steps] = {
        "join": node_steps.join,
        "confirm": node_steps.confirm,
        "record": node_steps.record,
        "resume": node_steps.conclude,
        "hold": node_steps.conclude,
        "refuse": node_steps.refuse,
    }
