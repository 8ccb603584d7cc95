import time
from datetime import datetime, timezone

import pytest
import yaml
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.durations import parse_duration
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.times import (
    parse_moment,
    require_lasting_window,
    resolve_window,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st


def at(text):
    return text and int(datetime.fromisoformat(f"2027-03-{text}").replace(tzinfo=timezone.utc).timestamp())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        (90, 90),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("20 min", 1200),
        ("45 mins", 2700),
        ("2 hrs", 7200),
        ("01:30:00", 5400),
        ("1-00:00:10", 86410),
        ("1 hr 5 secs", 3605),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("start", "end", "now", "opens", "closes"),
    [
        ("22:00Z", "06:00Z", "10 12:00", "10 22:00", "11 06:00"),
        ("22:00Z", "06:00Z", "11 03:00", "10 22:00", "11 06:00"),
        ("22:00Z", "4h", "11 01:00", "10 22:00", "11 02:00"),
        ("22:00Z", "4h", "11 02:00", "11 22:00", "12 02:00"),
        (None, "06:00Z", "10 12:00", None, "11 06:00"),
        (None, "4h", "10 12:00", None, "10 16:00"),
        ("06:00Z", None, "10 12:00", "11 06:00", None),
        ("2h", "1h", "10 12:00", "10 14:00", "10 15:00"),
        ("2027-03-20T08:00+02:00", "18:00 UTC", "10 12:00", "20 06:00", "20 18:00"),
        ("22:00Z", "2027-03-21T06:00Z", "10 12:00", "20 22:00", "21 06:00"),
        ("22:00Z", "2027-03-11T06:00Z", "10 12:00", "10 22:00", "11 06:00"),
        (None, "2027-03-01T06:00Z", "10 12:00", None, "01 06:00"),
        ("now", "4h", "10 12:00", "10 12:00", "10 16:00"),
        ("now+1h", "now + 4 hours", "10 12:00", "10 13:00", "10 16:00"),
        ("10pm UTC", "12:30 AM UTC", "10 12:00", "10 22:00", "11 00:30"),
        ("20:00Z", "24:00Z", "10 12:00", "10 20:00", "11 00:00"),
        ("22:00 UTC-06:00", "1h", "10 12:00", "11 04:00", "11 05:00"),
        ("2027-03-20 UTC", "2027-03-22 UTC", "10 12:00", "20 00:00", "22 00:00"),
        # The 10th is a Wednesday.
        ("Sat 08:00Z", "10h", "10 12:00", "13 08:00", "13 18:00"),
        ("Sat 08:00Z", "18:00Z", "13 19:00", "20 08:00", "20 18:00"),
        ("saturday, 08:00Z", "Mon 06:00Z", "14 12:00", "13 08:00", "15 06:00"),
        ("22:00Z", "Sun 06:00Z", "10 12:00", "13 22:00", "14 06:00"),
        ("Sat 2027-03-20 08:00Z", None, "10 12:00", "20 08:00", None),
        # The clocks go forward in this night.
        ("22:00 Europe/Berlin", "06:00 Europe/Berlin", "27 12:00", "27 21:00", "28 04:00"),
    ],
)
def test_windows(start, end, now, opens, closes):
    assert resolve_window(start, end, at(now)) == (at(opens), at(closes))


def test_a_window_must_end_after_it_starts():
    with pytest.raises(ValueError, match="before it starts"):
        resolve_window("2027-03-02T06:00Z", "2027-03-01T06:00Z", 0)


def test_a_time_that_yaml_has_already_read_keeps_its_zone():
    text = parse_moment(yaml.safe_load("2027-03-10T08:00:00+02:00"))
    assert resolve_window(text, None, 0) == (at("10 06:00"), None)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("22:00", "without quotes"),
        ("03/06/2027", "not a time"),
        ("on", "not a time"),
        ("'01:30 pm x'", "time zone"),
        ("22:00-06:00", "both ends"),
        ("Fri 2027-03-06", "is a Saturday"),
        ("month", "no day of the week"),
        ("'2027-02-30'", "not a time"),
        ("'25:00'", "not a time"),
        ("06:00 EST", "time zone"),
    ],
)
def test_an_ambiguous_time_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_moment(yaml.safe_load(typed))


@settings(derandomize=True, deadline=None, database=None)
@given(st.times(), st.times(), st.integers(1_700_000_000, 1_900_000_000))
def test_a_daily_window_is_open_now_or_is_the_next(start, end, now):
    assume(f"{start:%H:%M}" != f"{end:%H:%M}")
    opens, closes = resolve_window(f"{start:%H:%M}Z", f"{end:%H:%M}Z", now)
    assert 0 < closes - opens <= 86400
    assert 0 < closes - now <= 86400


@pytest.mark.parametrize(("start", "end"), [("4h", "2h"), ("22:00", None)])
def test_a_timer_cannot_have_a_start_that_moves_with_it(start, end):
    with pytest.raises(ValueError, match="ahead of every pass"):
        require_lasting_window(start, end)


@pytest.mark.parametrize(
    ("start", "end"), [(None, "06:00"), (None, "4h"), (None, "Sun 06:00"), ("now", "06:00"), ("22:00", "now+4h")]
)
def test_a_timer_cannot_have_an_end_that_moves_with_it(start, end):
    with pytest.raises(ValueError, match="would never close"):
        require_lasting_window(start, end)


@pytest.mark.parametrize(
    ("start", "end"),
    [(None, "2027-03-11T06:00Z"), ("22:00Z", "06:00Z"), ("Wed 22:00Z", "8h"), ("2027-03-10T22:00Z", "06:00Z")],
)
def test_a_window_that_a_timer_may_have_is_closed_after_its_end(start, end):
    require_lasting_window(start, end)
    assert resolve_window(start, end, at("11 05:00"))[1] == at("11 06:00")
    opens, closes = resolve_window(start, end, at("11 07:00"))
    assert not (opens or 0) <= at("11 07:00") < closes


@pytest.mark.parametrize(("start", "end"), [("22:00Z", "48h"), ("08:00Z", "08:00Z"), ("Sat 08:00Z", "7d")])
def test_a_window_that_repeats_must_close_in_between(start, end):
    with pytest.raises(ValueError, match="always open"):
        resolve_window(start, end, at("10 12:00"))


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


def test_a_time_with_no_zone_is_the_controllers_unless_the_other_end_says_otherwise(in_berlin):
    assert resolve_window(parse_moment(yaml.safe_load("2027-03-20")), None, 0) == (at("19 23:00"), None)
    assert resolve_window("22:00 Europe/Berlin", "06:00", at("10 12:00")) == (at("10 21:00"), at("11 05:00"))
    with pytest.raises(ValueError, match="Give both ends a zone"):
        resolve_window("22:00 Asia/Tokyo", "06:00", at("10 12:00"))


PIECES = ["now", "+", "-", " ", "4h", "Sat", "2027-03-06", "9999-12-31", "T", "08", ":30", "24:00", "pm", "Z", "a/b"]
MOMENTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(MOMENTS, st.sampled_from(["4h", "06:00", "Sun", "now+1h", "2027-03-20"]))
def test_any_text_is_a_window_or_a_clear_error(one, other):
    for start, end in ((one, other), (other, one)):
        try:
            opens, closes = resolve_window(parse_moment(start), parse_moment(end), at("10 12:00"))
        except ValueError as error:
            assert "window" in str(error) or "Write" in str(error) or "time zone" in str(error)
        else:
            assert opens < closes
