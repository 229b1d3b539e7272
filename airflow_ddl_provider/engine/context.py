"""What every part of the engine works with."""

from __future__ import annotations

import hashlib
import logging
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from airflow_ddl_provider.engine.filters import filtered
from airflow_ddl_provider.engine.limits import too_wide
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.admission import with_held
from airflow_ddl_provider.model.errors import Problem, TableError, unexpected
from airflow_ddl_provider.model.hashing import HashKey
from airflow_ddl_provider.model.layout import OptionBindings
from airflow_ddl_provider.model.options import ResolvedOptions, resolve, trace
from airflow_ddl_provider.model.policy import Policy
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.subscription import Capture, Subscription
from airflow_ddl_provider.model.updating import updated
from airflow_ddl_provider.sources.base import Snapshot, Source
from airflow_ddl_provider.targets.base import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    policy: Policy
    range_bytes: int
    backlog_max_keys: int
    lease_wait: float
    history: timedelta
    snapshots: timedelta


@dataclass(frozen=True)
class TrackedTable:
    """A subscribed table, as one snapshot has it."""

    record: TableRecord
    table: Table
    """With the key that the options give it."""
    resolved: ResolvedOptions
    policy: Policy
    capture: Capture

    @property
    def compared(self) -> bool:
        return self.capture == "compare" or not self.table.keys_logged


@dataclass(frozen=True)
class Context:
    subscription: Subscription
    source: Source
    target: Target
    ledger: Ledger
    settings: Settings
    hash_key: HashKey | TableError | None = None
    """The key of `hash_key_conn_id`, or why it cannot be had. That stops only the tables that need it."""
    quick: bool = False
    """Whether a cycle leaves it to a later one to look for drift in idle target tables, and to announce tallies."""
    waits_for_locks: bool = True
    """Whether plain row changes wait for a locked target table. If not, that table is left for a later cycle."""
    uncompared: frozenset[str] = frozenset()
    """The names of the tables that are left for a later cycle if only a comparison can find their changed rows."""

    def lease(self, wait: float | None = None) -> AbstractContextManager[LedgerSession]:
        return self.ledger.lease(self.subscription.name, self.settings.lease_wait if wait is None else wait)

    @cached_property
    def digest(self) -> str:
        """Changes whenever a setting does that could change a plan."""
        text = self.subscription.model_dump_json() + self.settings.policy.model_dump_json()
        text += self.hash_key.fingerprint if isinstance(self.hash_key, HashKey) else ""
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @cached_property
    def source_identity(self) -> str | None:
        return self.source.identity()

    @cached_property
    def one_database(self) -> bool:
        """Whether the target's tables are the source's too. It may take a connection to each."""
        if self.subscription.source_conn_id == self.subscription.target_conn_id:
            return True
        if self.source_identity is not None:
            return self.source_identity == self.target.identity()
        return self.source.endpoint.address == self.target.endpoint.address

    @property
    def uses_log(self) -> bool:
        asked = {options.capture for options in self.subscription.overrides.values()}
        return self.source.has_log and (self.subscription.capture != "compare" or "log" in asked)

    def track_between_cycles(self, record: TableRecord, table: Table, snapshot: Snapshot) -> TrackedTable:
        """Does what `track` does for a task whose options may be newer than those that the last cycle has bound."""
        return self.track(record, table, trace(self.subscription, table, table, record.bindings), snapshot)

    def track(self, record: TableRecord, table: Table, bindings: OptionBindings, snapshot: Snapshot) -> TrackedTable:
        """Returns the table with its options resolved, and with any problem that keeps it from being copied."""
        table, filters, fault = filtered(self.source, table, bindings)
        table = snapshot.narrowed(table, record.seen) if table.where else table
        last_key = record.seen.key if record.seen and record.seen.id == table.id else ()
        resolved = updated(resolve(self.subscription, table, bindings, last_key), hash_key=self.hash_key)
        resolved = updated(resolved, filters=filters, problem=resolved.problem or fault)
        if resolved.hashed and isinstance(self.hash_key, TableError):
            cause = f"{table.full_name} has columns to hash. {self.hash_key.cause}"
            resolved = replace(resolved, problem=resolved.problem or TableError(cause, self.hash_key.remedy))
        resolved = with_held(resolved, table, record.admission)
        if (record.unapproved or resolved.held - resolved.excluded) and not record.approved:
            resolved = replace(resolved, sealed=True)
        if unreadable := self.source.unreadable(table):
            resolved = replace(resolved, problem=unreadable)
        capture = resolved.capture or ("log" if self.source.has_log else "compare")
        if capture == "log" and (table.unlogged or not self.source.has_log):
            why = f"is {table.unlogged}" if table.unlogged else "is in a source that has no log for us to read"
            problem = TableError(
                f"{table.full_name} {why}, so no log shows its changes.",
                "Set capture='compare' in its TableOptions to have it read whole in each cycle, or exclude it.",
            )
            resolved, capture = replace(resolved, problem=resolved.problem or problem), "compare"
        if wide := too_wide(table, resolved.excluded):
            resolved = replace(resolved, problem=resolved.problem or wide)
        keyed = table if resolved.key is None else replace(table, key=resolved.key)
        return TrackedTable(record, keyed, resolved, resolved.policy.over(self.settings.policy), capture)


@contextmanager
def isolate_errors(table: str) -> Iterator[None]:
    """Turns an unexpected exception into one table's error. Its message may quote a row, and so is left out."""
    try:
        yield
    except Problem:
        raise
    except Exception as error:
        kind = type(error).__name__
        log.error("%s: unexpected %s at\n%s", table, kind, "".join(traceback.format_tb(error.__traceback__)))
        problem = unexpected(error, f"the work on {table}")
        raise TableError(problem.cause, problem.remedy) from None
