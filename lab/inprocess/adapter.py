"""The controller's part of each playbook, played against the real code of the Slurm host.

This is the only file that knows the calls of `module_utils/rollout` and what their answers hold. The roster and the
choice of each next step are the real ones. The waiting and the role's tasks are played after `plugin_utils/run`.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import json
from typing import Any, Callable, Dict, Generator, Iterable, Mapping, Sequence

from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import calls, results
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.context import RolloutError
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import Rollout
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.settings import FleetSettings
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import SlurmError
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import next_step, notify
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.node_steps import PATIENCE, STILL_SURE_SECONDS
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run.roster import Roster
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import options, read_settings

from . import modules
from .clock import DAY
from .host import SlurmHost
from .machine import Machine
from .modules import Step
from .run import Fork, Run, Told

Answer = Dict[str, Any]
_START_SECONDS = 3
_RETRY_SECONDS = 12  # a command takes 9 s to find that Slurm is away
_BOOT_POLL_SECONDS = 10
_LONGEST_PAUSE = 20  # the real one is shorter, and would make a long wait most of a test
# The lines of the role's main.yml, each with the steps that its tasks take in turn.
_LINES: Sequence[tuple[str, Sequence[Sequence[str]]]] = (
    *((line, [[line]]) for line in ("check_before", "mitigate")),
    ("install", [["undo_change"], ["install"], ["change"]]),
    ("reboot", [["boot_once"], ["reboot", "reconnect"], ["after_reboot"]]),
    ("check_after", [["check_after"]]),
    ("job", [["stage_job"], ["restart_slurmd"], ["job"]]),
    ("unmitigate", [["keep_eager", "unmitigate"]]),
    ("roll_back", [["undo_change"], ["roll_back"], ["change"]]),
    ("end", [[name] for name in ("keep_kernel", "resume", "hold", "evidence", "tidy", "after_resume")]),
)
_CONFIRMED = ("check_before", "install", "reboot", "check_after", "roll_back")


class _CallFailed(Exception):
    pass


@functools.lru_cache(maxsize=None)
def _read_settings(host: str, given: str) -> Answer:
    variables = {"inventory_hostname": host}
    for name, value in json.loads(given).items():
        prefix = "driver_update_" if f"driver_update_{name}" in options() else "gpu_check_"
        prefix = "_driver_update_" if name == "purpose" else prefix
        variables[prefix + name] = __file__ if name.endswith("_tasks") else value  # any file that exists
    return read_settings(variables, lambda value: value)


class Controller:
    def __init__(
        self,
        run: Run,
        runs: Sequence[Run],
        host: SlurmHost,
        machines: Mapping[str, Machine],
        *,
        limit: Sequence[str] = (),
        check_mode: bool = False,
        loses_answers: bool = False,
        forks: int = 5,
        offered: Mapping[str, str] = modules.VERSIONS,
        window_start: int | None = None,
        window_end: int | None = None,
        hook: Callable[[Answer], str | None] | None = None,
        **variables: Any,
    ) -> None:
        """A `hook` is given each event, and returns why it failed, if it did."""
        self._hook, variables = hook, {**variables, **({"notify_tasks": True} if hook else {})}
        self._run, self._runs, self._host = run, runs, host
        self._machines = {name: machines[name] for name in limit or machines}
        self._everybody = machines  # a run may read a canary that it leaves out
        self._check_mode, self._loses_answers, self._offered = check_mode, loses_answers, offered
        given = json.dumps({"user": "probeuser", **variables}, sort_keys=True)
        self._settings = {name: _read_settings(name, given) for name in self._machines}
        self.settings = first = next(iter(self._settings.values()))
        self._fleet = {key: first[key] for key in FleetSettings.__dataclass_fields__}
        self._fleet.update(state_dir=str(host.folder), window_start=window_start, window_end=window_end)
        self._holders: dict[str, str] = {}
        self._roster = Roster.of(self._settings, forks, first["wait"])

    def play(self, playbook: str) -> Fork:
        yield _START_SECONDS
        try:
            yield from getattr(self, f"_{playbook}")()
        except _CallFailed as error:
            self._run.error = str(error)

    def _update(self) -> Fork:
        roster = self._roster
        self._holders = (yield from self._ask("holders"))["holders"]
        request = {"nodes": [member.settings for member in roster.members.values()]}
        give_up = self._run.clock.now + self.settings["reboot_timeout"]
        while (opened := (yield from self._ask("open", request)))["waking"] and self._run.clock.now < give_up:
            yield self.settings["poll_interval"]
        roster.opened(opened)
        tasks: dict[str, Answer] = {name: {} for name in self._machines}
        preparing = [name for name, member in roster.members.items() if member.todo == "prepare"]
        yield from _together(self._preflight(name, tasks[name], opened["resolved"]) for name in preparing)
        entries = [entry for name in self._machines if (entry := roster.entry(name, tasks[name]))]
        admitted = yield from self._ask("admit", {"entries": entries})
        roster.admitted(admitted)
        self._run.expected = {name: each["expected"] for name, each in admitted["nodes"].items() if each["todo"]}
        self._run.warned = [name for name, each in admitted["nodes"].items() if each.get("warning")]
        if not self._check_mode:
            for name in roster.hosts("waiting"):
                yield from self._before_take(name)
            while roster.hosts("waiting", "taken"):
                yield from self._pass()
            self._tell_verdicts()
            yield from self._poll(patient=False)
            current = (name for name, told in self._run.told.items() if told.outcome == "current")
            infos = {name: tasks[name]["info"] for name in current if roster.members[name].accepted_version}
            yield from self._ask("note_current", {"nodes": infos, "since": roster.since})
            self._notify(closing=True)
        yield from self._status()
        self._tell_verdicts()

    _certify = _rollback = _update

    def _tell_verdicts(self) -> None:
        for name, member in self._roster.members.items():
            self._tell(name, member.verdict or ({"outcome": "planned"} if self._check_mode else None))

    def _abort(self) -> Fork:
        self._holders = (yield from self._ask("holders"))["holders"]
        yield from self._ask("abort")
        self._notify(closing=True)
        yield from self._status()

    def _status(self) -> Fork:
        state = (yield from self._ask("status"))["state"]
        self._run.stopped = Rollout(**state["rollout"]).why_stopped(self.settings["purpose"])
        for journal in state["journals"]:
            if journal["name"] in self._machines:
                self._tell(journal["name"], journal)

    def _check(self) -> Fork:
        for name, machine in self._machines.items():
            visit = yield from self._ask(
                "reserve", {"node": self._roster.members[name].settings, "slurm_optional": False}
            )
            self._run.told[name] = Told("read only", visit["why"])
            if visit["scope"] != "read":
                self._run.told[name] = Told(
                    "passed" if (yield from modules.check(machine, None))["passed"] else "failed"
                )
            if visit["reserved"]:
                yield from self._ask("release", {"name": name}, patient=True)

    def _preflight(self, name: str, ran: Answer, resolved: dict[str, str]) -> Fork:
        machine, member = self._machines[name], self._roster.members[name]
        ran["info"] = yield from modules.info(machine)
        if "hostname" in ran["info"] and not member.runs_what_was_accepted(ran["info"]):
            ran["check"] = yield from modules.preflight(machine)
            version = member.for_preflight()["packages"]
            if ran["check"].get("passed") and version:
                kernel = self.settings["kernel"]
                ran["packages"] = yield from modules.prepare(machine, version, kernel, resolved, self._offered)

    def _before_take(self, name: str) -> Fork:
        if self.settings["site_before_take"] and self._machines[name].has("site_objects"):
            request = {"name": name, "cause": "the site's task failed", "action": "Correct it."}
            self._roster.end_pass(name, {**next_step.NOTHING, **(yield from self._ask("refuse", request, True))})

    def _pass(self) -> Fork:
        """As in the role's main.yml, each line waits for the slowest node."""
        roster = self._roster
        try:
            yield from self._wait()
        except _CallFailed as error:
            list(roster.give_up(error))
        roster.passes += 1
        for canary in roster.to_read:
            read = yield from modules.read(self._everybody[canary["host"]])
            with contextlib.suppress(_CallFailed):
                yield from self._ask(
                    "judge_soak", {"kind": canary["kind"], "reading": results.from_task("check", read)}
                )
        roster.to_read = []
        steps = {name: next_step.from_answer(roster.members[name].answer or {}, self.settings) for name in roster.ready}
        sure_at = dict.fromkeys(steps, self._run.clock.now)
        for line, names in _LINES:
            for name in [name for name, step in steps.items() if step["line"] == line and line in _CONFIRMED]:
                if self._run.clock.now - sure_at[name] >= STILL_SURE_SECONDS:
                    steps[name] = yield from self._advance(name, {}, patience=0)
            for due in names:
                ready = [name for name, step in steps.items() if step["line"] == line and step["name"] in due]
                yield from _together(self._take(name, steps, sure_at) for name in ready)
        for name, step in steps.items():
            roster.end_pass(name, step)

    def _wait(self) -> Fork:
        roster, next_poll = self._roster, 0
        while roster.hosts("waiting", "taken"):
            if self._run.clock.now >= next_poll:
                self._notify(closing=False)
            yield from self._advance_some()
            if self._run.clock.now >= next_poll:
                taken = roster.hosts("taken")
                yield from self._poll(patient=True)
                next_poll = self._run.clock.now + self.settings["poll_interval"]
                if roster.hosts("taken") != taken:
                    yield from self._advance_some()
            if roster.ready or roster.to_read:
                return
            yield min(next_poll - self._run.clock.now, _LONGEST_PAUSE if roster.hosts("taken") else DAY)

    def _notify(self, closing: bool) -> None:
        if self._hook and not self._check_mode:
            notify.hand_over(self._call, self._hook, self._run.said.append, closing, pause=lambda _seconds: None)

    def _advance_some(self) -> Fork:
        request = self._roster.advance_request()
        if request:
            list(self._roster.advanced((yield from self._ask("advance_some", request, patient=True))))

    def _poll(self, patient: bool) -> Fork:
        reply = yield from self._ask("poll", self._roster.poll_request(), patient)
        self._holders = reply["holders"]
        list(self._roster.polled(reply))

    def _take(self, name: str, steps: dict[str, Answer], sure_at: dict[str, int]) -> Fork:
        step, machine = steps[name], self._machines[name]
        if step["name"] in ("resume", "hold"):
            steps[name] = yield from self._advance(name, {"told_to": step["name"]})
        elif step["verdict"]:
            if step["name"] == "evidence":
                with contextlib.suppress(_CallFailed):
                    yield from self._ask("keep_evidence", {"name": name, "collected": None})
            lost = step["name"] == "tidy" and "unreachable" in (yield from modules.clean(machine))
            steps[name] = next_step.following({**step, "name": None, "then": []} if lost else step, self.settings)
        else:
            result = results.from_task(step["name"], (yield from self._work(machine, step)))
            steps[name] = yield from self._advance(name, {"turn": step["turn"], "result": result})
        sure_at[name] = self._run.clock.now

    def _advance(self, name: str, report: Answer, patience: int = PATIENCE) -> Generator[int, None, Answer]:
        request = {"name": name, "node": self._roster.members[name].settings, **report}
        give_up, waits = self._run.clock.now + patience, 0
        while True:
            try:
                answer = yield from self._ask("advance", request, patient=True)
            except _CallFailed as error:
                return next_step.given_up(error)
            request.pop("result", None)
            if not answer.get("is_brief") or self._run.clock.now >= give_up:
                return next_step.from_answer(answer, self.settings)
            waits += 1
            yield min(2 + waits, _LONGEST_PAUSE)

    def _work(self, machine: Machine, step: Answer) -> Step:
        name = step["name"]
        if name in ("check_before", "check_after"):
            return modules.check(machine, step["baseline"], self.settings["simulate"], step["eager"])
        if name in ("mitigate", "keep_eager", "unmitigate"):
            return modules.set_eager(machine, name != "unmitigate")
        if name in ("install", "roll_back"):
            return modules.install(machine, self._offered.get(step["version"], step["version"]), step["plan"])
        if name in ("change", "undo_change"):
            return modules.flash(machine, "new" if name == "change" else "old")
        if name in ("boot_once", "keep_kernel"):
            return (modules.boot_once if name == "boot_once" else modules.keep_kernel)(machine, step["plan"])
        if name == "stage_job":
            return modules.stage_job(machine, step["eager"])
        if step["site_tasks"]:
            return modules.site_reboot(machine, step["leftover_steps"]) if name == "reboot" else modules.site(machine)
        if name in ("reboot", "reconnect"):
            return self._reboot(machine, step)
        others = {"job": modules.collect_job, "restart_slurmd": modules.restart_slurmd}
        return others[name](machine)

    def _reboot(self, machine: Machine, step: Answer) -> Step:
        patience = 0 if step["is_retry"] else min(PATIENCE, self.settings["reboot_timeout"])
        give_up, leave = self._run.clock.now + patience, step["leave"] if step["name"] == "reboot" else None
        while True:
            result = yield from (
                modules.reboot(machine, leave, step["leftover_steps"]) if leave else modules.boot_id(machine)
            )
            if result.get("passed") and step["name"] == "reboot" and not leave:
                leave = result["boot_id"]
            elif result.get("passed") is False or result.get("boot_id") not in (None, leave):
                return result
            elif self._run.clock.now >= give_up:
                return {"pending": True, "msg": "ssh: the connection failed", "leaving": leave}
            else:
                yield _BOOT_POLL_SECONDS

    def _ask(self, call: str, request: Answer | None = None, patient: bool = False) -> Generator[int, None, Answer]:
        give_up = self._run.clock.now + (self.settings["slurm_timeout"] if patient else 0)
        while True:
            try:
                if patient and self._loses_answers:
                    self._call(call, request or {})
                return self._call(call, request or {})
            except (SlurmError, RolloutError, StorageError, OSError) as error:
                if not isinstance(error, SlurmError) or self._run.clock.now >= give_up:
                    raise _CallFailed(error) from error
            yield _RETRY_SECONDS

    def _call(self, call: str, request: Answer) -> Answer:
        # A controller sees only its own processes end.
        dead = [run for run, place in self._holders.items() if place == self._run.controller]
        run = {
            "id": str(self._runs.index(self._run)),
            "process": self._run.controller,
            "dead_runs": [run for run in dead if self._runs[int(run)].is_over],
        }
        self._host.before_write = self._run.before_write
        answer = calls.call(call, self._fleet, run, json.loads(json.dumps(request)), self._check_mode)
        return dict(json.loads(json.dumps(answer)))

    def _tell(self, name: str, verdict: Mapping[str, Any] | None) -> None:
        if verdict:
            self._run.told[name] = Told(verdict["outcome"], verdict.get("cause", ""), verdict.get("action", ""))


def _together(forks: Iterable[Fork]) -> Fork:
    """Run them side by side, until the last has ended."""
    due, now = [(0, number, fork) for number, fork in enumerate(forks)], 0
    while due:
        moment, number, fork = heapq.heappop(due)
        if moment > now:
            yield moment - now
        now = moment
        with contextlib.suppress(StopIteration):
            heapq.heappush(due, (now + next(fork), number, fork))
