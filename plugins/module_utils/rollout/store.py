"""A rollout's folder on the Slurm host. Without its journal a taken node is stranded, so each has a spare copy."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
from pathlib import Path
from typing import Any, ContextManager
from urllib.parse import quote, unquote

from .. import storage
from ..peers.record import Record, RecordError, load_record
from .migration import journal_from_format_1
from .model import FORMAT, Journal, Rollout, journal_from_record, journal_to_record

_LOCK_SECONDS = 600
_LOG_FORMAT = _SEEN_FORMAT = _EVIDENCE_FORMAT = _NOTICES_FORMAT = _OUTAGES_FORMAT = 1


class Store:
    def __init__(self, folder: Path, read_only: bool) -> None:
        self._folder = folder
        self._read_only = read_only
        self._journals: dict[str, Journal] = {}
        self._stored: dict[str, Journal] = {}
        self.repairs: list[str] = []

    def locked(self) -> ContextManager[None]:
        if self._read_only:
            return contextlib.nullcontext()
        storage.trusted_folder(self._folder, 0o700)
        return storage.locked(self._folder / "lock", _LOCK_SECONDS)

    def rollout(self) -> Rollout:
        return Rollout(**self._load(self._folder / "rollout.json", dict) or {})

    def journals(self) -> dict[str, Journal]:
        """All of them, by name. The answer stays current as journals are put or saved."""
        for path in sorted(self._folder.glob("nodes/*.json")):
            self.journal(unquote(path.stem))
        return self._journals

    def journal(self, name: str) -> Journal:
        if name not in self._journals:
            path = self._journal_path(name)
            try:
                journal = journal_from_record(self._load(path, journal_from_format_1) or {})
            except (TypeError, KeyError, AttributeError) as error:
                raise storage.StorageError(f"{path} is missing, or is not a journal ({error}).") from error
            self._journals[name] = self._stored[name] = journal
        return self._journals[name]

    def logs(self, name: str) -> dict[str, str]:
        return {path.stem: (storage.load(path, _LOG_FORMAT) or {})["log"] for path in self._logs(name).glob("*.json")}

    def save_rollout(self, rollout: Rollout) -> None:
        if self.rollout() != rollout:
            self._save(self._folder / "rollout.json", vars(rollout))

    def put(self, journal: Journal) -> Journal:
        """For this call alone, unless it is saved later."""
        self._journals[journal.name] = journal
        return journal

    def save(self, journal: Journal) -> Journal:
        if self._stored.get(journal.name) != journal:
            self._save(self._journal_path(journal.name), journal_to_record(journal))
            self._stored[journal.name] = journal
        return self.put(journal)

    def save_log(self, name: str, step: str, log: str) -> None:
        self._write(self._logs(name) / f"{step}.json", {"log": log}, _LOG_FORMAT)

    def drop_logs(self, name: str) -> None:
        """And the evidence that holds them."""
        for folder in (self._logs(name), self._evidence(name)):
            shutil.rmtree(folder, ignore_errors=True)

    def seen(self) -> dict[str, Any]:
        """By node. Nothing is decided by it, and the next runs fill it again, so it needs no spare."""
        try:
            return dict((storage.load(self._folder / "seen.json", _SEEN_FORMAT) or {}).get("nodes", {}))
        except storage.DamagedError:
            return {}

    def save_seen(self, nodes: dict[str, Any]) -> None:
        if not self._read_only:
            self._write(self._folder / "seen.json", {"nodes": nodes}, _SEEN_FORMAT)

    def notices(self) -> dict[str, Any] | None:
        """Nothing is decided by it, so it has no spare: after damage, events are counted from then on."""
        try:
            return storage.load(self._folder / "notices.json", _NOTICES_FORMAT)
        except storage.DamagedError:
            return None

    def save_notices(self, notices: dict[str, Any]) -> None:
        if not self._read_only and self.notices() != notices:
            self._write(self._folder / "notices.json", notices, _NOTICES_FORMAT)

    def outages(self) -> dict[str, Any]:
        """Nothing is decided by it, so it has no spare."""
        try:
            return storage.load(self._folder / "outages.json", _OUTAGES_FORMAT) or {}
        except storage.DamagedError:
            return {}

    def save_outages(self, outages: dict[str, Any]) -> None:
        if not self._read_only:
            self._write(self._folder / "outages.json", outages, _OUTAGES_FORMAT)

    def peers(self, hardware: str) -> Record:
        return self._load_peers(self._peers_path(hardware))[1]

    def all_peers(self) -> dict[str, Record]:
        """By hardware."""
        return dict(self._load_peers(path) for path in sorted(self._folder.glob("peers/[!.]*.json")))

    def save_peers(self, hardware: str, record: Record) -> None:
        if self.peers(hardware) != record:
            self._save(self._peers_path(hardware), {"hardware": hardware, **record.to_dict()})

    def evidence_sizes(self) -> dict[str, dict[int, int]]:
        """In bytes, by node and by the time of its failure."""
        sizes: dict[str, dict[int, int]] = {}
        for path in self._folder.glob("evidence/*/[0-9]*.json"):
            with contextlib.suppress(FileNotFoundError, ValueError):  # a reader has no lock
                at, size = int(path.stem), path.stat().st_size
                sizes.setdefault(unquote(path.parent.name), {})[at] = size
        return sizes

    def evidence(self, name: str, at: int) -> dict[str, Any]:
        return storage.load(self._evidence(name) / f"{at}.json", _EVIDENCE_FORMAT) or {}

    def save_evidence(self, name: str, at: int, packed: str) -> None:
        self._evidence(name).parent.mkdir(0o700, exist_ok=True)
        self._write(self._evidence(name) / f"{at}.json", {"packed": packed}, _EVIDENCE_FORMAT)

    def drop_evidence(self, name: str, at: int) -> None:
        (self._evidence(name) / f"{at}.json").unlink()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def _peers_path(self, hardware: str) -> Path:
        return self._folder / "peers" / f"{hashlib.sha256(hardware.encode()).hexdigest()[:16]}.json"

    def _load_peers(self, path: Path) -> tuple[str, Record]:
        stored = self._load(path, dict)
        try:
            return str((stored or {}).get("hardware")), load_record(stored)
        except RecordError as error:
            raise storage.StorageError(f"{path}: {error} Move it away, and later nodes fill a new one.") from error

    def _evidence(self, name: str) -> Path:
        return self._folder / "evidence" / _file_name(name)

    def _logs(self, name: str) -> Path:
        return self._folder / "logs" / _file_name(name)

    def _spare(self, path: Path) -> Path:
        return self._folder / "spare" / path.relative_to(self._folder)

    def _journal_path(self, name: str) -> Path:
        return self._folder / "nodes" / f"{_file_name(name)}.json"

    def _load(self, path: Path, from_format_1: storage.Upgrade) -> dict[str, Any] | None:
        try:
            return storage.load(path, FORMAT, {1: from_format_1})
        except storage.DamagedError:
            spare = storage.load(self._spare(path), FORMAT, {1: from_format_1})
            if spare is None:
                raise
        if not self._read_only:
            self._write(path, spare)
            self.repairs.append(f"{path} was damaged, and has been restored from its spare copy")
        return spare

    def _save(self, path: Path, record: dict[str, Any]) -> None:
        if not self._read_only:
            self._write(self._spare(path), record)  # first, so that it is never the older one
            self._write(path, record)

    def _write(self, path: Path, record: dict[str, Any], format_version: int = FORMAT) -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        storage.save(path, format_version, record)


def _file_name(name: str) -> str:
    return quote(name, safe="")
