"""Keep a failed node's evidence on the Slurm host, since a controller's disk may last only as long as its job.

slurmctld stops when its disk is full. So room is strictly limited, and what is kept of a failure shrinks to fit.
"""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any, Iterator, Mapping

from ..storage import StorageError
from .model import journal_to_record
from .store import Store

MOST_FOR_A_FAILURE = 32 << 20  # bytes
MOST_IN_ALL = 512 << 20
# Bug reports are large, and must leave room for the other nodes' logs.
_SHARE_FOR_BUG_REPORTS = 0.5
_SHARE_OF_THE_DISK = 0.1  # of what would be free without any evidence
_NO_ROOM = "The Slurm host had no room for {}."


def keep(store: Store, name: str, collected: Mapping[str, Any] | None) -> str | None:
    """Of a node's failures, the first and the latest stay. Returns what had to be left out."""
    journal = store.journal(name)
    at = journal.events[-1]["at"]
    record = {**journal_to_record(journal), "changes": [{**vars(each), "plan": None} for each in journal.changes]}
    kept = store.evidence_sizes()
    earlier = sorted(set(kept.get(name, ())) - {at})
    used = sum(sum(sizes.values()) for sizes in kept.values())
    room = min(MOST_IN_ALL, _SHARE_OF_THE_DISK * (store.free_bytes() + used))
    staying = used - sum(size for moment, size in kept.get(name, {}).items() if moment not in earlier[:1])
    for share, part, left_out in _ever_smaller(collected):
        text = json.dumps({"journal": record, "logs": store.logs(name), "collected": part})
        packed = base64.b64encode(zlib.compress(text.encode())).decode()
        if len(packed) <= min(MOST_FOR_A_FAILURE, share * room - staying):
            store.save_evidence(name, at, packed)
            for moment in earlier[1:]:
                store.drop_evidence(name, moment)
            return left_out
    return _NO_ROOM.format("any of the evidence")


def read(store: Store, name: str, at: int) -> dict[str, Any]:
    """The `journal`, the `logs` and what was `collected`, as they were then."""
    try:
        return dict(json.loads(zlib.decompress(base64.b64decode(store.evidence(name, at)["packed"]))))
    except (KeyError, TypeError, ValueError, zlib.error) as error:
        raise StorageError(f"The evidence of {name} is gone, or is damaged ({error}).") from error


def _ever_smaller(collected: Mapping[str, Any] | None) -> Iterator[tuple[float, Any, str | None]]:
    """Each with the share of the room that it may fill, and what it lacks."""
    yield _SHARE_FOR_BUG_REPORTS if collected and collected.get("bug_report") else 1, collected, None
    for key, what in (("bug_report", "nvidia-bug-report.log.gz"), ("files", "what was gathered on the node")):
        if collected and collected.get(key):
            left_out = _NO_ROOM.format(what)
            collected = {**collected, "problems": [*collected.get("problems", ()), left_out]}
            collected = {other: value for other, value in collected.items() if other != key}
            yield 1, collected, left_out
