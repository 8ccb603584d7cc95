# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import ClassVar

from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import diagnosis
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.action import StepAction, Steps


class ActionModule(StepAction):
    _VALID_ARGS = frozenset(("step", "result"))
    STEPS: ClassVar[Steps] = {
        "reserve": diagnosis.reserve,
        "diagnose": diagnosis.diagnose,
    }
