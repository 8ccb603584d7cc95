"""The controller's part of each playbook, played against the real code of the Slurm host.

This is the only file that knows the calls of `module_utils/rollout` and what their answers hold. It follows
`plugin_utils/run`, with a fork for every node.
"""

from __future__ import annotations

import functools
import json
from typing import Any, Dict, Generator, Mapping, Sequence
from unittest import mock

from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import calls, results
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.context import RolloutError
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.settings import FleetSettings, NodeSettings
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.client import SlurmError
from ansible_collections.gpufleet.driver.plugins.module_utils.storage import StorageError
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import options, read_settings

from . import modules
from .host import SlurmHost
from .machine import Machine
from .modules import Step
from .run import Fork, Run, Told

Answer = Dict[str, Any]
_START_SECONDS = 3
_RETRY_SECONDS = 12  # a command takes 9 s to find that Slurm is away
_BOOT_POLL_SECONDS = 10
_LONGEST_PAUSE = 20  # the real one is shorter, and would make a long wait most of a test
_IN_SERVICE = ("updated", "validated", "rolled_back")


class _CallFailed(Exception):
    pass


def prepare_host(host: SlurmHost) -> None:
    # A call that would sleep returns instead, so that the other forks go on meanwhile.
    host.enter_context(mock.patch.object(calls, "_WAIT_PER_CALL", -1))


@functools.lru_cache(maxsize=None)
def _read_settings(host: str, given: str) -> Answer:
    variables = {"inventory_hostname": host}
    for name, value in json.loads(given).items():
        if name.endswith("_tasks") and name not in ("install_tasks", "rollback_tasks"):
            raise NotImplementedError(f"the site's {name} are not played")
        prefix = "driver_update_" if f"driver_update_{name}" in options() else "gpu_check_"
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
        check_mode: bool = False,
        loses_answers: bool = False,
        offered: Mapping[str, str] = modules.VERSIONS,
        window_start: int | None = None,
        window_end: int | None = None,
        **variables: Any,
    ) -> None:
        self._run, self._runs, self._host, self._machines = run, runs, host, machines
        self._check_mode, self._loses_answers, self._offered = check_mode, loses_answers, offered
        given = json.dumps({"user": "probeuser", **variables}, sort_keys=True)
        self._settings = {name: _read_settings(name, given) for name in machines}
        self.settings = first = next(iter(self._settings.values()))
        self._fleet = {key: first[key] for key in FleetSettings.__dataclass_fields__}
        self._fleet.update(state_dir=str(host.folder), window_start=window_start, window_end=window_end)
        self._holders: dict[str, str] = {}
        self._entries: dict[str, Answer] = {}
        self._ours: dict[str, bool] = {}
        self._attended: dict[str, str] = {}
        self._served: set[str] = set()
        self._tidied: list[str] = []
        self._next_poll = 0

    def play(self, playbook: str) -> Fork:
        yield _START_SECONDS
        try:
            yield from getattr(self, f"_{playbook}")()
        except _CallFailed as error:
            self._run.error = str(error)

    def _update(self) -> Fork:
        self._holders = (yield from self._ask("holders"))["holders"]
        opened = yield from self._ask("open", {"nodes": [self._node(name) for name in self._machines]})
        for name, answer in opened["nodes"].items():
            self._tell(name, answer["verdict"])
            if answer["todo"]:
                self._run.start_fork(self._preflight(name, answer, opened))
        while self._run.forks > 1:
            yield 4
        nodes = (yield from self._ask("enrol", {"entries": list(self._entries.values())}))["nodes"]
        for name, answer in nodes.items():
            self._tell(name, answer["verdict"] or {"outcome": "planned"})
            if answer["todo"]:
                self._ours[name] = answer["ours"]
                if self.settings["wait"] or answer["ours"] or answer["could_start"]:
                    self._attended[name] = self.settings["version"]
                else:
                    del self._run.told[name]
        if not self._check_mode:
            yield from self._serve()
            yield from self._poll(patient=False)
        yield from self._status(keep=True)

    def _abort(self) -> Fork:
        self._holders = (yield from self._ask("holders"))["holders"]
        yield from self._ask("abort")
        yield from self._status()

    def _status(self, keep: bool = False) -> Fork:
        state = (yield from self._ask("status"))["state"]
        self._run.stopped = state["rollout"]["stopped"]
        for journal in state["journals"]:
            if journal["name"] in self._machines and not (keep and journal["name"] in self._run.told):
                self._tell(journal["name"], journal)

    def _check(self) -> Fork:
        for name, machine in self._machines.items():
            loan = yield from self._ask("borrow", {"node": self._node(name), "slurm_optional": False})
            self._run.told[name] = Told("read only", loan["why"])
            if loan["scope"] != "read":
                self._run.told[name] = Told(
                    "passed" if (yield from modules.check(machine, None))["passed"] else "failed"
                )
            if loan["borrowed"]:
                yield from self._ask("hand_back", {"name": name}, patient=True)

    def _preflight(self, name: str, answer: Answer, opened: Answer) -> Fork:
        entry, machine = {"name": name, "settings": self._node(name), "since": opened["now"]}, self._machines[name]
        if answer["todo"] == "prepare":
            ran = {"info": (yield from modules.info(machine))}
            accepted = answer["accepted_version"]
            if accepted and ran["info"].get("driver_version") == accepted:
                self._run.told[name] = Told("current")
                if answer["untidy"]:
                    self._entries[name] = entry
                return
            if "hostname" in ran["info"]:
                ran["check"] = yield from modules.preflight(machine)
                if ran["check"].get("passed") and not self.settings["site_install"]:
                    target = self.settings["version"]
                    ran["packages"] = yield from modules.prepare(machine, target, opened["resolved"], self._offered)
            step = {"info": "node_info"}
            entry["preflight"] = {key: results.from_task(step.get(key, "preflight"), ran[key]) for key in ran}
        self._entries[name] = entry

    def _serve(self) -> Fork:
        while self._attended or self._run.forks > 1:
            if self._attended and self._run.clock.now >= self._next_poll:
                try:
                    yield from self._poll(patient=True)
                except _CallFailed as error:
                    for name in list(self._attended):
                        self._give_up(name, error)
            yield 5

    def _poll(self, patient: bool) -> Fork:
        request = {
            "attended": self._attended,
            "wanted": [] if self.settings["wait"] else sorted(self._ours),
            "coming": [name for name, ours in self._ours.items() if ours and name not in self._served],
            "tidied": self._tidied,
        }
        reply = yield from self._ask("poll", request, patient)
        self._holders, self._tidied = reply["holders"], []
        self._next_poll = self._run.clock.now + self.settings["poll_interval"]
        for name, answer in reply["nodes"].items():
            if "wait" not in answer:
                del self._attended[name]
                self._served.add(name)
                self._tell(name, answer.get("verdict"))
                self._run.start_fork(
                    self._journey(name) if "yours" in answer else self._tidy(name, answer.get("untidy"))
                )

    def _journey(self, name: str) -> Fork:
        report: Answer = {}
        waits = 0
        while True:
            try:
                answer = yield from self._ask("advance", {"name": name, "node": self._node(name), **report}, True)
            except _CallFailed as error:
                return self._give_up(name, error)
            if "verdict" in answer:
                break
            if "wait" in answer:
                report, waits = {}, waits + 1
                yield min(2 + waits, _LONGEST_PAUSE)
                continue
            waits = 0
            result = results.from_task(answer["step"], (yield from self._work(self._machines[name], answer)))
            report = {"finished": answer["step"], "rolling_back": answer["rolling_back"], "result": result}
        outcome, self._next_poll = answer["verdict"]["outcome"], 0
        self._tell(name, answer["verdict"])
        if outcome in ("updated", "validated") and answer["target"] != self.settings["version"]:
            self._run.told[name] = Told("waiting", f"an earlier run's update to {answer['target']} came first")
        return (yield from self._tidy(name, outcome))

    def _tidy(self, name: str, outcome: str | None) -> Fork:
        if outcome in _IN_SERVICE and "passed" in (yield from modules.clean(self._machines[name])):
            self._tidied.append(name)

    def _work(self, machine: Machine, answer: Answer) -> Step:
        step = answer["step"]
        if step in ("check_before", "check_after"):
            return modules.check(machine, answer["baseline"])
        if step in ("mitigate", "unmitigate"):
            return modules.set_eager(machine, step == "mitigate")
        if step == "install":
            version = answer["install_version"]
            return modules.install(machine, self._offered.get(version, version))
        if step in ("reboot", "reconnect"):
            return self._reboot(machine, answer)
        others = {"stage_job": modules.stage_job, "job": modules.collect_job, "restart_slurmd": modules.restart_slurmd}
        return others[step](machine)

    def _reboot(self, machine: Machine, answer: Answer) -> Step:
        give_up, leave = self._run.clock.now + self.settings["reboot_timeout"], None
        while self._run.clock.now < give_up:
            result = yield from (
                modules.reboot(machine, leave, answer["despite_jobs"]) if leave else modules.boot_id(machine)
            )
            if result.get("passed") and answer["step"] == "reboot" and not leave:
                leave = result["boot_id"]
            elif result.get("passed") is False or result.get("boot_id") not in (None, leave):
                return result
            else:
                yield _BOOT_POLL_SECONDS
        return {"failed": True, "msg": "ssh: the connection failed"}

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

    def _node(self, name: str) -> Answer:
        return {key: self._settings[name][key] for key in NodeSettings.__dataclass_fields__}

    def _tell(self, name: str, verdict: Mapping[str, Any] | None) -> None:
        if verdict:
            self._run.told[name] = Told(verdict["outcome"], verdict.get("cause", ""), verdict.get("action", ""))

    def _give_up(self, name: str, error: _CallFailed) -> None:
        self._attended.pop(name, None)
        self._served.add(name)
        self._run.told[name] = Told("updating", str(error), "Run again to carry on.")
