"""Moves every subscription to another ledger.

Each step is one transaction, and after a kill the move can be run again:

1. The new ledger reserves the subscriptions' names, so that no cycle starts afresh there.
2. The old ledger closes, and the running cycles end.
3. The new ledger takes a copy, which it does not use yet.
4. The old ledger names its successor. Until this commit the move can be undone, and from then on only finished.
5. The new ledger releases the subscriptions.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.ledger import fence
from airflow_ddl_provider.ledger import tables as t
from airflow_ddl_provider.ledger.database import Database, open_database
from airflow_ddl_provider.model.codec import to_json
from airflow_ddl_provider.model.errors import Busy, InvalidRequest, Problem
from airflow_ddl_provider.model.states import Event

log = logging.getLogger(__name__)

_OWNED = [table for table in t.metadata.sorted_tables if "subscription" in table.c]
"""The tables whose rows belong to a subscription."""
_BATCH_ROWS = 500
_BATCH_BACKLOG_ROWS = 10
_ELSEWHERE = "Give --to a connection to another database, best an empty one."


@contextmanager
def opened(old: Endpoint, new: Endpoint) -> Iterator[LedgerMove]:
    with ExitStack() as stack:
        databases = []
        for endpoint in (old, new):
            databases.append(open_database(endpoint))
            stack.callback(databases[-1].engine.dispose)
        yield LedgerMove(databases[0], databases[1], old.conn_id, new.conn_id)


class LedgerMove:
    def __init__(self, old: Database, new: Database, old_conn_id: str, new_conn_id: str) -> None:
        self.old, self.new, self.old_conn_id, self.new_conn_id = old, new, old_conn_id, new_conn_id
        self.holder = (fence.ARRIVING + _identity(old).id)[:32]
        self.arriving = t.subscriptions.c.holder == self.holder

    def subscriptions(self) -> list[str]:
        """Returns the names of the subscriptions that would move. Raises if the move is refused."""
        old, new, names = _identity(self.old), _identity(self.new), _names(self.old)
        if old.id == new.id:
            raise InvalidRequest(f"Connection {self.new_conn_id} is this same ledger, or a copy of it.", _ELSEWHERE)
        if old.successor_id == new.id:
            return names
        if old.successor_id:
            raise fence.moved(old.successor_conn_id)
        if new.successor_conn_id:
            raise InvalidRequest(
                f"The ledger of connection {self.new_conn_id} has itself moved to {new.successor_conn_id}.", _ELSEWHERE
            )
        if not names:
            raise InvalidRequest(
                f"There is nothing to move: {self.old_conn_id} has no subscription.",
                "Run this with the AIRFLOW_HOME and the [ddl_provider] ledger_conn_id of the old ledger.",
            )
        if unfinished := _names(self.old, t.subscriptions.c.holder.startswith(fence.ARRIVING)):
            raise InvalidRequest(f"{', '.join(unfinished)} has not finished moving into this ledger.", "Finish that.")
        if taken := sorted({*names} & {*_names(self.new, ~self.arriving)}):
            raise InvalidRequest(
                f"The ledger of connection {self.new_conn_id} already has subscription {', '.join(taken)}.", _ELSEWHERE
            )
        return names

    def run(self, wait: float, actor: str) -> list[str]:
        """Moves the subscriptions, and returns their names. It waits for each running cycle for `wait` seconds."""
        with self._lock(".move", 0, "Another move of this ledger is running."):
            names = self.subscriptions()
            if not _identity(self.old).successor_id:
                try:
                    self._reserve(names)
                    names = self._close(wait)
                    self._copy(actor)
                except BaseException:
                    self._undo()
                    raise
                _execute(self.old, t.ledger.update().values(successor_id=_identity(self.new).id))
            _execute(self.new, t.subscriptions.update().where(self.arriving).values(holder=""))
        return names

    def _lock(self, name: str, wait: float, trouble: str) -> AbstractContextManager[None]:
        return self.old.locked(name, wait, Busy(trouble, "Nothing has moved. Try again when it has ended."))

    def _reserve(self, names: Sequence[str]) -> None:
        with self.new.transaction() as connection:
            self._clear(connection)
            rows = [{"name": name, "holder": self.holder, "header": "{}"} for name in names]
            connection.execute(t.subscriptions.insert(), rows)
            fence.require_current(connection, lock=True)

    def _clear(self, connection: sa.Connection) -> None:
        """Deletes from the new ledger whatever an earlier try has put there."""
        names = connection.scalars(sa.select(t.subscriptions.c.name).where(self.arriving)).all()
        if not names:
            return
        for table in _OWNED:
            connection.execute(table.delete().where(table.c.subscription.in_(names)))
        connection.execute(t.subscriptions.delete().where(self.arriving))

    def _close(self, wait: float) -> list[str]:
        """Makes the old ledger refuse new work, and waits for the work that has begun. Returns its subscriptions."""
        _execute(self.old, t.ledger.update().values(successor_conn_id=self.new_conn_id))
        names = _names(self.old)
        for name in names:
            for lock in (name, f"{name}.assets", f"{name}.notices"):
                with self._lock(lock, wait, f"A task of subscription {name} is still running after {wait:g} s."):
                    pass
        # A worker that was frozen, and lost its lock meanwhile, can now write nothing.
        _execute(self.old, t.subscriptions.update().values(holder=""))
        return names

    def _copy(self, actor: str) -> None:
        event = Event(None, "ledger_moved", f"{actor} moved the ledger here from {self.old_conn_id}.", actor=actor)
        with self.old.transaction() as old, self.new.transaction() as new:
            self._clear(new)
            shift = _make_room_for_events(old, new)
            for table in _OWNED:
                for rows in _rows(old, table, shift):
                    new.execute(table.insert(), rows)
            for name, _, header, notified in old.execute(t.subscriptions.select()).all():
                # The last event that was sent may have been pruned, and the new ledger would give its id out again.
                sent = t.events.c.subscription == name, t.events.c.id <= notified
                last = old.scalar(sa.select(sa.func.max(t.events.c.id)).where(*sent))
                values = {"name": name, "holder": self.holder, "header": header}
                new.execute(t.subscriptions.insert().values(**values, notified=last + shift if last else 0))
                new.execute(t.events.insert().values(subscription=name, at=event.at.timestamp(), event=to_json(event)))

    def _undo(self) -> None:
        try:
            _execute(self.old, t.ledger.update().values(successor_conn_id=None))
            with self.new.transaction() as connection:
                self._clear(connection)
        except Problem as problem:
            log.warning("The move could not be undone fully, so run it again. %s", problem.cause)


def _execute(database: Database, statement: sa.Executable) -> None:
    with database.transaction() as connection:
        connection.execute(statement)


def _identity(database: Database) -> sa.Row[Any]:
    with database.transaction() as connection:
        return connection.execute(t.ledger.select()).one()


def _names(database: Database, *conditions: sa.ColumnElement[bool]) -> list[str]:
    with database.transaction() as connection:
        return sorted(connection.scalars(sa.select(t.subscriptions.c.name).where(*conditions)))


def _make_room_for_events(old: sa.Connection, new: sa.Connection) -> int:
    """Returns what to add to the events' ids. That is 0 if they are free, since open reviews are named after them."""
    ids = t.events.c.id
    first, last = old.execute(sa.select(sa.func.min(ids), sa.func.max(ids))).one()
    if first is None:
        return 0
    shift: int = max(0, (new.scalar(sa.select(sa.func.max(ids))) or 0) + 1 - first)
    if new.dialect.name == "postgresql":
        # The other databases move their counter past an id that is inserted.
        sequence = sa.func.pg_get_serial_sequence(t.events.name, ids.name)
        new.execute(sa.select(sa.func.setval(sequence, sa.func.greatest(sa.func.nextval(sequence), last + shift))))
    return shift


def _rows(old: sa.Connection, table: sa.Table, shift: int) -> Iterator[list[dict[str, Any]]]:
    """Yields a table's rows in batches. Apart from events, they get new ids, in the old order."""
    if table is t.events:
        # The highest comes first, so that the new ledger's own subscriptions take none of these ids meanwhile.
        others = (column for column in table.c if column.name != "id")
        query = sa.select((table.c.id + shift).label("id"), *others).order_by(table.c.id.desc())
    else:
        query = sa.select(*(column for column in table.c if column.name != "id")).order_by(*table.primary_key)
    size = _BATCH_BACKLOG_ROWS if table is t.backlog else _BATCH_ROWS
    with old.execute(query.execution_options(yield_per=size)) as result:
        for rows in result.mappings().partitions():
            yield [dict(row) for row in rows]
