# Copyright (c) The gpufleet.driver maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any, Callable, Mapping

DOCUMENTATION = r"""
name: explain
short_description: Put a result's findings into words, with their advice
version_added: 0.3.0
description:
  - Gives a line for each finding, with its severity, its code, what was seen and what to do.
author: The gpufleet.driver maintainers (@gpufleet)
options:
  _input:
    description: A registered result of one of this collection's modules.
    type: dict
    required: true
"""

EXAMPLES = r"""
- name: Tell what is wrong
  ansible.builtin.debug:
    msg: "{{ gpufleet_check | gpufleet.driver.explain }}"
"""

RETURN = r"""
_value:
  description: At least one line. If the module gave no result, it says why.
  type: list
  elements: str
"""


def explain(result: Mapping[str, Any]) -> list[str]:
    if "findings" not in result:
        return [f"There is no result: {result.get('msg') or 'the task did not run.'}"]
    return [_line(finding) for finding in result["findings"]] or ["No findings."]


def _line(finding: Mapping[str, Any]) -> str:
    gpu = f" GPU {finding['gpu']}:" if finding["gpu"] else ""
    advice = "" if finding["severity"] == "info" else f" -> {finding['action']}"
    return f"{finding['severity']} {finding['code']}:{gpu} {finding['message']}{advice}"


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"explain": explain}
