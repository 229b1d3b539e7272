"""Matches columns with the names and patterns in the options that keep values out of a copy."""

from __future__ import annotations

import re
from collections.abc import Iterable

from airflow_ddl_provider.model.subscription import is_wildcard, matching


def catches(entries: Iterable[str], name: str) -> bool:
    """Returns whether an entry is this column's name, or a pattern that matches it in any letter case."""
    return any(
        matching(name.casefold(), [entry.casefold()]) if is_wildcard(entry) else entry == name for entry in entries
    )


def catches_kept(entries: Iterable[str], name: str) -> bool:
    """Does what `catches` does for a kept column, which may have given up its name to a newer one."""
    entries = list(entries)
    return catches(entries, name) or catches(entries, re.sub(r"(__dropped_\d+)+$", "", name))
