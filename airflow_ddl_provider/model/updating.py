"""Changes fields of frozen values, at little cost when there is nothing to change."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def updated(value: T, /, **fields: object) -> T:
    """Does what `replace` does, but returns the value itself if its fields already equal these.

    Do not set a `Table` or a `TableLayout` with it, since their equality leaves out a field.
    """
    return value if fields.items() <= vars(value).items() else replace(value, **fields)
