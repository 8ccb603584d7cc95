# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: progress
type: stdout
short_description: Ansible's default output, less the noise of this collection's tasks
version_added: 0.1.0
description:
  - The collection's playbooks print a line for each step of each node, and a closing table. This hides their plays and
    tasks, so that only those lines and errors remain.
  - Other playbooks, the site's own tasks, and any run with C(-v) look as they do by default.
author: The gpufleet.driver maintainers (@gpufleet)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

import os
from pathlib import Path
from typing import Any

from ansible.plugins.callback.default import CallbackModule as Default

_OUR_FOLDERS = tuple(f"{Path(__file__).resolve().parents[2] / name}/" for name in ("roles", "playbooks"))


def _parts(result: Any) -> tuple[Any, Any, Any]:
    """A result's task, host and values. ansible-core 2.19 gave them public names."""
    return (
        (result.task, result.host, result.result)
        if hasattr(result, "task")
        else (result._task, result._host, result._result)
    )


class CallbackModule(Default):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpufleet.driver.progress"
    _in_our_play = _anything_ran = False

    def _hides(self, thing: Any) -> bool:
        return self._in_our_play and self._is_ours(thing)

    def _is_ours(self, thing: Any) -> bool:
        return not self._display.verbosity and os.path.realpath(thing.get_path()).startswith(_OUR_FOLDERS)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._in_our_play = self._is_ours(play)
        if self._in_our_play:
            self._play = play
        else:
            super().v2_playbook_on_play_start(play)

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._anything_ran = True
        if not self._hides(task):
            super().v2_playbook_on_task_start(task, is_conditional)

    def v2_runner_on_ok(self, result: Any) -> None:
        if not self._hides(_parts(result)[0]):
            super().v2_runner_on_ok(result)

    def v2_runner_on_skipped(self, result: Any) -> None:
        if not self._hides(_parts(result)[0]):
            super().v2_runner_on_skipped(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        task, host, values = _parts(result)
        if not self._hides(task):
            super().v2_runner_on_failed(result, ignore_errors)
        elif not ignore_errors:
            who = "" if task.run_once else f"{host.get_name()}: "
            self._display.display(f"{who}{values.get('msg')}", color="red")

    def v2_runner_on_unreachable(self, result: Any) -> None:
        task = _parts(result)[0]
        if not (self._hides(task) and task.ignore_unreachable):
            super().v2_runner_on_unreachable(result)

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if not self._in_our_play:
            super().v2_playbook_on_include(included_file)

    def v2_playbook_on_no_hosts_matched(self) -> None:
        if not (self._in_our_play and self._anything_ran):
            super().v2_playbook_on_no_hosts_matched()

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        if not self._in_our_play:
            super().v2_playbook_on_no_hosts_remaining()

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if not self._in_our_play or self.get_option("show_custom_stats"):
            super().v2_playbook_on_stats(stats)
