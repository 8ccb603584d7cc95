"""A node's list of changes, from its preflight, and what forbids them."""

from __future__ import annotations

from typing import Mapping

from ..findings import Finding
from ..versions import satisfies
from .model import Change, Journal
from .results import Result
from .settings import NodeSettings


def changes_of(journal: Journal, host: NodeSettings, preflight: Mapping[str, Result]) -> list[Change]:
    packages = preflight.get("packages")
    if packages and packages["passed"]:
        ours = _from_our_plan(packages, host)
    else:
        ours = [_by_the_sites_tasks(journal, host, preflight["info"].get("driver_version"))]
    return [*ours, *_sites_own(journal, host)]


def _from_our_plan(packages: Result, host: NodeSettings) -> list[Change]:
    can_undo, kernel = packages["can_roll_back"] or host.site_rollback, packages.get("kernel")
    driver = Change(
        "driver",
        packages["installed_version"],
        packages["version"],
        is_needed=bool(packages["changes"]),
        can_undo=can_undo,
        plan=packages["plan"],
        packages=packages["changes"],
    )
    if not kernel:
        return [driver]
    return [driver, Change("kernel", kernel["from"], kernel["to"], kernel["from"] != kernel["to"], can_undo)]


def _by_the_sites_tasks(journal: Journal, host: NodeSettings, loaded: str | None) -> Change:
    if journal.purpose == "update":
        is_needed = not satisfies(loaded, host.version or "")
        return Change("driver", loaded, host.version, is_needed, host.site_rollback and loaded is not None)
    update = journal.earlier_update
    wanted = update.before if journal.purpose == "rollback" and update and "driver" in update.changed else loaded
    return Change("driver", loaded, wanted, wanted != loaded, host.site_install)


def _sites_own(journal: Journal, host: NodeSettings) -> list[Change]:
    update, has = journal.earlier_update, journal.site_change
    if journal.purpose == "rollback" and update and "site" in update.changed and host.site_undo:
        return [Change("site", has or "the site's change", None, True, bool(host.site_change))]
    if journal.purpose == "update" and host.site_change:
        is_needed = has != host.site_change or not (update and update.target == journal.target)
        return [Change("site", has, host.site_change, is_needed, host.site_undo or has == host.site_change)]
    return []


def kind_of(journal: Journal, info: Result) -> str:
    """Nodes of one kind share a canary."""
    machine = f"{info.get('gpu_model', '')} on {info.get('os')}"
    if journal.purpose == "certify":
        return f"{machine}, as it is"
    way = "back to" if journal.purpose == "rollback" else "to" if journal.driver.is_needed else "at"
    more = (f" with {change['to']}" for change in journal.other_changes if change["to"])
    return f"{machine} {way} {journal.driver.after}{''.join(more)}"


def no_way_back(journal: Journal, host: NodeSettings) -> Finding | None:
    if journal.purpose == "rollback":
        return _cannot_be_taken_back(journal, host)
    if not (host.site_install and journal.driver.is_needed) or journal.driver.can_undo or host.allow_no_rollback:
        return None
    message = "no driver is loaded to go back to" if host.site_rollback else "the site gives no rollback tasks"
    action = "Set driver_update_rollback_tasks, or driver_update_allow_no_rollback=true."
    return Finding("no_way_back", "fail", message, action)


def _cannot_be_taken_back(journal: Journal, host: NodeSettings) -> Finding | None:
    update, driver = journal.earlier_update, journal.driver
    if update is None:
        return None
    if "site" in update.changed and not host.site_undo and not (host.allow_no_rollback and journal.needs_change):
        message = "its update had a change of the site's own, and no tasks are given to undo that"
        action = "Set driver_update_undo_tasks. With driver_update_allow_no_rollback=true, only its packages go back."
    elif driver.is_needed and not driver.plan and not host.site_rollback:
        message, action = "the site's tasks installed its driver", "Set driver_update_rollback_tasks."
    elif driver.plan and driver.after != update.before:
        message = f"its copies lead to {driver.after}, and before its update it had {update.before}"
        action = f"Update it to {update.before} in the usual way."
    elif "driver" in update.changed and not update.before:
        message, action = "it had no driver before its update", "Update it to the version that you want."
    else:
        return None
    return Finding("no_way_back", "fail", message, action)
