"""Reshaping a table by statements that a person wrote, and holding their result to the plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from airflow_ddl_provider.model.errors import Trouble
from airflow_ddl_provider.model.layout import Layout, Reshape


def opening(reshape: Reshape) -> Reshape:
    """What stays ours to do first: keep the old table aside, move it, and clear rows that no key carries."""
    assert reshape.before is not None
    if reshape.aside:
        # A column that is about to be removed must not live on in the copy.
        stay = tuple(old for old, _ in reshape.pairs)
        before = replace(reshape.before, slots=stay, key=())
    else:
        before = reshape.before
    after = replace(before, place=reshape.after.place)
    return Reshape(before, after, aside=reshape.aside, clear=reshape.clear, asides=reshape.asides)


def closing(reshape: Reshape, real: Layout) -> Reshape:
    """What is left once the table is `real`: nullability, comments and the key. Raises if more than that is."""
    assert reshape.before is not None
    if faults := list(_faults(reshape, real)):
        raise Trouble(
            f"The statements of {reshape.written_in} do not give what the plan needs, and were not kept: "
            f"{'; '.join(faults)}.",
            "Correct them, or remove them to have ours run.",
        )
    after, found = reshape.after, {slot.name: slot for slot in real.slots}
    comments = {new.id: old.comment for old, new in reshape.pairs}
    slots = tuple(replace(s, nullable=found[s.name].nullable, comment=comments.get(s.id)) for s in after.slots)
    ids = {slot.name: slot.id for slot in slots}
    key = tuple(ids[slot.name] for slot in real.key_slots)
    between = replace(after, slots=slots, key=key, key_name=real.key_name, comment=reshape.before.comment)
    return Reshape(between, after, clear=reshape.clear)


def _faults(reshape: Reshape, real: Layout) -> Iterator[str]:
    found = {slot.name: slot for slot in real.slots}
    strict = {new.id for old, new in reshape.pairs if not old.nullable}
    for slot in reshape.after.slots:
        if (column := found.pop(slot.name, None)) is None:
            yield f"column {slot.name} is missing"
        elif column.type.native != slot.type.native:
            yield f"column {slot.name} is {column.type}, not {slot.type}"
        elif slot.nullable and not column.nullable and slot.id not in strict:
            yield f"column {slot.name} is NOT NULL, and must take NULL"
    yield from (f"column {name} is not in the plan" for name in found)
