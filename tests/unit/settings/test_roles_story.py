"""The role's tasks and the docs, against the machine's table."""

import re

from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.steps import STEPS
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import next_step
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import ROLES, options

from tools import states_page

ON_THE_SLURM_HOST = {"try_job", "registration", "run_job", "give_back"}


def test_the_diagram_is_made_from_the_table():
    assert states_page.PAGE.read_text() == states_page.page(), "run `make docs`"


def test_every_step_on_a_node_has_its_line_in_the_role():
    lines = re.findall(r"gpufleet_step.line == '(\w+)'", (ROLES / "driver_update/tasks/main.yml").read_text())
    settings = {name.removeprefix("driver_update_"): None for name in options()}
    steps = [*(step for step in STEPS if step not in ON_THE_SLURM_HOST), "roll_back"]
    assert lines == list(dict.fromkeys(lines))
    assert set(lines) == {next_step.named(step, settings, {})["line"] for step in steps}
