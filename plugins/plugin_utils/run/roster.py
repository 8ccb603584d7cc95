"""Where each node stands in this run, from pass to pass. It makes the requests and takes the answers, and has no I/O.

Ansible carries it as one JSON text in a fact, since it would copy a large fleet's lists for every task.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any, Iterator, Literal, Mapping

from ...module_utils.rollout import results
from ...module_utils.rollout.model import PREVIOUS
from ...module_utils.rollout.results import Result
from ...module_utils.rollout.settings import NodeSettings
from . import next_step
from .next_step import Step

Line = tuple[str, str]  # for the operator: who, and what
_MOST_PASSES_AHEAD = 50


@dataclass
class Member:
    settings: dict[str, Any]  # NodeSettings
    name: str = ""  # in Slurm
    todo: str | None = None
    verdict: dict[str, Any] | None = None
    from_version: str | None = None
    to_version: str | None = None
    accepted_version: str | None = None
    accepted_kernel: str | None = None
    wanted_version: str | None = None
    needs_packages: bool = False
    gpus: int = 0
    needs_cleanup: bool = False
    ours: bool = False  # an earlier run left it unfinished
    place: Literal["out", "waiting", "taken"] = "out"
    waits_for: str | None = None
    answer: dict[str, Any] | None = None  # the Slurm host's, if it has a part in this pass

    def hear(self, selection: Mapping[str, Any]) -> None:
        vars(self).update((key, value) for key, value in selection.items() if key in vars(self))

    def for_preflight(self) -> dict[str, Any]:
        return {
            "accepted_version": self.accepted_version or "",
            "accepted_kernel": self.accepted_kernel or "",
            "gpus": self.gpus,
            "driver": self.wanted_version,
            "packages": self.needs_packages and (self.settings["version"] or PREVIOUS),
        }

    def runs_what_was_accepted(self, info: Result) -> bool:
        has_kernel = self.accepted_kernel in (None, info.get("kernel"))
        return bool(self.accepted_version) and info.get("driver_version") == self.accepted_version and has_kernel


@dataclass
class Roster:
    members: dict[str, Member]  # by inventory name
    forks: int
    waits: bool
    since: int = 0
    passes: int = 0
    tidied: list[str] = field(default_factory=list)
    to_read: list[dict[str, Any]] = field(default_factory=list)  # canaries whose soak is over
    report_due: float = 0
    fleet_line_due: float = 0

    @classmethod
    def of(cls, settings: Mapping[str, Mapping[str, Any]], forks: int, waits: bool) -> Roster:
        return cls({host: Member(node_settings(each)) for host, each in settings.items()}, forks, waits)

    @classmethod
    def load(cls, text: str) -> Roster:
        stored = json.loads(text)
        return cls(**{**stored, "members": {host: Member(**each) for host, each in stored["members"].items()}})

    def dump(self) -> str:
        return json.dumps(self, default=vars)

    def hosts(self, *places: str) -> list[str]:
        return [host for host, member in self.members.items() if member.place in places]

    @property
    def ready(self) -> list[str]:
        return [host for host, member in self.members.items() if member.answer]

    @property
    def passes_ahead(self) -> int:
        """Ansible must unroll a loop beforehand, and each pass too many costs a task. Too few only cost depth."""
        least = math.ceil(len(self.hosts("waiting", "taken")) / self.forks)
        return min(max(least, self.passes // 10, 1), _MOST_PASSES_AHEAD)

    def opened(self, reply: Mapping[str, Any]) -> None:
        self.since = reply["now"]
        for host, selection in reply["nodes"].items():
            self.members[host].hear(selection)

    def entry(self, host: str, tasks: Mapping[str, Result]) -> dict[str, Any] | None:
        """What the Slurm host is told of a node. `tasks` has the results of its preflight, if it had one."""
        member = self.members[host]
        entry: dict[str, Any] = {"name": member.name, "settings": member.settings, "since": self.since}
        if member.todo != "prepare":
            return entry if member.todo else None
        if member.runs_what_was_accepted(tasks["info"]):
            if member.needs_cleanup:
                return entry
            member.todo, member.verdict = None, {"outcome": "current", "cause": "", "action": ""}
            return None
        entry["preflight"] = {
            part: {**results.from_task("node_info" if part == "info" else "preflight", task), "log": None}
            for part, task in tasks.items()
            if part == "info" or not task.get("skipped")
        }
        return entry

    def admitted(self, reply: Mapping[str, Any]) -> None:
        for host, selection in reply["nodes"].items():
            self.members[host].hear(selection)
            if selection["todo"] and (self.waits or selection["ours"] or selection["could_start"]):
                self.members[host].place = "waiting"

    def end_pass(self, host: str, step: Step) -> None:
        """`step` is what the node's tasks have left."""
        member = self.members[host]
        offered, member.answer = member.answer or {}, None
        if step["name"] and not step["verdict"] and step.get("turn") == offered.get("step", {}).get("turn", -1):
            step = next_step.given_up(f"no task took its step {step['name']}")
        if step["verdict"]:
            member.place, member.verdict = "out", step["verdict"]
        if step.get("tidied"):
            self.tidied.append(member.name)
        member.waits_for = step.get("waits_for")

    def poll_request(self) -> dict[str, Any]:
        members = self.members.values()
        return {
            "attended": {each.name: each.settings["target"] for each in members if each.place == "waiting"},
            # A timer comes back for every node. A run that waits wants only those that it attends.
            "wanted": [] if self.waits else [each.name for each in members if each.todo and not each.verdict],
            "coming": [
                each.name for each in members if each.place == "taken" or (each.place == "waiting" and each.ours)
            ],
            "tidied": self.tidied,
            "room": max(self.forks - len(self.ready), 0),
        }

    def polled(self, reply: Mapping[str, Any]) -> Iterator[Line]:
        self.tidied, self.to_read = [], reply["to_read"]
        for host in self.hosts("waiting"):
            member = self.members[host]
            answer = reply["nodes"][member.name]
            if "yours" in answer:
                member.place, member.waits_for = "taken", None
                yield host, answer["text"]
            elif "verdict" in answer:
                # Its own fork tidies up, like that of any node which has just ended its journey.
                member.place, member.verdict = "taken" if answer.get("needs_cleanup") else "out", answer["verdict"]
                yield host, f"{member.verdict['outcome']}: {member.verdict['cause']}"
            elif answer["for"] != member.waits_for:
                member.waits_for = answer["for"]
                yield host, f"waiting: {answer['wait']}"

    def advance_request(self) -> dict[str, Any] | None:
        """For the taken nodes that are not yet in this pass. Each needs a fork to itself."""
        outside = [self.members[host] for host in self.hosts("taken") if not self.members[host].answer]
        room = self.forks - len(self.ready)
        nodes = [{"name": member.name, "node": member.settings} for member in outside]
        return {"nodes": nodes, "room": room} if nodes and room > 0 else None

    def advanced(self, reply: Mapping[str, Any]) -> Iterator[Line]:
        for host in self.hosts("taken"):
            member = self.members[host]
            answer = reply["nodes"].get(member.name)
            if answer:
                yield from ((host, text) for text in next_step.news(answer, member.waits_for))
                member.answer, member.waits_for = None if "wait" in answer else answer, answer.get("wait")

    def give_up(self, why: object) -> Iterator[Line]:
        for host in self.hosts("waiting", "taken"):
            self.end_pass(host, next_step.given_up(why))
            yield host, f"left as it is: {why}"


def node_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: settings[field.name] for field in fields(NodeSettings)}
