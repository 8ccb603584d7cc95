"""Parse what NCCL's INFO lines say about its network connections. They are worded as in its releases 2.10 to 2.30."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

INFO = "NCCL INFO "
# Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0(2)/GDRDMA(PCI)/Shared. A plugin's name may have spaces.
_CONNECTION = re.compile(
    r"Channel [0-9/]+ : ([0-9]{1,4})\[\w+\] -> ([0-9]{1,4})\[\w+\] \[(send|receive)\] "
    r"via NET/(.{1,64}?)/[0-9]+(?:\([0-9]+\))?(/GDRDMA(?:\(\w+\))?)?(?:/\w+)*"
)
# The plugin for EFA and Slingshot has one name, whatever libfabric runs on.
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w{1,32})")
_SOCKETS = re.compile(r"socket|\((tcp|udp|net|shm)\)", re.IGNORECASE)
_EXPLAINS = re.compile(r"NCCL version|Using network|NET/(IB ?:|Plugin:|Socket|OFI Selected)")


@dataclass(frozen=True)
class Connection:
    """One end of it."""

    rank: int
    direction: str  # send or receive
    network: str
    gpudirect: bool


@dataclass
class Network:
    connections: list[Connection] = field(default_factory=list)
    providers: set[str] = field(default_factory=set)
    explanations: set[str] = field(default_factory=set)

    def read(self, line: str) -> bool:
        """Returns whether the line is worth a place in the log: it says something new about the choice of network."""
        text = line.partition(INFO)[2].strip()
        connection, provider = _CONNECTION.fullmatch(text), _PROVIDER.match(text)
        if connection:
            sender, receiver, direction, network, gpudirect = connection.groups()
            rank = int(sender if direction == "send" else receiver)
            self.connections.append(Connection(rank, direction, network, bool(gpudirect)))
        if provider:
            self.providers.add(provider[1])
        if text in self.explanations or not _EXPLAINS.match(text):
            return False
        self.explanations.add(text)
        return True

    @property
    def transport(self) -> str | None:
        """Such as `IB`, `Socket` or `Libfabric (efa)`."""
        names = sorted({connection.network for connection in self.connections})
        providers = [f"({name})" for name in sorted(self.providers) if any("fabric" in n or "OFI" in n for n in names)]
        return " ".join([", ".join(names), *providers]) or None

    def is_connected(self, rank: int) -> bool:
        return {one.direction for one in self.connections if one.rank == rank} == {"send", "receive"}

    def gpudirect_share(self, ranks: list[int]) -> float:
        """Of those ranks' connections. Less than all can be normal: before Ampere, a GPU may only receive that way."""
        direct = [one.gpudirect for one in self.connections if one.rank in ranks]
        return round(sum(direct) / len(direct), 2) if direct else 0.0


def is_rdma(transport: str | None) -> bool:
    return transport is not None and not _SOCKETS.search(transport)
