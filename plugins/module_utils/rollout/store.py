"""A rollout's folder on the Slurm host. Without its journal a taken node is stranded, so each has a spare copy."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path
from typing import Any, ContextManager
from urllib.parse import quote

from .. import storage
from .journal import FORMAT, Journal, Rollout

_LOCK_SECONDS = 600


class Store:
    def __init__(self, folder: Path, read_only: bool) -> None:
        self._folder = folder
        self._read_only = read_only
        self.repairs: list[str] = []

    def locked(self) -> ContextManager[None]:
        if self._read_only:
            return contextlib.nullcontext()
        storage.trusted_folder(self._folder, 0o700)
        return storage.locked(self._folder / "lock", _LOCK_SECONDS)

    def rollout(self) -> Rollout:
        return Rollout(**self._load(self._folder / "rollout.json") or {})

    def journals(self) -> dict[str, Journal]:
        return {journal.name: journal for journal in map(self._journal, sorted(self._folder.glob("nodes/*.json")))}

    def journal(self, name: str) -> Journal:
        return self._journal(self._folder / "nodes" / f"{_file_name(name)}.json")

    def logs(self, name: str) -> dict[str, str]:
        return {path.stem: (storage.load(path, FORMAT) or {})["log"] for path in self._logs(name).glob("*.json")}

    def save_rollout(self, rollout: Rollout) -> None:
        self._save(self._folder / "rollout.json", vars(rollout))

    def save(self, journal: Journal) -> None:
        self._save(self._folder / "nodes" / f"{_file_name(journal.name)}.json", vars(journal))

    def save_log(self, name: str, step: str, log: str) -> None:
        self._write(self._logs(name) / f"{step}.json", {"log": log})

    def drop_logs(self, name: str) -> None:
        shutil.rmtree(self._logs(name), ignore_errors=True)

    def _logs(self, name: str) -> Path:
        return self._folder / "logs" / _file_name(name)

    def _spare(self, path: Path) -> Path:
        return self._folder / "spare" / path.relative_to(self._folder)

    def _journal(self, path: Path) -> Journal:
        try:
            return Journal(**self._load(path) or {})
        except TypeError as error:
            raise storage.StorageError(f"{path} is missing, or is not a journal ({error}).") from error

    def _load(self, path: Path) -> dict[str, Any] | None:
        try:
            return storage.load(path, FORMAT)
        except storage.DamagedError:
            spare = storage.load(self._spare(path), FORMAT)
            if spare is None:
                raise
        if not self._read_only:
            self._write(path, spare)
            self.repairs.append(f"{path} was damaged, and has been restored from its spare copy")
        return spare

    def _save(self, path: Path, record: dict[str, Any]) -> None:
        if not self._read_only and self._load(path) != record:
            self._write(self._spare(path), record)  # first, so that it is never the older one
            self._write(path, record)

    def _write(self, path: Path, record: dict[str, Any]) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        storage.save(path, FORMAT, record)


def _file_name(name: str) -> str:
    return quote(name, safe="")
