"""Transaction ids, and which of them a snapshot sees."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Visibility:
    """Which transactions a snapshot sees."""

    xmin: int
    xmax: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Visibility:
        xmin, xmax, running = text.split(":")
        return cls(int(xmin), int(xmax), frozenset(int(xid) for xid in running.split(",") if xid))

    def sees(self, short_xid: int) -> bool:
        # The log and the catalog give only the low 32 bits: take the nearest transaction id that has them.
        xid = self.xmax + (short_xid - self.xmax + 2**31) % 2**32 - 2**31
        return xid < self.xmax and xid not in self.running
