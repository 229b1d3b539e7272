"""What holds a table back, and how the flags of release 0.1.0 become it."""

import json

import pytest

from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.codec import from_json, to_json
from airflow_ddl_provider.model.states import Hold, Listing, Pause, State

FLAGS = {"hidden": False, "pattern": False, "paused": False, "released": False, "marked": None}


@pytest.mark.parametrize(
    ("flags", "hold"),
    [
        ({}, Hold()),
        ({"paused": True}, Hold(pause=Pause.SUSPENDED)),
        ({"paused": True, "released": True}, Hold(pause=Pause.STOPPED)),
        ({"released": True}, Hold(pause=Pause.RELEASED)),
        ({"pattern": True}, Hold(Listing.UNMATCHED)),
        ({"hidden": True, "paused": True, "marked": "error"}, Hold(Listing.HIDDEN, Pause.SUSPENDED, State.ERROR)),
    ],
)
def test_the_flags_of_an_old_record_become_its_hold(flags, hold):
    record = from_json(TableRecord, json.dumps({"name": "main.t", **FLAGS, **flags}))
    assert record.hold == hold
    assert from_json(TableRecord, to_json(record)) == record


def test_a_new_record_that_mentions_an_old_flag_keeps_its_hold():
    record = TableRecord("main.t", cause="paused", hold=Hold(pause=Pause.STOPPED))
    assert from_json(TableRecord, to_json(record)) == record


def test_a_table_that_is_suspended_before_it_has_followed_a_stop_is_not_stopped_twice():
    record = TableRecord("main.t")
    for transition in (record.stop, record.resume, record.suspend, record.resume):
        transition()
    assert (record.hold.pause, record.held) == (Pause.RELEASED, False)
    record.settle("digest")
    assert record.hold == Hold()


def test_a_stopped_table_whose_plan_is_rejected_stays_part_of_the_stop():
    record = TableRecord("main.t")
    record.stop()
    record.suspend()
    assert record.hold.pause == Pause.STOPPED
