"""The findings of peers/."""

from __future__ import annotations

from . import reading
from .entry import Catalog, Entry, Section

_BY_DESIGN = "If it is built that way, set driver_update_unlike_peers=true for it."

CATALOG = Catalog(
    *reading.CATALOG.sections,
    Section(
        "Compared with other nodes",
        Entry(
            "slower_than_peers",
            "fail",
            "The node's slowest device is well behind those of its peers.",
            f"Check its cooling, power limits and slots. {_BY_DESIGN}",
        ),
        Entry(
            "fell_behind_peers",
            "fail",
            "The node is well behind its peers, and most of the gap opened during the update.",
            "Reboot, and check its cooling and power limits. If more nodes do this, suspect the driver.",
        ),
        Entry(
            "fewer_nvlinks_than_peers",
            "fail",
            "Fewer NVLinks are up than on two thirds of its peers.",
            f"Reboot. If the links stay down, call hardware service. {_BY_DESIGN}",
        ),
        Entry(
            "nvlink_slower_than_peers",
            "fail",
            "An NVLink has less than 75% of the speed that its peers have.",
            f"Reboot. If the link stays slow, call hardware service. {_BY_DESIGN}",
        ),
        Entry(
            "pcie_narrower_than_peers",
            "fail",
            "Its GPUs have fewer PCIe lanes than those of its peers.",
            f"Power-cycle the node. If it stays narrow, have the GPU reseated. {_BY_DESIGN}",
        ),
        Entry(
            "fewer_ports_than_peers",
            "fail",
            "It has fewer active RDMA ports than its peers.",
            f"Check the ports with ibstat, and their cables. {_BY_DESIGN}",
        ),
        intro="A node's [peers](verdicts.md#on-a-node) are the accepted nodes of the same build and software.",
    ),
)

finding = CATALOG.finding
