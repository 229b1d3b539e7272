"""The outcome of erasing rows, and how their keys are taken out of stored messages."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

_AFTER_KEY = " of .* (?:does not fit|is past the limit)|, and cannot be in the target| is there twice"
_ROW = re.compile(f"the row with (?:.*(?={_AFTER_KEY})|.*)", re.DOTALL)
"""A key may hold any text, so a message that goes on in a way that is not listed here loses all of its rest."""
_VERIFIED_KEYS = re.compile(r" The first keys: .*", re.DOTALL)


def without_keys(message: str) -> str:
    """Returns a message without the keys by which it names rows."""
    return _ROW.sub("a row", _VERIFIED_KEYS.sub("", message))


@dataclass(frozen=True)
class Erasure:
    """What `erase` did to one table."""

    table: str
    keys: int
    removed: int = 0
    """Rows that left the copy, because the source no longer has them."""
    rewritten: int = 0
    """Rows that the source still has, and that lost old or kept values."""
    removed_from_copies: int = 0
    """Rows that left kept copies."""
    unmatched: dict[int, object] = field(default_factory=dict, repr=False)
    """The keys that were found nowhere, each under its number among those given, counted from 1."""
    similar: int = 0
    """Rows that were left alone, though their keys differ from a given one only in letter case or trailing spaces."""

    @property
    def doubts(self) -> str:
        """Returns what the person who asked must look into, without any key."""
        words = []
        if self.unmatched:
            words.append(f"Keys that match no row: {len(self.unmatched):,}. They are misspelt, or nothing was left.")
        if self.similar:
            words.append(
                f"Rows left alone whose keys differ only in letter case or trailing spaces: {self.similar:,}. "
                "If they are meant too, give their spelling."
            )
        return " ".join(words)

    @property
    def summary(self) -> str:
        """Returns the outcome in plain words, without any key."""
        return (
            f"Erased what was held of {self.keys:,} key{'' if self.keys == 1 else 's'}, and the table's earlier "
            f"versions. Rows removed: {self.removed:,}. Rows rewritten: {self.rewritten:,}. "
            f"Rows removed from kept copies: {self.removed_from_copies:,}. {self.doubts}"
        ).strip()
