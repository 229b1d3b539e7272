"""Turns stored values into JSON and back, with the keys that `formats` gives."""

from __future__ import annotations

import threading
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, with_config

from airflow_ddl_provider.model.formats import STORED_KEYS, migrated

T = TypeVar("T")
_APPLYING = threading.Lock()


def _apply_keys(hint: object) -> None:
    """Gives its stored keys to each dataclass that a type is or holds. A field that has none raises KeyError."""
    if isinstance(hint, type) and is_dataclass(hint) and "__pydantic_config__" not in vars(hint):
        with_config(ConfigDict(alias_generator=STORED_KEYS[hint.__name__].__getitem__))(hint)
        for inner in get_type_hints(hint).values():
            _apply_keys(inner)
    for inner in get_args(hint):
        _apply_keys(inner)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    # A second thread must not take a class for done while the classes inside it still lack their keys.
    with _APPLYING:
        _apply_keys(kind)
    return TypeAdapter(kind)


def to_json(value: object) -> str:
    return _adapter(type(value)).dump_json(value, by_alias=True).decode()  # type: ignore[arg-type]


def from_json(kind: type[T], text: str) -> T:
    value: T = _adapter(kind).validate_json(migrated(kind.__name__, text))  # type: ignore[arg-type]
    return value
