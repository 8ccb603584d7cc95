"""Made-up nodes, and what their checks return. All noise here is assumed."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import Any, Dict

from ansible_collections.gpufleet.driver.plugins.module_utils.probe.payload.protocol import NIC_RATE
from ansible_collections.gpufleet.driver.plugins.module_utils.probe.rates import NODE

Check = Dict[str, Any]
OF_A_GPU = {"matmul_tflop_s": 700.0, "memory_gb_s": 3000.0, "host_to_device_gb_s": 50.0}
OF_THE_NODE = {"all_reduce_gb_s": 300.0, NIC_RATE: 40.0}
RATES = {**OF_A_GPU, **OF_THE_NODE}
OLD, NEW = "570.172.08", "580.105.08"
_OWN_SHARE = 0.1  # of the variance between runs, what each GPU has by itself; the rest is the whole node's
_HEALTHY_GPU = {"name": "NVIDIA H100 80GB HBM3", "ecc": True, "mig": False, "mig_layout": []}
_LINKS = {"nvlinks_active": 18, "nvlink_slowest": 26.562, "pcie_width_current": 16}
GPUS = [{"uuid": f"GPU-{n}", "bus_id": f"00000000:{0x1A + n:02X}:00.0", **_HEALTHY_GPU, **_LINKS} for n in range(4)]


@dataclass(frozen=True)
class Conditions:
    run_noise: float = 0.015  # standard deviations, as shares of the rate
    node_noise: float = 0.03
    heavy_tails: bool = False  # between runs: Student's t with 3 degrees of freedom
    heavy_node_tails: bool = False  # the same between nodes
    sick_share: float = 0  # of the nodes. A third each are sick throughout, until their reboot, and from then on
    slowdown: float = 0  # what the driver costs one rate
    slowed_share: float = 1  # of the nodes


def check_of(rates: dict[str, dict[str, float]], version: str) -> Check:
    evidence = {"gpus": GPUS, "rates": rates, "torch": "2.11.0", "probe_finished": True, "infiniband": ["mlx5_0/1"]}
    return {"driver_version": version, "loading_mode": "LAZY", "evidence": evidence}


class Node:
    """Every rule sees the same checks of it. A sick one has lost 20 to 40% of one rate."""

    def __init__(self, conditions: Conditions, slowed_rate: str, chance: random.Random) -> None:
        self._conditions, self._chance = conditions, chance
        healthy = {
            name: rate * math.exp(conditions.node_noise * self._draw(conditions.heavy_node_tails))
            for name, rate in RATES.items()
        }
        before, self._after = dict(healthy), dict(healthy)
        self.is_sick = self.fell_sick = False  # after its update, and during it
        if chance.random() < conditions.sick_share:
            name, left = chance.choice(list(RATES)), chance.uniform(0.6, 0.8)
            was_sick, self.is_sick = chance.choice([(True, True), (True, False), (False, True)])
            self.fell_sick = not was_sick
            before[name] *= left if was_sick else 1
            self._after[name] *= left if self.is_sick else 1
        if chance.random() < conditions.slowed_share:
            self._after[slowed_rate] *= 1 - conditions.slowdown
        self.before = self._measure(before, OLD)
        self._afters: list[Check] = []

    def after(self, number: int) -> Check:
        while len(self._afters) <= number:
            self._afters.append(self._measure(self._after, NEW))
        return self._afters[number]

    def _draw(self, is_heavy: bool) -> float:
        """With a variance of 1."""
        normal = self._chance.gauss(0, 1)
        return normal / math.sqrt(self._chance.gammavariate(1.5, 2)) if is_heavy else normal

    def _measure(self, true: dict[str, float], version: str) -> Check:
        noise, is_heavy, gauss = self._conditions.run_noise, self._conditions.heavy_tails, self._chance.gauss
        table = {NODE: {name: true[name] * math.exp(noise * self._draw(is_heavy)) for name in OF_THE_NODE}}
        own, shared = noise * math.sqrt(_OWN_SHARE), noise * math.sqrt(1 - _OWN_SHARE)
        now = {name: true[name] * math.exp(shared * self._draw(is_heavy)) for name in OF_A_GPU}
        for gpu in GPUS:
            table[str(gpu["uuid"])] = {name: rate * math.exp(gauss(0, own)) for name, rate in now.items()}
        return check_of(table, version)
