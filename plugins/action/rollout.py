# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import ClassVar

from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import closing, opening, passes, readings
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.action import StepAction, Steps
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import options

# Ansible imports this file before it forks, so the specs are parsed once and not once for each host.
options()


class ActionModule(StepAction):
    _VALID_ARGS = frozenset(("step", "purpose", "readings"))
    STEPS: ClassVar[Steps] = {
        "settings": opening.check_settings,
        "select": opening.select_hosts,
        "open": opening.open_rollout,
        "admit": opening.admit,
        "empty": passes.next_pass,
        "judge_soaks": passes.judge_soaks,
        "close": closing.close,
        "status": closing.status,
        "abort": closing.abort,
        "close_check": readings.close_check,
        "audit": readings.audit,
    }
