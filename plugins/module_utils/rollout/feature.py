"""Keep a Slurm feature that names each node's driver.

Once it has been set up, every run keeps it true, with or without the setting: a feature that lies is worse than none.
"""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from pathlib import Path

from .. import storage
from ..slurm import features
from ..slurm.client import SlurmError
from ..slurm.features import Table
from . import seen
from .context import Context, RolloutError
from .model import Journal

REMOVE = "remove"
# Up to 23.02 the first follows a reconfigure. Since then slurmctld starts anew for one, which pulls the second.
_TRIGGERS = ("reconfig", "primary_slurmctld_resumed_operation")
_PLACES = {"{branch}": "[0-9]+", "{version}": r"[0-9]+(?:\.[0-9]+)+"}
_VERSION = re.compile(_PLACES["{version}"])


def parse_pattern(text: str) -> str:
    if text == REMOVE:
        return text
    if not any(place in text for place in _PLACES):
        raise ValueError(f"{text!r} has neither {{branch}} nor {{version}} in it, as nvidia{{branch}} has.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]{0,63}", features.feature_name(text, "580.65.06")):
        raise ValueError(
            f"{text!r} is no name for a feature. Begin with a letter, and use letters, digits, _, . and -."
        )
    return text


def set_up(context: Context) -> None:
    """Before a run does anything else. Raises RolloutError if the feature could not be kept true."""
    stored = _stored(context)
    pattern = context.settings.feature or (stored.pattern or REMOVE if stored else REMOVE)
    if pattern == REMOVE:
        if stored and not context.read_only:
            _remove(context, stored)
        return
    table = replace(stored or Table(), pattern=pattern, slurm_bin=_slurm_bin(context))
    _require_that_it_is_ours_alone(context, table)
    if not context.read_only:
        _install(context)
        _save(context, table, stored)


def keep(context: Context, name: str | None = None, make_sure: bool = True) -> None:
    """For one node, or for all. Without `make_sure`, Slurm is asked only if a driver has changed."""
    stored = None if context.read_only else _stored(context)
    if not stored:
        return
    sightings = context.store.seen()
    journals = {name: context.store.journal(name)} if name else context.store.journals()
    drivers = dict(stored.drivers)
    for each in [name] if name else {*journals, *sightings}:
        known = _last_known(journals.get(each), sightings.get(each, {}))
        if known and known[0] >= drivers.get(each, known)[0]:
            drivers[each] = known
    table = _save(context, replace(stored, drivers=drivers), stored)
    if make_sure or table != stored:
        features.apply(context.slurm, table, [context.slurm.node(name)] if name else context.slurm.nodes().values())


def _last_known(journal: Journal | None, stored: seen.Seen) -> tuple[int, str | None] | None:
    """From an install or a reboot until the next look at the node, nobody knows which driver it will run."""
    sighting = seen.latest(journal, stored).get("driver")
    changes = _times_of_change(journal) if journal else []
    if changes and (not sighting or max(changes) >= sighting["at"]):
        return max(changes), None
    if not sighting:
        return None
    return sighting["at"], sighting["value"] if _VERSION.fullmatch(sighting["value"] or "") else None


def _times_of_change(journal: Journal) -> list[int]:
    installs = [journal.results.get(step, {}) for step in ("install", "rollback_install") if journal.needs_change]
    return [
        *(result["at"] for result in installs if "at" in result and (result["passed"] or result.get("changed"))),
        *(event["at"] for event in journal.events if event["step"] in ("reboot", "rollback_reboot")),
    ]


def _require_that_it_is_ours_alone(context: Context, table: Table) -> None:
    plugins = context.config.get("NodeFeaturesPlugins")
    if plugins:
        raise RolloutError(
            f"driver_update_feature cannot be kept true with NodeFeaturesPlugins={plugins}, under which Slurm keeps "
            f"an old feature active. Run with driver_update_feature={REMOVE}, and then leave the setting out."
        )
    shape = re.escape(table.pattern)
    for place, expression in _PLACES.items():
        shape = shape.replace(re.escape(place), expression)
    for node in context.slurm.nodes().values():
        ours = table.given if node.name in table.drivers else ()
        theirs = [name for name in node.features if re.fullmatch(shape, name) and name not in ours]
        if theirs and node.gpus:
            raise RolloutError(
                f"{node.name} has the feature {theirs[0]}, which fits driver_update_feature and is not from us. "
                "Take it out of slurm.conf and run `scontrol reconfigure`, or choose another pattern."
            )


def _install(context: Context) -> None:
    path, content = storage.trusted_folder(_folder(context)) / features.PROGRAM, features.program()
    if not path.exists() or path.read_bytes() != content:
        storage.write_atomically(path, content, 0o755)
    user, present = _slurm_user(context), context.slurm.triggers(path)
    try:
        if set(present) != set(_TRIGGERS):
            context.slurm.try_trigger(path, user)
        for event in _TRIGGERS:
            if event not in present:
                context.slurm.set_trigger(event, path, user)
    except SlurmError as error:
        raise RolloutError(
            f"driver_update_feature needs slurmctld to run {path} as {user} after each restart, but {error}. "
            "Make driver_update_slurm_host the machine that runs slurmctld, and let that user run the file."
        ) from error


def _remove(context: Context, stored: Table) -> None:
    """The table goes last, so that the next run carries on if this one is killed."""
    folder = _folder(context)
    features.apply(context.slurm, _save(context, replace(stored, pattern=""), stored), context.slurm.nodes().values())
    for number in context.slurm.triggers(folder / features.PROGRAM).values():
        context.slurm.clear_trigger(number, _slurm_user(context))
    for name in (features.PROGRAM, features.TABLE):
        (folder / name).unlink(missing_ok=True)


def _save(context: Context, table: Table, stored: Table | None) -> Table:
    """Before Slurm is told, so that a name is never taken for the site's own."""
    table = replace(table, given=sorted({*table.given, *filter(None, map(table.feature_of, table.drivers))}))
    if table != stored:
        storage.save(_folder(context) / features.TABLE, features.FORMAT, vars(table), 0o644)
    return table


def _stored(context: Context) -> Table | None:
    return features.load(_folder(context))


def _folder(context: Context) -> Path:
    """Beside the rollout's, which only root may enter."""
    return Path(f"{Path(context.settings.state_dir)}-features")


def _slurm_user(context: Context) -> str:
    return context.config["SlurmUser"].partition("(")[0]


def _slurm_bin(context: Context) -> str | None:
    """A trigger has slurmctld's PATH, and not ours."""
    found = shutil.which("scontrol", path=context.settings.slurm_env.get("PATH"))
    return context.settings.slurm_bin or (str(Path(found).parent) if found else None)
