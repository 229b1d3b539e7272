"""The parsers of log entries give the right keys or none, and never a wrong one."""

import re
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_ddl_provider.sources.postgres import decoding, pgoutput
from airflow_ddl_provider.sources.postgres.visibility import Visibility

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
traps = st.sampled_from(["'", '"', " ", "]:", "[", "\n", " new-tuple:", " id[integer]:7", "null", "é", "a", "\\"])
tricky = st.lists(traps, max_size=4).map("".join)
types = st.sampled_from(["text", "text[]", "timestamp with time zone", 'public."a]:\'b"'])


@st.composite
def changes(draw):
    names = draw(st.lists(tricky.filter(bool) | st.just("id"), min_size=1, max_size=4, unique=True))
    key = draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
    rows = [{name: draw(tricky if name in key else tricky | st.none()) for name in names} for _ in range(2)]
    return names, key, rows[: draw(st.integers(1, 2))]


def name_of(name):
    return name if re.fullmatch("[a-z]+", name) else '"' + name.replace('"', '""') + '"'


def as_text(table, rows, type_):
    def image(row):
        values = {name: "null" if text is None else "'" + text.replace("'", "''") + "'" for name, text in row.items()}
        return "".join(f" {name_of(name)}[{type_}]:{value}" for name, value in values.items())

    body = image(rows[0]) if len(rows) == 1 else f" old-key:{image(rows[0])} new-tuple:{image(rows[1])}"
    return f"table public.{name_of(table)}: UPDATE:{body}".encode()


def as_message(rows):
    def image(row):
        cells = [b"n" if t is None else b"t" + struct.pack(">I", len(t.encode())) + t.encode() for t in row.values()]
        return struct.pack(">H", len(row)) + b"".join(cells)

    return b"U\0\0\0\1" + (b"K" + image(rows[0]) if len(rows) == 2 else b"") + b"N" + image(rows[-1])


def expected(key, rows):
    return [tuple(row[name].encode() for name in key) for row in rows]


@seeded
@given(changes(), tricky.filter(bool), types)
def test_test_decoding_gives_the_keys_whatever_names_and_values_hold(change, table, type_):
    _, key, rows = change
    entry = as_text(table, rows, type_)
    start = decoding.head(entry)
    assert decoding.unquoted(start[2]) == table.encode()
    assert decoding.keys(entry, start, [name.encode() for name in key]) == expected(key, rows)
    assert decoding.keys(entry, start, [b"absent"]) is None


@seeded
@given(changes(), st.integers(0, 200))
def test_pgoutput_gives_the_keys_and_none_of_a_message_that_is_cut_short(change, length):
    names, key, rows = change
    message, positions = as_message(rows), [names.index(name) for name in key]
    assert pgoutput.keys(message, positions) == expected(key, rows)
    assert pgoutput.keys(message[:length], positions) in (None, expected(key, rows))


@seeded
@given(st.sampled_from(["id", "v"]), st.sampled_from(["7", "-7", "7.5", "'7'"]), st.sampled_from(["", " old-key:"]))
def test_the_shortcut_is_only_for_a_first_field_that_is_a_whole_number(name, value, old):
    entry = f"table public.t: UPDATE:{old} {name}[numeric]:{value} x[integer]:1".encode()
    assert bool(decoding.simple(entry)) == (value == "7" and not old)
    assert decoding.begins_with(entry, decoding.head(entry), [b"id"]) == (name == "id")


@seeded
@given(st.binary(max_size=60))
def test_noise_gives_no_key_and_no_exception(noise):
    entry = b"table public.t: UPDATE: ?" + noise
    assert decoding.keys(entry, decoding.head(entry), [b"id"]) is None
    assert pgoutput.keys(b"U\0\0\0\1N\0\1?" + noise, [0]) is None


def test_transaction_ids_are_compared_across_the_wrap_of_32_bits():
    snapshot = Visibility.parse(f"{2**32 - 5}:{2**32 + 5}:{2**32 + 3}")
    assert [snapshot.sees(xid) for xid in (2**32 - 9, 4, 3, 5)] == [True, True, False, False]
