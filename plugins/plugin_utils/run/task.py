"""What a step of a playbook works with on the controller, and its line to the Slurm host."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping

from ansible.utils.display import Display

from . import tables
from .folder import RunFolder

State = dict[str, Any]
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
    folder: RunFolder = field(default_factory=RunFolder)

    @property
    def host(self) -> str:
        return str(self.variables["inventory_hostname"])

    def state(self, host: str | None = None) -> dict[str, Any]:
        """A host's settings, and what this run has learnt about it."""
        return self.folder.read("host", host or self.host) or {}

    def update(self, host: str | None = None, /, **news: Any) -> None:
        self.folder.write("host", {**self.state(host), **news}, host or self.host)

    def fleet(self) -> dict[str, Any]:
        return self.folder.read("fleet") or self.state()

    def say(self, who: str, text: str) -> None:
        elapsed = int(time.time() - (self.folder.read("started") or time.time()))
        Display().display(
            tables.printable(f"[{elapsed // 3600}:{elapsed // 60 % 60:02}:{elapsed % 60:02}] {who}: {text}")
        )

    def say_findings(self, who: str, findings: list[dict[str, Any]], severities: tuple[str, ...], advise: bool) -> None:
        for finding in findings:
            if finding["severity"] in severities:
                gpu = f" GPU {finding['gpu']}:" if finding["gpu"] else ""
                advice = f" -> {finding['action']}" if advise and finding["severity"] != "info" else ""
                self.say(who, f"  {finding['severity']} {finding['code']}:{gpu} {finding['message']}{advice}")

    def run(self, module: str, **arguments: Any) -> dict[str, Any]:
        """One of our modules. An argument that is None is left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.execute(f"gpufleet.driver.{module}", given, True)

    def ask(self, call: str, request: Mapping[str, Any], patient: bool = False) -> dict[str, Any]:
        """A patient call is repeated while Slurm or its host is away. Every call is safe to repeat."""
        fleet = self.fleet()
        give_up = time.monotonic() + (fleet["slurm_timeout"] if patient else 0)
        told = False
        while True:
            body = json.dumps({"settings": fleet, "run": self.folder.identity(), "request": request})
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
