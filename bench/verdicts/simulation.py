"""Roll a driver out many times, under each rule."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from typing import Iterable

from .fleet import RATES, Conditions, Node
from .rules import RULES


@dataclass
class Tally:
    rollouts: int = 0
    stopped_at: list[int] = field(default_factory=list)  # the number of nodes, for each rollout that stopped
    stopped_by_a_fall: int = 0  # of those, at a node that truly lost 20 to 40% during its update
    healthy: int = 0
    healthy_held: int = 0
    sick: int = 0
    sick_held: int = 0


def simulate(
    conditions: Conditions, nodes: int, rollouts: int, seed: int, rules: Iterable[str] = tuple(RULES)
) -> dict[str, Tally]:
    """A rollout that stops is carried on, so that each rule judges every node."""
    tallies = {name: Tally(rollouts) for name in rules}
    for number in range(rollouts):
        chance = random.Random(f"{seed} {number} {nodes} {conditions}")
        slowed_rate = chance.choice(list(RATES))
        judges, stopped = {name: RULES[name]() for name in tallies}, set()
        for count in range(1, nodes + 1):
            node = Node(conditions, slowed_rate, chance)
            for name, tally in tallies.items():
                held, stops = judges[name].judge(f"gpu{count}", node)
                if node.is_sick:
                    tally.sick += 1
                    tally.sick_held += held
                else:
                    tally.healthy += 1
                    tally.healthy_held += held
                if stops and name not in stopped:
                    stopped.add(name)
                    tally.stopped_at.append(count)
                    tally.stopped_by_a_fall += held and node.fell_sick
    return tallies
