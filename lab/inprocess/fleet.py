"""What a test works with: a fleet, the playbooks, an administrator and users. It knows nothing of the journals."""

from __future__ import annotations

import shlex
from typing import Any, Sequence

from . import adapter, commands, printing
from .clock import DAY, Action, Clock
from .host import SlurmHost
from .machine import Machine
from .observer import Observer
from .record import Actor, Kind, Record, Trigger
from .run import Run
from .slurm import Slurm
from .state import Job

_CHANGES = ("eager", "install", "flash", "reboot", "restart_slurmd")


class Fleet:
    """Use it in a `with`: the product's view of the world is replaced for that long."""

    def __init__(self, size: int = 1, **slurm_conf: Any) -> None:
        self.clock = Clock()
        self.record = Record(self.clock)
        names = [f"gpu{number:03}" for number in range(1, size + 1)]
        self.machines = {name: Machine(name, self.clock, self.record) for name in names}
        self.slurm = Slurm(self.clock, self.record, self.machines.values(), **slurm_conf)
        self.observer = Observer(self.slurm)
        self.host = SlurmHost(self.slurm)
        self._runs: list[Run] = []
        self._budget = 1

    def __enter__(self) -> Fleet:
        self.host.__enter__()
        return self

    def __exit__(self, *_error: object) -> None:
        self.host.close()

    def __getitem__(self, name: str) -> Machine:
        return self.machines[name]

    def start(
        self,
        playbook: str = "update",
        limit: Sequence[str] = (),
        controller: str = "here",
        kill_at_write: int | None = None,
        **variables: Any,
    ) -> Run:
        """The playbook is named for its file, or is update. Variables have no prefix: `max_unavailable=2`."""
        variables.update({"purpose": playbook} if playbook in ("certify", "rollback") else {})
        run = Run(self.clock, controller, kill_at_write)
        self._runs.append(run)
        variables = {"version": "580", "limit": limit, **variables}
        player = adapter.Controller(run, self._runs, self.host, self.machines, **variables)
        budget = str(variables.get("max_unavailable", "10%"))
        share = len(self.machines) * int(budget[:-1]) // 100 if budget.endswith("%") else int(budget)
        self._budget = max(self._budget, share)
        self.observer.adoptable = tuple(variables.get("adoptable_reasons", ["Kill task failed"]))
        run.start_fork(player.play(playbook))
        return run

    def finish(self, run: Run) -> Run:
        """Wait for its end, and fail if a promise has been broken."""
        self.clock.advance_until(lambda: run.is_over, DAY)
        assert not self.observer.objections, self.observer.objections
        assert self.observer.most_out <= self._budget, f"{self.observer.most_out} nodes were out at once"
        return run

    def play(self, playbook: str = "update", **options: Any) -> Run:
        return self.finish(self.start(playbook, **options))

    def finish_all(self) -> None:
        while run := next((run for run in self._runs if not run.is_over), None):
            self.finish(run)

    def kill_runs(self) -> None:
        for run in self._runs:
            run.kill()

    def when(self, kind: Kind, node: str, action: Action, nth: int = 1, delay: int | None = None) -> None:
        """Act once: just before the `nth` such event from now, or `delay` seconds after it."""
        act = action if delay is None else lambda: self.clock.after(delay, action)
        self.record.triggers.append(Trigger(kind, node, act, nth))

    def command(self, line: str, by: Actor = "admin", user: str = "root") -> str:
        result = commands.run(self.slurm, shlex.split(line), by, user)
        if not result.ok:
            raise RuntimeError(f"`{line}` {result.explain()}")
        return result.stdout.strip()

    def drain(self, node: str, reason: str) -> None:
        self.command(f"scontrol update nodename={node} state=drain reason={shlex.quote(reason)}")

    def resume(self, node: str) -> None:
        self.command(f"scontrol update nodename={node} state=resume")

    def reserve(self, name: str, nodes: str, start: int = 0, minutes: int = 600, users: str = "root,probeuser") -> None:
        what = f"reservationname={name} nodes={nodes} users={users} flags=maint,ignore_jobs"
        self.command(f"scontrol create reservation {what} starttime=now+{start} duration={minutes}")

    def unreserve(self, node: str) -> None:
        for name in self.reservations(node):
            self.command(f"scontrol delete reservationname={name}")

    def submit(self, node: str, seconds: int = 60, minutes: int = 10, options: str = "") -> Job:
        """A user's job that runs for `seconds`, with a limit of `minutes` (0 for none). It starts at once if it can."""
        sbatch = f"sbatch --parsable --no-requeue --nodelist={node} --gres=gpu:1 --time={minutes} {options}"
        job_id = self.command(f"{sbatch} '--wrap=sleep {seconds}'", "user", "jobuser")
        self.slurm.scheduler.run()
        return self.slurm.scheduler.jobs[job_id]

    def state(self, node: str) -> str:
        return printing.state(self.slurm, self.slurm.nodes[node])

    def reason(self, node: str) -> str:
        return self.slurm.nodes[node].reason

    def reservations(self, node: str | None = None) -> list[str]:
        return [each.name for each in self.slurm.reservations.values() if node is None or node in each.nodes]

    def in_service(self, node: str) -> bool:
        """Open to jobs, with nothing of ours left in Slurm."""
        ours = any(job.by == "product" and job.node == node for job in self.slurm.scheduler.unfinished)
        return not (self.slurm.nodes[node].is_closed or self.reservations(node) or ours)

    def changes(self, node: str) -> list[str]:
        """What the product has done to the node, such as "install 580" and "reboot"."""
        events = (event for event in self.record.events if event.node == node and event.kind in _CHANGES)
        return [f"{event.kind} {event.detail.partition('.')[0]}".strip() for event in events]

    def times(self, kind: Kind, node: str | None = None, by: Actor = "product") -> list[int]:
        return [e.at for e in self.record.events if (e.kind, e.by) == (kind, by) and node in (None, e.node)]
