"""Judge each GPU's NVLinks and PCIe link, by themselves and beside its neighbours'."""

from __future__ import annotations

import re
from typing import Iterator

from .smi import Gpu

# Drivers give a link's speed with or without the protocol's share, such as 50 or 53.125 GB/s.
LEAST_SPEED_SHARE = 0.75
_SLOWEST_SWITCH_GB_S = 25.0
# The links that a board has to its switches. One that is down is not always listed.
_SWITCH_LINKS = {"V100": 6, "A100": 12, "A800": 8, "H100": 18, "H200": 18, "H800": 8}
_SWITCH_LINKS.update(dict.fromkeys(("B100", "B200", "B300", "GB200", "GB300"), 18))
_CARD = re.compile(r"\b(PCIe|NVL)\b", re.IGNORECASE)  # it has at most a bridge, which leaves links unused
_BOARD = re.compile(r"SXM|\bG?[HB][0-9]{2,3}\b")  # from Hopper on, the name no longer says SXM


def is_on_switch(gpu: Gpu, gpus: list[Gpu], has_switches: bool) -> bool:
    """Whether all its links should be up. Those of a MIG GPU, or of a virtual machine's only GPU, may be off."""
    name = gpu.name or ""
    if gpu.mig or _CARD.search(name) or gpu.peer_type == "Direct Connected":
        return False
    in_fabric = gpu.peer_type == "Switch Connected" or (gpu.fabric_state == "Completed" and "GH200" not in name)
    return bool(gpu.cluster_uuid) or (len(gpus) > 1 and (has_switches or in_fabric))


def judge_links(gpu: Gpu, gpus: list[Gpu], has_switches: bool, nvlink_on: bool) -> Iterator[tuple[str, str]]:
    peers = [peer for peer in gpus if peer.name == gpu.name and peer.mig == gpu.mig]
    on_switch = nvlink_on and is_on_switch(gpu, gpus, has_switches)
    if gpu.nvlinks_active is not None and not gpu.mig:
        up, most = gpu.nvlinks_active, max(peer.nvlinks_active or 0 for peer in peers)
        wired = _wired_links(gpu) if on_switch else 0
        if up < most:
            # Some PCIe cards have no bridge, and half of a V100 mesh is wired unevenly. There, the baseline tells.
            name = gpu.name or ""
            on_board = _BOARD.search(name) and not _CARD.search(name)
            uneven_wiring = "V100" in name or "P100" in name if up else not on_board
            code = "links_uneven" if uneven_wiring and not (has_switches or gpu.fabric_state) else "nvlink_down"
            yield code, f"{up} NVLinks are up, where a GPU of the same model has {most}."
        elif up < wired:
            yield "nvlink_down", f"{up} NVLinks to the switches are up, and there should be at least {wired}."
    fastest = max([peer.nvlink_fastest or 0 for peer in peers] + [_SLOWEST_SWITCH_GB_S if on_switch else 0])
    if gpu.nvlink_slowest and gpu.nvlink_slowest < LEAST_SPEED_SHARE * fastest:
        yield "nvlink_slow", f"An NVLink runs at {gpu.nvlink_slowest:g} GB/s, where such a link has {fastest:g}."
    widest = max(peer.pcie_width_current or 0 for peer in peers)
    if gpu.pcie_width_current is not None and gpu.pcie_width_current < widest:
        yield "links_uneven", f"PCIe runs at x{gpu.pcie_width_current}, where a GPU of the same model has x{widest}."


def _wired_links(gpu: Gpu) -> int:
    known = [_SWITCH_LINKS[word] for word in re.split(r"\W", gpu.name or "") if word in _SWITCH_LINKS]
    # A display adapter beside the switches lists no links, and is in no fabric.
    return known[0] if known else max(gpu.nvlinks_listed, int(bool(gpu.fabric_state)))
