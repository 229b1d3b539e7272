from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from airflow_ddl_provider import Subscription
from airflow_ddl_provider.model.load_window import parse_window


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("22:00-06:00 Europe/Oslo", "22:00-06:00 Europe/Oslo"),
        (" 22.00 \u2013 6.00, europe/oslo\n", "22:00-06:00 Europe/Oslo"),
        ("10pm to 6:30 AM America/New York", "22:00-06:30 America/New_York"),
        ("12am-12pm (utc)", "00:00-12:00 UTC"),
        ("22-6 America/Anchorage", "22:00-06:00 America/Anchorage"),
        ("2200-2400 UTC-03:30", "22:00-24:00 UTC-03:30"),
        ("24:00:00-05:00:00 +02", "00:00-05:00 UTC+02:00"),
    ],
)
def test_a_window_is_read_as_people_type_it(typed, meant):
    assert str(parse_window(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("", "two times of day and a time zone"),
        ("at night", "two times of day and a time zone"),
        ("22:00-06:00", "must end with a time zone"),
        ("10 pm-6 am", "must end with a time zone"),
        ("25:00-06:00 UTC", "25:00, which is no time of day"),
        ("22:60-06:00 UTC", "22:60, which is no time of day"),
        ("10-6am UTC", "after both times"),
        ("06:00-06:00 UTC", "begins when it ends"),
        ("22:00-06:00 Oslo", "Did you mean Europe/Oslo"),
        ("22:00-06:00 Europe/Olso", "Did you mean Europe/Oslo"),
        ("22:00-06:00 Europe", "not a time zone"),
    ],
)
def test_a_mistake_fails_at_parse_time(typed, words):
    with pytest.raises(ValidationError, match=rf"load_window\n.*{words}"):
        Subscription(name="s", source_conn_id="a", target_conn_id="b", tables=["*"], load_window=typed)


@pytest.mark.parametrize(
    ("opens", "hours"),
    [("2026-01-10 21:00", 8), ("2026-07-10 20:00", 8), ("2026-03-28 21:00", 7), ("2026-10-24 20:00", 9)],
)
def test_a_window_follows_the_clocks_through_daylight_saving(opens, hours):
    window, opens, second = parse_window("22:00-06:00 Europe/Oslo"), utc(opens), timedelta(seconds=1)
    closes = opens + timedelta(hours=hours)
    assert [window.is_open(at) for at in (opens - second, opens, closes - second, closes)] == [False, True, True, False]
    assert window.next_opening(opens - timedelta(hours=9)) == window.open_since(closes - second) == opens


def test_a_window_in_a_skipped_hour_opens_the_next_night_and_a_whole_day_never_closes():
    assert parse_window("02:00-03:00 Europe/Oslo").next_opening(utc("2026-03-28 12:00")) == utc("2026-03-30 00:00")
    always = parse_window("00:00-24:00 UTC")
    assert always.is_open(utc("2026-03-28 23:59")) and always.open_since(utc("2026-03-28 23:59")) is None
