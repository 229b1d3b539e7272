"""Commits the row changes of several tables in one transaction.

When a table fails, the transaction is rolled back and runs again without it. That needs no savepoints, which DuckDB
lacks and which slow down PostgreSQL's readers when there are many. The caller then commits that table alone, and so
learns its own error.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from airflow_ddl_provider.model.errors import TableError, TransientError, Unreachable
from airflow_ddl_provider.targets.base import Replace, Write, Written
from airflow_ddl_provider.targets.sql.merging import NothingDiffers
from airflow_ddl_provider.targets.sql.staging import StagingArea
from airflow_ddl_provider.targets.sql.stamps import StoredStamp

log = logging.getLogger(__name__)

LOCK_CHECK_SECONDS = 0.02
"""Counting the locks after every small table would cost as much as writing it."""


class _NotPlain(Exception):
    """The table needs more than a change of rows."""


def changes_only_rows(write: Write) -> bool:
    update, found = write.schema_update, write.found
    return bool(
        found and found.stamp and update.before and found.layout.identifier == update.after.identifier
    ) and not (
        write.staged
        or (isinstance(write.operation, Replace) and write.operation.load)
        or write.drop_deleted
        or write.restored.rows
        or update.clear
        or update.added
        or update.removed
        or update.custom_ddl
        or update.appended
    )


class JointCommit:
    """Does the work of `Target.commit_together`."""

    def __init__(self, target: StagingArea, writes: Sequence[Write], wait: bool) -> None:
        self.target, self.wait = target, wait
        self.waiting = {number: write for number, write in enumerate(writes) if changes_only_rows(write)}
        self.outcomes: list[Written | TransientError | None] = [None] * len(writes)
        self.checks_at_once, self.met_lock = False, not wait
        self.current: int | None = None
        """The write that is running."""
        self.committing = False

    def run(self) -> list[Written | TransientError | None]:
        while self.waiting:
            self.current, self.committing = None, False
            try:
                self._settle(self._attempt())
            except Exception as error:
                self._drop_out(error)
            finally:
                self.target.temporary_suffix = ""
        return self.outcomes

    def _settle(self, outcomes: dict[int, Written] | dict[int, TransientError] | dict[int, None]) -> None:
        for number, outcome in outcomes.items():
            self.outcomes[number] = outcome
            del self.waiting[number]

    def _drop_out(self, error: Exception) -> None:
        refused = isinstance(error, TableError | TransientError) and not isinstance(error, Unreachable)
        if self.current is not None:
            identifier = self.waiting.pop(self.current).schema_update.after.identifier
            if refused and isinstance(error, TransientError):
                if not (self.met_lock and self.wait):
                    # It has waited for as long as it may, and would only do so again if it were tried alone.
                    cause = error.cause.replace(str(self.stamps), str(identifier))
                    self.outcomes[self.current] = TransientError(cause, error.remedy)
                self.met_lock = True
        elif self.committing and refused and self.target.check_at_once and not self.checks_at_once:
            # A deferred constraint or trigger has failed. Running them after each statement shows whose it is.
            self.checks_at_once = True
        elif isinstance(error, TransientError):
            # The transaction may have been committed. If not, the tables are tried together again.
            self._settle(dict.fromkeys(self.waiting, error))
        else:
            self.waiting.clear()

    def _attempt(self) -> dict[int, Written]:
        """Commits the waiting writes, or as many of them as the database has locks for."""
        target, done, checked_at = self.target, dict[int, Written](), time.monotonic()
        identifiers = [write.schema_update.after.identifier for write in self.waiting.values()]
        self.stamps = target.stamps_of(identifiers[0].schema)
        try:
            with target.transaction(self.stamps), target.expecting(identifiers):
                if self.checks_at_once:
                    target.execute(target.check_at_once)
                if self.met_lock and target.wait_briefly:
                    # The waits for many locked tables would add up. Each gets its full wait when it is tried alone.
                    target.execute(target.wait_briefly)
                for number, write in self.waiting.items():
                    if done and time.monotonic() - checked_at >= LOCK_CHECK_SECONDS:
                        if advice := target.lock_shortage():
                            log.warning(
                                "Only %s of %s tables commit together. %s", len(done), len(self.waiting), advice
                            )
                            break
                        checked_at = time.monotonic()
                    self.current, target.temporary_suffix = number, f"_{number}"
                    done[number] = self._write(write)
                    self.current = None
                if not any(written.committed for written in done.values()):
                    raise NothingDiffers
                self.committing = True
        except NothingDiffers:
            pass
        return done

    def _write(self, write: Write) -> Written:
        target, update = self.target, write.schema_update
        identifier, script = update.after.identifier, target.script(update)
        table, row = target.describe_stamped(identifier)
        if table is None or row is None or script.after or target.steps(update, script):
            raise _NotPlain
        # A mark that begins with an underscore is work that a stepwise commit has left.
        if any(mark.startswith("_") for mark in row.marks):
            raise _NotPlain
        target.require_transactions(table)
        target.fence(write)
        merger = target.merger(update.after, write.stamp.synced_at)
        written = merger.apply(write, target.incoming(write))
        try:
            merger.require_outcome(write, written)
        except NothingDiffers:
            target.store(row)
            return Written(committed=False)
        target.store(StoredStamp.of(write.stamp, identifier, row.marks | table.marks))
        return written
