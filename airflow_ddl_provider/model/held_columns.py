"""A source column that `add="review"` keeps out of the copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum


class ColumnState(StrEnum):
    WAITING = "waiting"
    REJECTED = "rejected"
    ADMITTED = "admitted"
    """A person has admitted it, and no cycle has copied it yet."""


@dataclass(frozen=True)
class HeldColumn:
    id: str
    name: str
    type: str
    state: ColumnState
    digest: str
    """What an answer is bound to. It changes when the column is renamed, retyped or replaced."""


def waiting_names(columns: Iterable[HeldColumn]) -> tuple[str, ...]:
    return tuple(column.name for column in columns if column.state == ColumnState.WAITING)


def waiting_sentence(names: Sequence[str]) -> str:
    if len(names) > 1:
        return f"Columns {', '.join(names)} wait for review, and are not copied."
    return f"Column {names[0]} waits for review, and is not copied." if names else ""
