"""Which events the site's hook hears, on the in-process Slurm."""

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout import notices
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.context import Context, Run
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.model import PREVIOUS, RUNNING, Journal, Rollout
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.store import Store
from ansible_collections.gpufleet.driver.plugins.plugin_utils.run import notify

from tests.unit.rollout.words import HOUR, MINUTE, NEW, OLD, A, B, C


class Hook(list):
    trouble = None

    def __call__(self, event):
        if not self.trouble:
            self.append(event)
        return self.trouble

    def __bool__(self):
        return True

    def news(self):
        heard = [f"{event['node']} {event['outcome']}" if event["node"] else event["kind"] for event in self]
        self.clear()
        return heard


@pytest.fixture
def hook():
    return Hook()


def test_a_rollout_over_many_passes_of_a_timer_tells_each_thing_once(new_fleet, hook):
    fleet = new_fleet(2)
    fleet[A].set_fault("ddp_lazy", "570")
    fleet.submit(B, seconds=HOUR, minutes=70)
    for _pass in range(8):
        run = fleet.play(hook=hook, wait=False)
        fleet.clock.advance(15 * MINUTE)
    assert [event["message"] for event in hook] == [
        "The driver update to 580 has started on 2 nodes.",
        f"In the driver update to 580, {A} passed and serves on driver {NEW}.",
        f"In the driver update to 580, {B} passed and serves on driver {NEW}.",
        "The driver update to 580 has finished. Nodes: 2 updated.",
    ]
    assert (len({event["id"] for event in hook}), len({tuple(sorted(event)) for event in hook})) == (4, 1)
    assert (run.writes, any(event["needs_attention"] for event in hook)) == (0, False)


def test_a_stop_is_told_once_and_so_is_the_next_one(new_fleet, hook):
    fleet = new_fleet(2)
    for name in (A, B):
        fleet[name].set_fault("nvlink_down", "580")
    for _pass in range(2):
        fleet.play(hook=hook)
    hook.sort(key=lambda event: event["kind"] == "stopped")  # it may come while the node is still on its way back
    assert hook[1]["message"].startswith(
        f"In the driver update to 580, {A} was rolled back and serves on driver {OLD}: "
    )
    assert hook[2]["message"].startswith(
        f"The driver update to 580 has stopped: the update failed on {A}. "
        "Find the cause, then run with driver_update_reset=true. Nodes: 1 "
    )
    assert [event["needs_attention"] for event in hook] == [False, True, True]
    assert hook.news() == ["started", f"{A} rolled_back", "stopped"]
    fleet.play(hook=hook, reset=True)
    assert sorted(hook.news()) == [f"{A} rolled_back", "started", "stopped"]


def test_a_last_node_that_stops_the_rollout_does_not_finish_it(fleet, hook):
    fleet[A].set_fault("nvlink_down", "580")
    fleet.play(hook=hook)
    assert sorted(hook.news()) == [f"{A} rolled_back", "started", "stopped"]


def test_a_node_with_the_incidents_fault_is_certified_updated_and_rolled_back(fleet, hook):
    fleet[A].set_fault("ddp_lazy", "570")
    for playbook in ("certify", "update", "rollback"):
        fleet.play(playbook, hook=hook, accept_eager=True)
    assert [event["subject"] for event in hook] == [
        "The certification has started on 1 node",
        f"In the certification, {A} passed and serves on driver {OLD} with EAGER",
        "The certification has finished",
        "The driver update to 580 has started on 1 node",
        f"In the driver update to 580, {A} passed and serves on driver {NEW}",
        "The driver update to 580 has finished",
        "The driver update to 580 has stopped",  # or its timer would undo the rollback
        "The rollback has started on 1 node",
        f"In the rollback, {A} passed and serves on driver {OLD} with EAGER",
        "The rollback has finished",
    ]
    assert hook[1]["message"].endswith("with EAGER, without which DDP fails.")
    assert hook[1]["message"].count("EAGER") == 1
    hook.clear()
    for _pass in range(2):
        fleet.play(hook=hook, wait=False)
    assert hook.news() == []


def test_an_abort_is_a_stop(fleet, hook):
    fleet.submit(A, seconds=HOUR, minutes=70)
    fleet.play(hook=hook, wait=False)
    fleet.play("abort", hook=hook)
    assert (hook[-1]["cause"], hook.news()) == ("it was aborted", ["started", "stopped"])


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [("nvlink_down", "held"), ("no_torch", "refused"), ("site_objects", "refused"), ("no_way_in", "skipped")],
)
def test_a_node_that_each_pass_looks_at_again_is_news_only_when_it_changes(new_fleet, hook, fault, outcome):
    fleet = new_fleet(2)
    options = {"hook": hook, "wait": False, "before_take_tasks": True, "max_unavailable": 2}
    fleet[B].set_fault(fault)
    fleet.play(**options)
    assert hook[-1]["needs_attention"]
    assert sorted(hook.news()) == ["finished", f"{A} updated", f"{B} {outcome}", "started"]
    for _pass in range(3):
        fleet.play(**options)
    assert hook.news() == []
    fleet[B].repair(fault)
    fleet.play(**options)
    assert hook.news() == ([f"{B} updated"] if outcome == "held" else ["started", f"{B} updated", "finished"])


def test_what_happened_before_there_was_a_hook_is_no_news(new_fleet, hook):
    fleet = new_fleet(3)
    fleet.play(limit=[A, B])
    fleet.play(hook=hook)
    assert hook.news() == ["started", f"{C} updated", "finished"]


def test_no_kill_loses_an_event_and_only_one_during_the_hook_repeats_it(new_fleet):
    def trial(kill_at_write):
        fleet, hook = new_fleet(), Hook()
        run = fleet.play(hook=hook, kill_at_write=kill_at_write)
        fleet.play(hook=hook)
        once = Hook({event["id"]: event for event in hook}.values())
        assert once.news() == ["started", f"{A} updated", "finished"], kill_at_write
        return run.writes, len(hook) - 3

    writes = trial(None)[0]
    assert {trial(write)[1] for write in (*range(0, writes - 8, 9), *range(writes - 8, writes))} == {0, 1}


def test_two_runs_at_once_share_the_events(new_fleet, hook):
    fleet = new_fleet(3)
    for controller in ("here", "there"):
        fleet.start(hook=hook, controller=controller)
    fleet.finish_all()
    assert sorted(hook.news()) == ["finished", *(f"{name} updated" for name in (A, B, C)), "started"]


def test_a_failing_hook_costs_no_node_and_hears_it_all_later(fleet, hook):
    hook.trouble = "failed: no route"
    run = fleet.play(hook=hook)
    assert (run.outcomes, run.error) == (["updated"], None)
    assert "failed: no route. It will be tried again for: The driver update to 580 has started" in run.said[0]
    hook.trouble = None
    fleet.play(hook=hook)
    assert sorted(hook.news()) == ["finished", f"{A} updated", "started"]


def test_an_event_that_the_hook_chokes_on_is_given_up_and_blocks_no_other(fleet, hook):
    def choking(event):
        return "failed" if event["kind"] == "started" else hook(event)

    said = [line for _pass in range(6) for line in fleet.play(hook=choking).said]
    assert (hook.news(), len(said), "last try" in said[-1]) == ([f"{A} updated", "finished"], notices.MOST_TRIES, True)


def test_a_full_outbox_keeps_what_matters_most_and_says_so(new_fleet, hook, monkeypatch):
    monkeypatch.setattr(notices, "_LONGEST_OUTBOX", 2)
    fleet, hook.trouble = new_fleet(2), "failed"
    assert any("dropped" in line for line in fleet.play(hook=hook).said)
    hook.trouble = None
    fleet.play(hook=hook)
    assert sorted(hook.news()) == ["finished", "started"]


def test_nothing_is_stored_without_a_hook_or_in_check_mode(fleet, hook):
    assert (fleet.play(hook=hook, check_mode=True).writes, hook.news()) == (0, [])
    fleet.play()
    assert not (fleet.host.folder / "notices.json").exists()


def test_a_damaged_file_stops_nothing(fleet, hook):
    (fleet.host.folder / "notices.json").write_text("{")
    assert (fleet.play(hook=hook).outcomes, len(hook)) == (["updated"], 3)


class Journals:
    """Set by hand, for what one run after another finds."""

    def __init__(self, folder):
        self.store, self.now = Store(folder, read_only=False), 100
        self.hear()

    def context(self, run="1"):
        settings = type("Settings", (), {"notify_tasks": "hook.yml"})
        return Context(settings, Run(run, "here"), self.store, None, now=self.now)

    def set(self, name, target, outcome, **more):
        self.now += 1
        events = [{"at": self.now, "step": outcome, "text": ""}]
        self.store.put(Journal(name, name, target, outcome=outcome, events=events, accepted_version=OLD, **more))

    def hear(self):
        calls, hook = {"next_notice": notices.next_notice, "settle_notice": notices.settle}, Hook()
        notify.hand_over(lambda call, request: calls[call](self.context(), **request), hook, print, closing=True)
        return [event["message"] for event in hook]


@pytest.mark.parametrize(
    ("target", "purpose", "name"), [(RUNNING, "certify", "certification"), (PREVIOUS, "rollback", "rollback")]
)
def test_the_other_purposes_have_their_own_words_nodes_and_stop(tmp_path, target, purpose, name):
    journals = Journals(tmp_path)
    journals.store.save_rollout(Rollout(stopped="the update failed"))
    journals.hear()
    for node in (A, B, B):
        journals.set(node, target, "waiting")
        assert journals.hear() == [f"The {name} has started on 1 node."]
        journals.set(node, target, "validated")
        assert journals.hear() == [
            f"In the {name}, {node} passed and serves on driver {OLD}.",
            f"The {name} has finished. Nodes: 1 validated.",
        ]
    journals.set(A, target, "held", cause="GPU 1 is\n\x1b[2Jgone, token=abc", action="Mend it.")
    journals.store.save_rollout(Rollout(stopped="the update failed", stopped_others={purpose: f"it failed on {A}"}))
    held, stopped = journals.hear()[1:]
    assert held == f"In the {name}, {A} is held out of service: GPU 1 is  [2Jgone, token=[redacted]. Mend it."
    assert stopped.startswith(f"The {name} has stopped: it failed on {A}.")


def test_an_event_that_one_run_has_claimed_is_not_anothers_until_the_claim_ends(tmp_path):
    journals = Journals(tmp_path)
    journals.set(A, "580", "waiting")
    claimed = notices.next_notice(journals.context("1"), closing=True)["event"]
    assert notices.next_notice(journals.context("2"), closing=True)["event"] is None
    journals.now += HOUR
    assert notices.next_notice(journals.context("2"), closing=True)["event"] == claimed
