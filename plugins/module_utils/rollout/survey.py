"""One reading of Slurm and of the stored state, for the whole fleet, and the planner's view of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any, Collection

from ..planner.forecast import forecast, left_to_chance
from ..planner.model import Node, Policy, Span
from ..slurm.parse import Job, NodeState, Reservation
from . import budgets, power, site_reservations, slurm_node
from .context import Context, RolloutError
from .model import Journal, Purpose

_USUAL_DURATION = 900
_LONGEST_TIMER_PERIOD = 900
_LONGEST_TRUE_LIMIT = 180 * 86400


class Survey:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.rollout = context.store.rollout()
        self.journals = context.store.journals()
        self.nodes = context.slurm.nodes()
        self.gpu_nodes = [node for node in self.nodes.values() if node.gpus and power.exists(node)]
        self.jobs: dict[str, list[Job]] = defaultdict(list)
        for job in context.slurm.jobs():
            # The backfill scheduler gives a job without a limit one of a year.
            unlimited = job.end and job.end > context.now + _LONGEST_TRUE_LIMIT
            for name in job.nodes:
                self.jobs[name].append(replace(job, end=None) if unlimited else job)
        self.ours: dict[str, Span] = {}
        self.reserved: set[str] = set()  # by anybody
        self.foreign: dict[str, list[Reservation]] = defaultdict(list)
        self.site: Reservation | None = None
        for reservation in context.slurm.reservations():
            self._file(reservation)

    def _file(self, reservation: Reservation) -> None:
        self.reserved |= reservation.nodes
        if reservation.name == self._context.settings.reservation:
            self.site = reservation
        in_the_way = site_reservations.is_in_the_way(reservation, self._context.settings, self._context.now)
        for name in reservation.nodes:
            if reservation.name == slurm_node.reservation_name(name) and name in self.journals:
                self.ours[name] = Span(reservation.start, reservation.end)
            elif in_the_way:
                self.foreign[name].append(reservation)

    def require_site_reservation(self) -> None:
        name = self._context.settings.reservation
        if name and not self.site:
            raise RolloutError(f"Slurm has no reservation named '{name}'. Check driver_update_reservation.")

    @property
    def stopped(self) -> str | None:
        """Why runs with this one's purpose start no node."""
        return self.rollout.why_stopped(self._context.settings.purpose)

    def unfinished(self) -> set[Purpose]:
        """A node's certification does not end its update."""
        journals, targets = self.journals.values(), self.rollout.targets
        purposes = {journal.purpose for journal in journals if journal.outcome in ("waiting", "updating")}
        certified = (each for each in journals if each.purpose == "certify" and each.name in targets)
        if any(not each.has_had(targets[each.name]) for each in certified):
            purposes.add("update")
        return purposes

    def is_empty(self, name: str) -> bool:
        return not self.jobs[name] and "COMPLETING" not in self.nodes[name].states

    def could_start(self, name: str) -> bool:
        """Budgets aside. A canary is read as soon as its soak is over, since no node is emptied for long before."""
        kind = self.journals[name].kind
        if kind in self.rollout.soaks:
            return self.is_soak_over(kind) and not self.stopped
        return self.is_empty(name) and self.opening == self._context.now and not self.stopped

    def is_soak_over(self, kind: str) -> bool:
        return self.rollout.soaks[kind]["until"] <= self._context.now

    @property
    def opening(self) -> int:
        return max(self._context.now, self._window()[0] or 0)

    def reserved_by_others(self, name: str) -> Reservation | None:
        """Of the reservations that overlap the node's first slot, the last to end."""
        end = self.opening + self._context.settings.slot
        overlapping = [each for each in self.foreign[name] if each.start < end and each.end > self.opening]
        return max(overlapping, key=lambda each: each.end, default=None)

    def keep_awake(self, wanted: Collection[str]) -> None:
        nodes = [self.nodes[name] for name, each in self.journals.items() if self._needs_power(each, name in wanted)]
        power.keep_awake(self._context, self.rollout, nodes)
        power.wake(
            self._context, [each for each in nodes if each.name in wanted and power.may_wake(self._context, each)]
        )

    def let_sleep(self) -> None:
        needed = {name for name, journal in self.journals.items() if self._needs_power(journal, True)}
        power.let_sleep(self._context, self.rollout, set(self.rollout.kept_awake) - needed)

    def _needs_power(self, journal: Journal, wanted: bool) -> bool:
        """A held node too, since Slurm may drop the drain of a node that it switches off."""
        if journal.name not in self.nodes or journal.standing != "in_service" or journal.name in self.rollout.soaking:
            return journal.name in self.nodes
        now, end = self._context.now, self._window()[1]
        has_time = end is None or now + self._context.settings.slot <= end
        goes_on = has_time and not self.rollout.why_stopped(journal.purpose)
        return wanted and journal.state == "waiting" and goes_on and (self.opening == now or journal.name in self.ours)

    def last_job(self, name: str) -> Job | None:
        return max(self.jobs[name], key=lambda job: job.end or float("inf"), default=None)

    def is_out(self, journal: Journal) -> bool:
        """Out of service by our doing. A held node that somebody else has since drained is their outage."""
        node = self.nodes.get(journal.name)
        if node is None or journal.standing == "in_service":
            return False
        if journal.state == "held" and slurm_node.has_registered_wrongly(node):
            return True  # that reason has replaced ours, or somebody else's: it is counted, but never resumed
        return journal.standing == "taken" or slurm_node.has_our_drain(node, journal) or journal.name in self.ours

    def planner_nodes(self, wanted: Collection[str], attended: Collection[str]) -> list[Node]:
        return [
            self._planner_node(self.nodes[name], journal, name in wanted, name in attended)
            for name, journal in self.journals.items()
            if name in self.nodes and (name in wanted or name in self.ours or self.is_out(journal))
        ]

    def turns(self, waiting: Collection[str]) -> dict[str, dict[str, Any]]:
        """The forecast, by node."""
        fleet, now = self.planner_nodes(waiting, waiting), self._context.now
        unsure = left_to_chance(fleet, self.policy(), now)
        expected = forecast([node for node in fleet if node.name not in unsure], self.policy(), now)
        return {
            node.name: {
                "free_at": node.free_at,
                "expected": expected.get(node.name),
                "has_no_slot": node.name in unsure,
            }
            for node in fleet
            if node.name in waiting
        }

    def _planner_node(self, node: NodeState, journal: Journal, wanted: bool, attended: bool) -> Node:
        last_job = self.last_job(node.name)
        out, soak = self.is_out(journal), self.rollout.soaks.get(journal.kind)
        not_then = [Span(each.start, each.end) for each in self.foreign[node.name]]
        return Node(
            name=node.name,
            kind=journal.kind,
            partitions=node.partitions,
            gpus=node.gpus,
            idle_gpus=node.gpus - node.gpus_in_use,
            standing=journal.standing if out else "in_service",
            wanted=wanted,
            attended=attended and not power.is_asleep(node) and not soak,
            empty=self.is_empty(node.name),
            free_at=last_job.end if last_job else self._context.now,
            reservation=self.ours.get(node.name),
            foreign_reservations=[*not_then, Span(soak["since"], soak["until"])] if soak else not_then,
            outlasts_a_stop=not self.rollout.why_stopped(journal.purpose),
            closed=not out and slurm_node.is_closed(node),
        )

    def _window(self) -> tuple[int | None, int | None]:
        settings = self._context.settings
        starts, ends = [settings.window_start], [settings.window_end]
        if settings.reservation:  # one that is gone has ended
            starts.append(self.site.start if self.site else None)
            ends.append(self.site.end if self.site else self._context.now)
        return max(filter(None, starts), default=None), min(filter(None, ends), default=None)

    def policy(self, most_takes: int | None = None) -> Policy:
        settings, size = self._context.settings, len(self.gpu_nodes)
        window_start, window_end = self._window()
        needs_no_canary = (journal.kind for journal in self.journals.values() if journal.purpose == "certify")
        return Policy(
            max_unavailable=budgets.count(settings.max_unavailable, size),
            max_reserved=budgets.count(settings.max_reserved, size),
            max_unavailable_in=budgets.by_partition(settings.max_unavailable, self.gpu_nodes),
            slot=settings.slot,
            usual_duration=min(_USUAL_DURATION, settings.slot),
            pass_interval=settings.poll_interval if settings.wait else _LONGEST_TIMER_PERIOD,
            window_start=window_start,
            window_end=window_end,
            may_reserve=settings.use_reservations,
            site_reserved=bool(settings.reservation),
            proven_kinds=frozenset(self.rollout.proven_kinds).union(needs_no_canary),
            most_takes=most_takes,
            stopped=bool(self.stopped),
        )
