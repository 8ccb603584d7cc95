"""What an action works with on the controller: the facts so far, the operator's screen, and the Slurm host."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Mapping

from ansible.utils.display import Display

from ...module_utils.text import printable
from .identity import identity

Facts = dict[str, Any]
_RETRY_SECONDS = 3


class StepError(Exception):
    pass


@dataclass
class Task:
    arguments: Mapping[str, Any]
    variables: Mapping[str, Any]
    render: Callable[[Any], Any]
    # A module and its arguments, on the host of the task, and whether that host's log gets a line.
    execute: Callable[[str, dict[str, Any], bool], dict[str, Any]]
    check_mode: bool
    on_controller: bool  # the host of the task is this machine
    strategy: str

    def __post_init__(self) -> None:
        # Until a run has been opened, any host's settings stand for the fleet's.
        run, settings = self.fact("run"), self.fact("settings")
        self.fleet: Facts = run.get("fleet") or settings
        self.dead_runs: list[str] = run.get("dead_runs", [])
        self.started: float = run.get("started") or settings.get("started") or time.time()

    @property
    def host(self) -> str:
        return str(self.variables["inventory_hostname"])

    def fact(self, name: str, host: str | None = None) -> Facts:
        """One of ours, such as gpufleet_settings."""
        variables = self.variables["hostvars"][host] if host else self.variables
        return dict(variables.get("ansible_facts", {}).get(f"gpufleet_{name}") or {})

    def registered(self, name: str, host: str) -> Facts:
        return plain(self.variables["hostvars"][host].get(name) or {"skipped": True})

    def say(self, who: str, text: str) -> None:
        elapsed = int(time.time() - self.started)
        Display().display(printable(f"[{elapsed // 3600}:{elapsed // 60 % 60:02}:{elapsed % 60:02}] {who}: {text}"))

    def say_all(self, lines: Iterable[tuple[str, str]]) -> None:
        for who, text in lines:
            self.say(who, text)

    def say_findings(self, who: str, findings: list[dict[str, Any]], severities: tuple[str, ...], advise: bool) -> None:
        for finding in findings:
            if finding["severity"] in severities:
                gpu = f" GPU {finding['gpu']}:" if finding["gpu"] else ""
                advice = f" -> {finding['action']}" if advise and finding["severity"] != "info" else ""
                self.say(who, f"  {finding['severity']} {finding['code']}:{gpu} {finding['message']}{advice}")

    def ask(self, call: str, request: Mapping[str, Any], patient: bool = False) -> dict[str, Any]:
        """A patient call is repeated while Slurm or its host is away. Every call is safe to repeat."""
        fleet = self.fleet
        give_up = time.monotonic() + (fleet["slurm_timeout"] if patient else 0)
        told = False
        while True:
            body = json.dumps({"settings": fleet, "run": identity(self.dead_runs), "request": request})
            result = self.execute("gpufleet.driver.slurm_rollout", {"call": call, "body": body}, False)
            if "answer" in result:
                answer: dict[str, Any] = json.loads(result["answer"])
                for repair in answer.pop("repairs", ()):
                    self.say("fleet", repair)
                return answer
            trouble = (
                f"on {fleet['slurm_host'] or self.host}: {result.get('msg')} {result.get('module_stderr', '')}".strip()
            )
            if result.get("slurm_error") is False or time.monotonic() >= give_up:
                raise StepError(trouble)
            if not told:
                self.say("Slurm", f"trying again, after this {trouble}")
                told = True
            time.sleep(_RETRY_SECONDS)


def plain(result: Mapping[str, Any]) -> Facts:
    """A task's result without Ansible's own parts, not all of which are JSON."""
    own = ("ansible_facts", "deprecations", "diff", "exception", "invocation", "warnings", "status")
    return {key: result[key] for key in result if key not in own}


def facts(**ours: Any) -> dict[str, Any]:
    """As an action returns them. JSON leaves no text that Ansible could take for a template."""
    return {"ansible_facts": {f"gpufleet_{name}": json.loads(json.dumps(value)) for name, value in ours.items()}}
