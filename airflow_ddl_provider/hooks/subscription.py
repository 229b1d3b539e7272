"""`SubscriptionHook`. The engine is imported late, so that parsing a DAG loads no driver."""

from __future__ import annotations

import getpass
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_ddl_provider.hooks import connections
from airflow_ddl_provider.ledger.records import RangeResult, Verb, Version
from airflow_ddl_provider.model.erasure import Erasure
from airflow_ddl_provider.model.errors import InvalidRequest, Problem, SetupError, Unreachable
from airflow_ddl_provider.model.health import Health, Outage
from airflow_ddl_provider.model.held_columns import HeldColumn
from airflow_ddl_provider.model.impact import Impact
from airflow_ddl_provider.model.plan import TablePlan
from airflow_ddl_provider.model.states import Event, TableStatus, Verification
from airflow_ddl_provider.model.subscription import Subscription

if TYPE_CHECKING:
    from airflow_ddl_provider.engine.context import Context
    from airflow_ddl_provider.engine.cycle import TableChange
    from airflow_ddl_provider.engine.following import OnCycle
    from airflow_ddl_provider.engine.loads import RangeRef
    from airflow_ddl_provider.engine.outages import IsCurrent
    from airflow_ddl_provider.engine.sync import Progress
    from airflow_ddl_provider.ledger.store import Ledger
    from airflow_ddl_provider.model.archive import Divergence

Tables = Iterable[str] | str
"""Names as `schema.table`, or wildcards."""
Columns = Iterable[str | HeldColumn] | str | HeldColumn
_TIMED_OUT = Problem(
    "A cycle did not end within its task's execution_timeout.",
    "Look in the task's log for what it waited for, or allow more time.",
)


def _listed(tables: Tables) -> list[str]:
    return [tables] if isinstance(tables, str) else list(tables)


def require_periods(duration: timedelta, interval: timedelta | None) -> None:
    for name, period in {"duration": duration, "interval": timedelta() if interval is None else interval}.items():
        if not isinstance(period, timedelta):
            raise TypeError(f"{name} must be a timedelta, such as timedelta(seconds=30), not {period!r}")
        if period < timedelta():
            raise ValueError(f"{name} must not be negative")


class SubscriptionHook(BaseHook):
    """Does everything that a subscription's DAGs do, in the calling process.

    :param subscription: what to copy.
    :param actor: who is recorded as having asked. Default: the operating system's user.
    :param will_retry: the caller tries again after a failure, so `cycle_failed` waits for a second one.
    """

    def __init__(self, subscription: Subscription, actor: str | None = None, will_retry: bool = False) -> None:
        super().__init__()
        self.subscription = subscription
        self._actor = actor
        self.will_retry = will_retry

    @property
    def actor(self) -> str:
        return self._actor or getpass.getuser()

    @staticmethod
    def open_ledger(read_only: bool = False) -> AbstractContextManager[Ledger]:
        """Opens the ledger for a `with` block. With `read_only`, a missing SQLite file is not created."""
        return connections.previewed_ledger() if read_only else closing(connections.open_ledger())

    @contextmanager
    def _context(self, read_only: bool = False) -> Iterator[Context]:
        with self.open_ledger(read_only) as ledger, self._connected(ledger, read_only) as context:
            yield context

    @contextmanager
    def _connected(self, ledger: Ledger, read_only: bool = False) -> Iterator[Context]:
        from airflow_ddl_provider.engine.context import Context
        from airflow_ddl_provider.sources import open_source
        from airflow_ddl_provider.targets import open_target

        subscription = self.subscription
        with ExitStack() as stack:
            source = open_source(connections.source_endpoint(subscription), subscription)
            target = open_target(connections.endpoint(subscription.target_conn_id))
            stack.callback(source.close)
            stack.callback(target.close)
            target.read_only = read_only
            yield Context(
                subscription, source, target, ledger, connections.settings(), connections.hash_key(subscription)
            )

    @contextmanager
    def _cycling(self, only: Collection[str] | None, is_current: IsCurrent | None = None) -> Iterator[Context]:
        """Gives the context for cycles of these tables, and records in the subscription's health how they end."""
        from airflow_ddl_provider.engine import outages

        with self.open_ledger() as ledger:
            try:
                with (
                    outages.recorded(ledger, self.subscription, only, self.will_retry, is_current),
                    self._connected(ledger) as context,
                ):
                    yield context
            except Unreachable as error:
                # It has outlasted the retries, so to the caller it is what stops the whole subscription.
                raise SetupError(error.cause, error.remedy or "The next cycle tries again.") from None
            except AirflowTaskTimeout:
                if outage := outages.caused_by(_TIMED_OUT, only):
                    outages.record_failure(ledger, self.subscription, outage, self.will_retry, is_current)
                raise

    def sync(
        self,
        only: Iterable[str] | str | None = None,
        run_loads: bool = True,
        progress: Progress | None = None,
        missing_ok: bool = False,
    ) -> list[TableChange]:
        """Runs one whole cycle, with every load that is owed.

        A table's trouble goes into its state, and is not raised. What stops the cycle is raised, and `health` tells it.

        :param only: exact names of the tables to plan and write. The log is read for all of them anyway.
        :param run_loads: False leaves the ranges of large loads to `load_range`.
        :param progress: called after each range.
        :param missing_ok: pass over a name in `only` that is no table's, instead of refusing to begin.
        :return: the commits that changed what readers of the target see.
        """
        from airflow_ddl_provider.engine import log_only, sync

        names = None if only is None else set(_listed(only))
        with self._cycling(names) as context:
            if names and not missing_ok:
                log_only.require_tables(context, names)
            return sync.sync(context, names, run_loads, progress)

    def follow(
        self,
        duration: timedelta,
        interval: timedelta | None = None,
        *,
        run_loads: bool = True,
        stop: threading.Event | None = None,
        on_cycle: OnCycle | None = None,
    ) -> list[TableChange]:
        """Runs cycles for this long: one whenever the source's log has a change, and at least one a minute.

        It goes on through an outage, which `health` tells. It raises if the cycles are failing when it ends. It raises
        InvalidRequest if another caller runs the subscription with other options, or removes it.

        :param interval: the least time between two cycles. Default: none for a SQL target, and a minute for Iceberg.
        :param run_loads: False leaves the ranges of large loads to `load_range`.
        :param stop: set it to end the run after the current cycle.
        :param on_cycle: called after each cycle with its commits, and with its failure or None.
        :return: for each table that changed, the sum of its commits.
        """
        from airflow_ddl_provider.engine.following import Follower
        from airflow_ddl_provider.engine.staging import BackgroundStaging

        require_periods(duration, interval)
        staging = BackgroundStaging(self._context)
        follower = Follower(
            self.subscription, duration, interval, stop or threading.Event(), on_cycle, staging, run_loads
        )
        retrying = SubscriptionHook(self.subscription, self._actor, will_retry=True)
        return follower.run(lambda: retrying._cycling(None, follower.definition.is_current))

    def record_failure(self, problem: Problem) -> None:
        """Shows in the health that a step before the cycle could not connect. The event waits for a second failure."""
        from airflow_ddl_provider.engine import outages

        if isinstance(problem, SetupError | Unreachable) and (outage := outages.caused_by(problem)):
            with suppress(Problem), self.open_ledger() as ledger:
                outages.record_failure(ledger, self.subscription, outage, will_retry=True)

    def record_lost_cycle(self, problem: Problem, since: datetime) -> None:
        """Begins an outage for a cycle that was killed, unless some cycle has ended well after `since`."""
        from airflow_ddl_provider.engine import outages

        with self.open_ledger() as ledger:
            header = ledger.headers().get(self.subscription.name)
            if header and header.cycled_at and header.cycled_at >= since:
                return
            known = header.outage if header else None
            if not (known and known.announced):
                outage = known or Outage(problem.cause, problem.remedy)
                outages.record_failure(ledger, self.subscription, outage, will_retry=False)

    def plan(self) -> list[TablePlan]:
        """Returns what `sync` would do about each table that needs more than its changed rows. Changes nothing."""
        from airflow_ddl_provider.engine import preview, sync

        with self._context(read_only=True) as context:
            return sync.with_retries(lambda: preview.plan(context))

    def impact(
        self,
        scratch_conn_id: str,
        sql: Iterable[str] | str = (),
        run: str | None = None,
        target_type: str | None = None,
    ) -> Impact:
        """Runs a migration on a scratch database, and returns what it would do to the copies. Changes nothing else.

        :param sql: the paths of the migration's files.
        :param run: instead of `sql`, a shell command that migrates the scratch database.
        :param target_type: stands in for a target connection that is not defined.
        """
        from airflow_ddl_provider.hooks.impact import impact

        return impact(self.subscription, scratch_conn_id, _listed(sql), run, target_type)

    def check(self) -> list[Problem]:
        """Returns what is missing, each with its `cause` and `remedy`."""
        from airflow_ddl_provider.engine import preview

        try:
            with self._context(read_only=True) as context:
                return preview.check(context)
        except Problem as problem:
            return [problem]

    def status(self) -> list[TableStatus]:
        with self.open_ledger() as ledger:
            return list(ledger.statuses(self.subscription.name).values())

    def health(self) -> Health:
        """Tells whether the cycles are failing, why and since when, and which tables are in trouble."""
        with self.open_ledger() as ledger:
            return ledger.health(self.subscription)

    def events(self) -> list[Event]:
        """Returns the subscription's events, oldest first."""
        with self.open_ledger() as ledger:
            return ledger.events(self.subscription.name)

    def history(self, table: str) -> list[Version]:
        """Returns the table's schema versions, oldest first."""
        from airflow_ddl_provider.engine.requests import select

        with self.open_ledger() as ledger:
            records = select(ledger.preview(self.subscription.name), table)
            return [version for record in records for version in ledger.versions(record.uid)]

    def request(
        self,
        verb: Verb,
        tables: Tables,
        detail: str = "",
        digests: Mapping[str, str] | None = None,
        wait: float = 0,
    ) -> list[str]:
        """Asks for something that takes effect by the next cycle. Returns the names of the tables.

        :param wait: seconds to wait for a running cycle to end, after which Busy is raised. 0: return at once.
        """
        from airflow_ddl_provider.engine import log_only
        from airflow_ddl_provider.engine.requests import ask

        if not (tables := _listed(tables)):
            return []

        def leave() -> list[str]:
            with self.open_ledger() as ledger:
                return ask(ledger, self.subscription.name, verb, tables, self.actor, detail, digests, wait)

        try:
            return leave()
        except InvalidRequest:
            if verb not in (Verb.RELOAD, Verb.SUSPEND):
                raise
        # The table may be newer than the last cycle.
        with self._context() as context:
            log_only.discover(context, tables)
        return leave()

    def reload(self, tables: Tables, progress: Progress | None = None) -> list[TableChange]:
        """Loads these tables again, now. Readers have the old rows until the new ones are complete."""
        names = self.request(Verb.RELOAD, tables)
        return self.sync(only=names, progress=progress) if names else []

    def suspend(self, tables: Tables) -> None:
        """Returns once no cycle is using the tables. Their changed keys are still gathered."""
        self.request(Verb.SUSPEND, tables, wait=connections.settings().lease_wait)

    def resume(self, tables: Tables) -> None:
        self.request(Verb.RESUME, tables)

    def approve(self, tables: Tables, digests: Mapping[str, str] | None = None, columns: Columns | None = None) -> None:
        """Approves the plans that wait now, or with `columns` admits those columns. The next cycle does the work.

        :param digests: by table, the digest that its plan must still have.
        :param columns: names, or items of a status's `held_columns`, which count only if they are still as shown.
        """
        self._answer(Verb.APPROVE, tables, digests, columns)

    def reject(self, tables: Tables, digests: Mapping[str, str] | None = None, columns: Columns | None = None) -> None:
        """Rejects the plans that wait, which suspends their tables. With `columns`, only keeps those columns out."""
        self._answer(Verb.REJECT, tables, digests, columns)

    def _answer(self, verb: Verb, tables: Tables, digests: Mapping[str, str] | None, columns: Columns | None) -> None:
        from airflow_ddl_provider.engine.requests import answer_columns

        if columns is None:
            self.request(verb, tables, digests=digests)
        elif digests:
            raise InvalidRequest("Digests of plans do not go with columns.", "Pass items of `held_columns` instead.")
        elif tables := _listed(tables):
            named = [columns] if isinstance(columns, str | HeldColumn) else list(columns)
            with self.open_ledger() as ledger:
                answer_columns(ledger, self.subscription.name, verb, tables, named, self.actor)

    def drain(self) -> None:
        """Moves changed keys from the source's log into the backlogs. Writes no table, and creates no slot."""
        from airflow_ddl_provider.engine import log_only

        with self.open_ledger() as ledger:
            header = ledger.headers().get(self.subscription.name)
        if header and header.position is not None:
            with self._cycling(only=()) as context:
                log_only.drain(context)

    def pending_ranges(self) -> list[RangeRef]:
        """Returns the ranges of running loads that are not staged yet."""
        from airflow_ddl_provider.engine import loads

        with self._context() as context:
            return loads.pending(context)

    def loads_in_one_task(self) -> bool:
        """Returns whether only one process at a time can open the target, as with a DuckDB file."""
        with self._context() as context:
            return context.target.single_process

    def load_range(self, ref: RangeRef) -> RangeResult | None:
        """Stages one range. Needs no lease, so any number of workers can do so at once. A cycle publishes the load."""
        from airflow_ddl_provider.engine import loads, sync

        with self._context() as context:
            return sync.with_retries(lambda: loads.load_range(context, ref))

    def verify(
        self,
        tables: Tables | None = None,
        repair: bool = False,
        budget: timedelta | None = None,
        older_than: timedelta | None = None,
    ) -> list[Verification]:
        """Compares tables with their source, row by row, the longest unverified first. Each outcome is an event too.

        :param repair: write the rows that differ, and compare again. Without it, no table is written.
        :param budget: begin no further table after this long.
        :param older_than: leave out tables that were verified more recently.
        """
        from airflow_ddl_provider.engine.verify import verify

        with self._context() as context:
            return verify(context, tables, repair, budget, older_than, self.actor)

    def maintain(self) -> None:
        """Compacts Iceberg tables, expires their old snapshots and removes their orphan files."""
        from airflow_ddl_provider.engine.upkeep import maintain

        with self._context() as context:
            maintain(context)

    def write_archive(self, tables: Tables | None = None) -> list[Path]:
        """Puts each table's live CREATE TABLE into its file in `schema_archive_dir`. The rest of a file stays."""
        from airflow_ddl_provider.engine import archiving, sync

        with self._context() as context:
            return sync.with_retries(lambda: archiving.write(context, tables))

    def compare_archive(self) -> list[Divergence]:
        """Returns how the schema archive differs from the live catalog, and what in it cannot be used."""
        from airflow_ddl_provider.engine import archiving, sync

        with self._context() as context:
            return sync.with_retries(lambda: archiving.compare(context))

    def purge(self, tables: Tables, *, agreed: Collection[str] | None = None) -> None:
        """Drops kept columns and copies, and the snapshots and files that hold their values.

        :param agreed: the losses that the command line has listed. If there is another by now, nothing is erased.
        """
        from airflow_ddl_provider.engine import removal

        with self._context() as context:
            removal.purge(context, tables, self.actor, agreed)

    def erase(self, table: str, keys: object) -> Erasure:
        """Removes all that is held of some rows beyond what the source shows now, and the table's earlier versions.

        :param table: one table's exact name. It may be dropped, or no longer subscribed.
        :param keys: a list of values, or of tuples in the order of the key's columns. Each may be typed or text.
        :return: the counts, and the keys that were found nowhere.
        """
        from airflow_ddl_provider.engine.erasure import erase

        with self._context() as context:
            return erase(context, table, keys, self.actor)

    def teardown(self) -> None:
        """Drops the slot and forgets the subscription. The target tables stay."""
        from airflow_ddl_provider.engine import outages, removal

        with self.open_ledger() as ledger:
            try:
                with self._connected(ledger) as context:
                    removal.teardown(context)
            except (SetupError, Unreachable) as problem:
                # Or a subscription whose connections never worked would be shown as failing for ever.
                if not outages.forget_unstarted(ledger, self.subscription.name):
                    raise
                self.log.warning("No cycle had worked, so it is forgotten with no look for a slot. %s", problem.cause)
