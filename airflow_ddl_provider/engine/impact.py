"""Foretells what a migration will do to the copies, by running the real cycle around it on a scratch database.

The context's ledger is a temporary one, and its target is in memory. So no rule of the cycle is repeated here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from airflow_ddl_provider.engine import preview, stamps, sync
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.engine.filters import lacking_columns
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.drift import pair_columns
from airflow_ddl_provider.model.impact import Impact, TableImpact
from airflow_ddl_provider.model.layout import InspectedTable
from airflow_ddl_provider.model.options import options_of
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.schema import ResyncReason, Table
from airflow_ddl_provider.model.states import SYSTEM, Hold, State
from airflow_ddl_provider.model.sync_columns import loses_values
from airflow_ddl_provider.model.types import BYTES, TEXT, Kind
from airflow_ddl_provider.sources.scratch import Scratch
from airflow_ddl_provider.targets.stand_in import StandIn


def foretell(context: Context, production: Sequence[TableRecord], migrate: Callable[[], None]) -> Impact:
    """Returns the migration's impact. `production` has the real ledger's records, if it could be read."""
    return _Rehearsal(context, production).run(migrate)


def _rows_of(record: TableRecord) -> int | None:
    """Returns the latest count of the table's rows that the ledger has."""
    counts = [(record.last_load.at, record.last_load.rows)] if record.last_load else []
    if record.verified_at and (result := record.verification) and not (result.skipped or result.fault):
        counts.append((record.verified_at, result.rows))
    return max(counts)[1] if counts else None


class _Rehearsal:
    def __init__(self, context: Context, production: Sequence[TableRecord]) -> None:
        assert isinstance(context.source, Scratch) and isinstance(context.target, StandIn)
        self.context, self.scratch, self.target = context, context.source, context.target
        self.production = {record.uid: record for record in production if not record.unmatched}
        self.assumed: dict[str, list[str]] = {}
        """By record, the columns that its options name and the scratch database lacks."""

    def run(self, migrate: Callable[[], None]) -> Impact:
        self._take_over()
        self._load()
        self.unloaded = {uid for uid, record in self._records().items() if record.state == State.ERROR}
        self.standing = {plan.table: plan for plan in self._plans()}
        self.before, definitions = self._records(), self.scratch.definitions()
        for uid, record in self.before.items():
            if record.seen and uid in self.production and (rows := _rows_of(self.production[uid])):
                self.scratch.production_rows[record.seen.id] = rows
        # The migration may need the database to itself.
        self.scratch.close()
        migrate()
        plans = self._plans()
        self.after = {record.name: record for record in self._records().values()}
        tables = [self._impact_of(plan, plans) for plan in plans if not self._stood_before(plan)]
        tables += self._only_doubted({plan.table for plan in plans})
        notes = [f"With or without the migration: {p.table}: {p.reason}" for p in plans if self._stood_before(p)]
        return Impact(
            tuple(sorted(self._after_waits(tables), key=lambda table: table.plan.table)),
            self.scratch.definitions() != definitions,
            (*notes, *self._missing()),
        )

    def _stood_before(self, plan: TablePlan) -> bool:
        """Returns whether the migration has changed neither this plan nor its table."""
        versions = self._versions(plan.table)
        return plan == self.standing.get(plan.table) and not (versions and versions[0].shape() != versions[1].shape())

    def _records(self) -> dict[str, TableRecord]:
        return self.context.ledger.preview(self.context.subscription.name).records

    def _take_over(self) -> None:
        """Begins with production's copies, whose kept columns, types and exclusions the scratch catalog cannot show.

        To the cycle, the source is then another database, and a person has asked for a reload from it.
        """
        with self.context.lease() as session:
            for real in self.production.values():
                state = State.DROPPED if real.state == State.DROPPED else State.LOAD_PENDING
                # A table that is suspended or marked is planned for as if it had been released.
                record = replace(real, state=state, hold=Hold(real.hold.listing), load=None, writing=None, plan=None)
                session.add(record).stop_following()
                if real.stamp and not self.target.live:
                    self.target.hold(InspectedTable(real.stamp.layout, real.stamp))
            stamps.catch_up(self.context, session)
            for record in session.records.values():
                if record.stamp:
                    session.add_resync(record, ResyncReason.ASKED, SYSTEM)
            session.flush()

    def _load(self) -> None:
        """Brings every copy in step with the scratch database, and approves whatever that takes.

        The options may already name the columns and tables that the migration is about to add, which is no error yet.
        """
        context = self.context
        for _ in range(sync.ATTEMPTS):
            report = sync.cycle(context, None)
            with context.lease() as session:
                helped = [self._help(record) for record in session.records.values()]
                absent = {record.name for record in session.records.values() if record.unmatched}
                session.flush()
            overrides = {key: each for key, each in context.subscription.overrides.items() if key not in absent}
            if overrides != context.subscription.overrides:
                context = replace(
                    context, subscription=context.subscription.model_copy(update={"overrides": overrides})
                )
            elif not (any(helped) or report.hindered or report.postponed):
                break
        with context.lease() as session:
            # Only the real ledger knows that a column has never existed.
            for uid in self.assumed.keys() & self.production.keys():
                bindings = session.records[uid].bindings
                pinned = {name: ids for name, ids in bindings.pinned.items() if name not in self.assumed[uid]}
                session.records[uid].bind(replace(bindings, pinned=pinned))
            for record in session.records.values():
                if record.seen and record.uid in self.production:
                    self.scratch.waived_conditions.pop(record.seen.id, None)
            session.flush()

    def _help(self, record: TableRecord) -> bool:
        """Approves a table's plan, or excuses the absent columns of its options. Returns whether it did."""
        if record.plan and record.state == State.AWAITING_APPROVAL:
            record.approve(record.plan.digest)
            return True
        if not (record.state == State.ERROR and record.subscribed):
            return False
        waived = self.scratch.waived_conditions
        if record.seen and record.seen.id not in waived and (lacking := self._lacking(record)):
            waived[record.seen.id] = lacking
            return True
        named = options_of(self.context.subscription, record.name, record.bindings).columns
        if not (absent := [name for name in named if name not in record.bindings.pinned]):
            return False
        record.bind(replace(record.bindings, pinned=dict.fromkeys(absent, ()) | record.bindings.pinned))
        self.assumed[record.uid] = absent
        return True

    def _lacking(self, record: TableRecord) -> list[str]:
        return lacking_columns(self.scratch, record.seen, record.bindings) if record.seen else []

    def _plans(self) -> list[TablePlan]:
        def once() -> list[TablePlan]:
            # Under the lease, the log is read too.
            with self.context.lease() as session:
                return preview.plans_of(self.context, session)

        return sync.with_retries(once)

    def _after_waits(self, tables: list[TableImpact]) -> list[TableImpact]:
        """Gives a table that only waits for another's name the plan that it has once the name is free."""
        for _ in range(sync.ATTEMPTS):
            if not (waiting := {table.plan.table for table in tables if table.plan.action == Action.WAIT}):
                break
            sync.cycle(self.context, self.after.keys() - waiting)
            later = {plan.table: self._impact_of(plan, ()) for plan in self._plans() if plan.table in waiting}
            tables = [later.get(table.plan.table, table) for table in tables]
        return tables

    def _missing(self) -> Iterator[str]:
        copied = {uid for uid, record in self.production.items() if record.subscribed and record.state != State.DROPPED}
        there = {uid for uid, record in self.before.items() if record.followed_by}
        if names := sorted(self.production[uid].name for uid in copied - there):
            yield f"Production has tables that the scratch database lacks: {', '.join(names)}."
        for record in (record for record in self.after.values() if record.uid not in self.production):
            if absent := [name for name in self.assumed.get(record.uid, ()) if not record.bindings.pinned.get(name)]:
                yield (
                    f"The options of {record.name} name columns that it lacks: {', '.join(absent)}. "
                    "They are taken for dropped. If one was renamed, its options still apply; a typo is an error."
                )
            if record.seen and set(self.scratch.waived_conditions.get(record.seen.id, ())) & {*self._lacking(record)}:
                yield (
                    f"The row filter of {record.name} names a column that it lacks, and was not checked. "
                    "If that column was renamed, the filter still applies; otherwise the table is in error."
                )
        if not (there or any(record.followed_by for record in self.after.values())):
            yield "The subscription matches no table of the scratch database."

    def _versions(self, name: str) -> tuple[Table, Table] | None:
        """Returns the source table before and after the migration, if it has been copied all along."""
        record = self.after.get(name)
        old = self.before.get(record.uid) if record else None
        if record and old and old.seen and record.seen and old.followed_by and record.followed_by:
            return old.seen, record.seen
        return None

    def _only_doubted(self, planned: set[str]) -> Iterator[TableImpact]:
        for name in self.after.keys() - planned:
            if (versions := self._versions(name)) and self._source_doubts(name, *versions):
                yield self._impact_of(TablePlan(name, Action.NONE, "The scratch database shows no work for it."), ())

    def _source_doubts(self, name: str, before: Table, now: Table) -> list[str]:
        return (
            self.scratch.doubts(before, now)
            if self.after[name].followed_by == "log" or not self.scratch.has_log
            else []
        )

    def _impact_of(self, plan: TablePlan, plans: Sequence[TablePlan]) -> TableImpact:
        record = self.after.get(plan.table)
        real = self.production.get(record.uid) if record else None
        rows, update = _rows_of(real) if real else None, plan.schema_update
        views = self.target.recreated_views(update).names if update and plan.table_statements else ()
        seconds = real.last_load.seconds if real and real.last_load else None
        doubts = self._doubts(plan, record, rows, plans) if record else ()
        return TableImpact(plan, tuple(doubts), rows, seconds, views)

    def _doubts(
        self, plan: TablePlan, record: TableRecord, rows: int | None, plans: Sequence[TablePlan]
    ) -> Iterator[str]:
        """Yields how production could lead to another plan."""
        subscription, source = self.context.subscription, self.scratch
        policy = options_of(subscription, record.name, record.bindings).policy.over(subscription.policy)
        limit = policy.over(self.context.settings.policy).auto_reload_max_rows
        if plan.action == Action.RELOAD and rows is None and limit is not None:
            yield f"If it has more than auto_reload_max_rows ({limit:,}) rows, it stops until someone reloads it."
        if plan.action.loads and (old := self.before.get(record.uid)) and old.uid in self.unloaded:
            yield f"Production may need no load. The scratch table could not be copied at first: {old.cause}"
        if (versions := self._versions(plan.table)) is None:
            if plan.action == Action.LOAD and subscription.publication and record.followed_by == "log":
                yield f"It is copied only if the publication {subscription.publication} holds it in production."
            if (
                plan.action == Action.LOAD
                and not source.has_log
                and any(p.action == Action.MARK_DROPPED for p in plans)
            ):
                yield "If it has the very rows of a table that is gone, it counts as that table under a new name."
            return
        before, now = versions
        yield from self._source_doubts(plan.table, before, now)
        was = {new: before.column(old) for old, new in pair_columns(before, now, {}).items()}
        if not source.has_ids and (update := plan.schema_update):
            kept = {old.source for old, new in update.pairs if new.source}
            gone = [c for c in before.columns if c not in was.values() and c.id not in kept]
            for column in (c for c in now.columns if c.id not in was):
                if twins := [old.name for old in gone if old.type == column.type]:
                    yield f"If column {column.name} gets the values of {' or '.join(twins)}, that counts as a rename."
        if plan.schema_update and plan.schema_update.after.soft_deletes and loses_values(plan.schema_update):
            yield "If the change cannot carry the values of its deleted rows, they are kept in a column or a copy."
        defaults = plan.schema_update.initial_defaults if plan.schema_update else {}
        if plan.schema_update:
            for copy in plan.schema_update.after.replicated:
                if copy.hashed and defaults.get(copy.id) is not None:
                    yield f"The default of column {copy.name} gets another hash under production's key."
                column = now.column(copy.source or "")
                fresh = column.id not in was or was[column.id].type != column.type
                holds_all = copy.type.kind in (TEXT.kind, BYTES.kind) and not copy.type.size
                natural = copy.type == self.target.map_type(column.type, column.id in now.key)
                bounded = column.type.kind == copy.type.kind == Kind.DECIMAL and copy.type.size and not column.type.size
                if fresh and not (holds_all or copy.hashed) and (bounded or not natural):
                    yield f"The type {copy.type} of column {copy.name} may not hold every value that production has."
