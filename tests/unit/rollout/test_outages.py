"""Nodes that others take out of service during a rollout, after their update or without it."""

import pytest

from tests.unit.rollout.test_status import Controller
from tests.unit.rollout.words import HOUR, A, B, C, D


@pytest.fixture
def taken_out(tmp_path):
    def read(fleet):
        controller = Controller(fleet, tmp_path)
        read.said = controller.status()
        sides = controller.report["outages"]
        return [{each["name"]: each["is_out"] for each in sides[side]["taken_out"]} for side in sides]

    return read


def test_both_sides_are_counted_since_the_rollout_began(new_fleet, release, taken_out, tmp_path):
    fleet = new_fleet(4, release=release)
    fleet.drain(D, "fan swap")
    fleet.clock.advance(HOUR)
    fleet.play(limit=[A, B])
    assert (taken_out(fleet), "none after the update, and none without it" in taken_out.said) == ([{}, {}], True)
    fleet[A].set_fault("epilog")
    fleet.submit(A, 10)
    fleet.drain(C, "NHC: <b>Xid 79")
    fleet.clock.advance(HOUR)
    assert taken_out(fleet) == [{A: True}, {C: True}]
    assert f"1 ({A}) after the update, and 1 ({C}) without it. Nodes with it now: 2; without: 2." in taken_out.said
    assert "NHC: &lt;b&gt;Xid 79" in (tmp_path / "report.html").read_text()


def test_what_a_poll_saw_stays_once_for_each_side_until_a_new_rollout(new_fleet, taken_out):
    fleet = new_fleet(2)
    fleet.play(limit=[A])
    for reason in ("NHC: first " + "x" * 900, "NHC: second"):
        fleet.drain(B, reason)
        fleet.play(limit=[A])
        fleet.resume(B)
    fleet.play()
    assert taken_out(fleet) == [{}, {B: False}]
    fleet.drain(B, "NHC: third")
    fleet.play()
    fleet.resume(B)
    assert taken_out(fleet) == [{B: False}, {B: False}]
    stored = (fleet.host.folder / "outages.json").read_text()
    assert (len(stored) < 500, "first" in stored, "second" in stored) == (True, True, False)
    fleet.play(version="590")
    assert taken_out(fleet) == [{}, {}]


def test_our_own_drains_never_count(new_fleet, taken_out):
    fleet = new_fleet(4)
    fleet.drain(D, "Kill task failed")
    fleet[D].set_fault("check_crashes")
    fleet[B].set_fault("unhealthy")
    fleet.submit(C, 5 * HOUR, minutes=0)
    fleet.clock.advance(HOUR)
    fleet.play(limit=[A])
    run = fleet.play(wait=False, max_unavailable=3, max_failures=3, use_reservations=False)
    assert run.outcomes == ["current", "held", "waiting", "refused"]
    assert all("DRAIN" in fleet.state(name) for name in (B, C, D))
    assert taken_out(fleet) == [{}, {}]
