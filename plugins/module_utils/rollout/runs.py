"""Which runs have begun and not ended, and the limits of the last one. Only status.yml and the report go by this."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from .. import storage
from .context import Context

_FORMAT = 1
_SIGN_OF_LIFE_EVERY = 60
_LONGEST_SILENCE = 900
# status.yml has its own way to Slurm, and that may hold secrets.
_NOT_KEPT = ("slurm_bin", "slurm_env", "state_dir", "reset")


def note(context: Context, ended: bool) -> None:
    stored, run = _load(context), context.run
    runs = {each: entry for each, entry in stored["runs"].items() if each != run.id and _is_heard(context, each, entry)}
    if not ended:
        runs[run.id] = {"process": run.process, "at": context.now}
    settings = {key: value for key, value in vars(context.settings).items() if key not in _NOT_KEPT}
    _save(context, {"runs": runs, "ended_at": context.now if ended else stored["ended_at"], "settings": settings})


def hear(context: Context) -> None:
    """Any call is a sign that its run is alive. No trouble with this may disturb a node's journey."""
    with contextlib.suppress(OSError, storage.StorageError):
        stored = _load(context)
        entry = stored["runs"].get(context.run.id)
        if entry and context.now >= entry["at"] + _SIGN_OF_LIFE_EVERY:
            entry["at"] = context.now
            _save(context, stored)


def unended(context: Context) -> dict[str, dict[str, Any]]:
    """By id. A run that is `superseded` has given no sign of life since another one ended."""
    stored = _load(context)
    return {
        run: {
            "process": entry["process"],
            "heard": _is_heard(context, run, entry),
            "superseded": entry["at"] <= stored["ended_at"],
        }
        for run, entry in stored["runs"].items()
    }


def last_settings(context: Context) -> dict[str, Any]:
    return {key: value for key, value in _load(context)["settings"].items() if key in vars(context.settings)}


def _is_heard(context: Context, run: str, entry: dict[str, Any]) -> bool:
    """A run that is busy with a long step is silent, but has a claim on the node."""
    poll_interval = last_settings(context).get("poll_interval", 0)
    if context.now < entry["at"] + _LONGEST_SILENCE + poll_interval:
        return True
    journals = context.store.journals().values()
    return any(each.lease and each.lease["run"] == run and context.is_leased(each) for each in journals)


def _path(context: Context) -> Path:
    return Path(context.settings.state_dir) / "runs.json"


def _load(context: Context) -> dict[str, Any]:
    """The next run fills it again, so it needs no spare."""
    try:
        stored = storage.load(_path(context), _FORMAT)
    except storage.DamagedError:
        stored = None
    return {"runs": {}, "ended_at": 0, "settings": {}, **(stored or {})}


def _save(context: Context, record: dict[str, Any]) -> None:
    if not context.read_only:
        storage.save(_path(context), _FORMAT, record)
