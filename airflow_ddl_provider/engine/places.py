"""Which table may have which place in the target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from airflow_ddl_provider.engine.context import Context, Item
from airflow_ddl_provider.engine.partitions import roots
from airflow_ddl_provider.ledger.book import Book
from airflow_ddl_provider.ledger.records import Record
from airflow_ddl_provider.model.errors import Retry, Trouble
from airflow_ddl_provider.model.layout import Found, Place
from airflow_ddl_provider.model.options import is_matched
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import matching
from airflow_ddl_provider.sources.base import Snapshot
from airflow_ddl_provider.targets.base import Target

Folded = tuple[str, str]


def folded(target: Target, place: Place) -> Folded:
    return target.fold(place.schema), target.fold(place.name)


def place_of(target: Target, table: Table) -> Folded:
    """Where the target has a source table, if the two are one database."""
    return folded(target, target.place(table.schema, table.name))


def holders(target: Target, book: Book) -> dict[Folded, Record]:
    return {
        folded(target, place): record
        for record in book.records.values()
        for place in (
            record.writing,
            record.load and record.load.layout.place,
            record.stamp and record.stamp.layout.place,
        )
        if place
    }


class Places:
    def __init__(self, context: Context, book: Book, snapshot: Snapshot, items: Sequence[Item]) -> None:
        self.context, self.target, self.book, self.snapshot = context, context.target, book, snapshot
        self.items = {item.record.uid: item for item in items}
        self.holders = holders(self.target, book)

    @cached_property
    def asides(self) -> frozenset[str]:
        """The names of all copies that were kept aside. They stay as they are when their table is renamed."""
        names = (name for record in self.book.records.values() if record.stamp for name in record.stamp.asides)
        return frozenset(map(self.target.fold, [*names, *self.book.header.asides]))

    @cached_property
    def _sources(self) -> dict[Folded, bool]:
        """The tables that the subscription matches, each with whether it is read: a copy of ours is not."""
        subscription, listing = self.context.subscription, self.snapshot.listing()
        read = {item.table.id for item in self.items.values()}
        read |= {id_ for id_, root in roots(listing).items() if root.id in read}
        return {
            place_of(self.target, table): table.id in read
            for table in listing
            if table.id in read
            or (is_matched(subscription, table) and not matching(table.full_name, subscription.exclude))
        }

    def spare_source(self, found: Found) -> None:
        """Refuse to write to a table of the source, whatever `existing` says."""
        place = folded(self.target, found.layout.place)
        ours = found.stamp is not None and found.stamp.subscription == self.book.name
        if self.context.one_database and place in self._sources and (self._sources[place] or not ours):
            raise Trouble(
                f"The source and the target are one database, and the target table {found.layout.place} is one of "
                "the subscription's source tables.",
                "Correct the target's connection, or choose another name with target_schema or "
                "TableOptions(target_name=...).",
            )

    def claim(self, record: Record, place: Place) -> None:
        wanted = folded(self.target, place)
        holder = self.holders.setdefault(wanted, record)
        if holder is record:
            return
        if holder.uid not in self.items:
            self._release(holder, place)
            self.holders[wanted] = record
        elif (destination := self._destination(holder, wanted)) is None:
            raise Trouble(
                f"Its target table would be {place}, which the target cannot tell from that of {holder.name}.",
                "Give one of them another name with TableOptions(target_name=...).",
            )
        elif self._is_circle(record, wanted):
            raise Trouble(
                f"Its target table is to be {place}, and that of {holder.name} is to be {destination}, "
                "so each waits for another's name.",
                "Give one of them a free name with TableOptions(target_name=...) for one cycle, then the final one.",
            )
        else:
            raise Retry(f"It waits for the target table {place} to be renamed to {destination}.")

    def _destination(self, holder: Record, place: Folded) -> Place | None:
        """Where the holder of a place is going, if it is leaving."""
        item = self.items.get(holder.uid)
        if item is None or item.policy.rename != "perform" or item.wanted.existing == "use":
            return None
        destination = self.target.place(item.wanted.schema, item.wanted.name)
        return destination if folded(self.target, destination) != place else None

    def _is_circle(self, record: Record, place: Folded) -> bool:
        met = {record.uid}
        while (holder := self.holders.get(place)) and (destination := self._destination(holder, place)):
            if holder.uid in met:
                return True
            met.add(holder.uid)
            place = folded(self.target, destination)
        return False

    def _release(self, holder: Record, place: Place) -> None:
        """A table that is dropped or unsubscribed holds its name only while its target table is there."""
        wanted, stamp = folded(self.target, place), holder.stamp
        if stamp and folded(self.target, stamp.layout.place) != wanted:
            stamp = None
        found = self.target.inspect(stamp.layout.place if stamp else place)
        if found and found.stamp:
            raise Trouble(
                f"Its target table would be {place}, which the target cannot tell from that of {holder.name}, "
                "a table that is no longer copied.",
                "Move that table away in the target, or choose another name with TableOptions(target_name=...).",
            )
        if stamp:
            self.book.header.asides += stamp.asides
            holder.stamp = None
        if holder.writing and folded(self.target, holder.writing) == wanted:
            holder.writing = None
