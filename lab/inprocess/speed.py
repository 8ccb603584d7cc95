"""Halve the cost of a sequence. Each write still counts, and can be the last; the other tests use real files."""

from __future__ import annotations

import contextlib
import copy
import functools
from pathlib import Path
from typing import Any
from unittest import mock

from ansible_collections.gpufleet.driver.plugins.module_utils import storage
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.store import Store
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm import parse

from .host import SlurmHost


def speed_up(host: SlurmHost) -> None:
    records: dict[Path, dict[str, Any]] = {}

    def write(_store: Store, path: Path, record: dict[str, Any], *_format: int) -> None:
        host.count_write()
        if path not in records:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()  # the store lists its folder
        records[path] = own(record)

    def own(record: dict[str, Any]) -> dict[str, Any]:
        """A journal is never changed in place. A rollout is."""
        return record if "events" in record else {key: copy.copy(value) for key, value in record.items()}

    def by_argument(method: Any) -> Any:
        cached = functools.lru_cache(maxsize=None)(functools.partial(method, Store(host.folder, read_only=True)))
        return lambda _store, argument: cached(argument)

    for owner, name, stand_in in (
        (Store, "_write", write),
        (Store, "_spare", by_argument(Store._spare)),
        (Store, "_journal_path", by_argument(Store._journal_path)),
        (Store, "locked", lambda _store: contextlib.nullcontext()),  # no two calls overlap here
        (storage, "load", lambda path, *_formats: own(records[path]) if path in records else None),
        (parse, "_node", functools.lru_cache(maxsize=None)(parse._node)),
    ):
        host.enter_context(mock.patch.object(owner, name, stand_in))
