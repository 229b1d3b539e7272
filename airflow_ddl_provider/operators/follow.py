"""The operator that runs cycles for minutes on end."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.hooks.subscription import require_periods
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.states import State
from airflow_ddl_provider.operators import ledger_outages
from airflow_ddl_provider.operators.cycle import SyncOperator
from airflow_ddl_provider.operators.loads import start_loads
from airflow_ddl_provider.operators.review import request_reviews

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_ddl_provider.engine.cycle import TableChange

DURATION = timedelta(minutes=4, seconds=30)
"""With the tasks after it, a run then takes less than five minutes."""
_POLL_SECONDS = 2.0
_ATTEND_SECONDS = 30.0


class FollowOperator(SyncOperator):
    """Runs cycles for a time. It calls the notifiers meanwhile, and emits the Assets when it ends.

    :param duration: for how long. It ends sooner if its `execution_timeout` demands that.
    :param interval: the least time between two cycles. Default: none for a SQL target, and a minute for Iceberg.
    :param review_dag_id: the DAG to start for each plan or column that waits for a person. Default: none.
    :param reload_dag_id: the DAG to start for large loads. Default: this task loads them, beside its cycles.
    """

    def __init__(
        self,
        *,
        duration: timedelta = DURATION,
        interval: timedelta | None = None,
        review_dag_id: str | None = None,
        reload_dag_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_periods(duration, interval)
        self.duration, self.interval = duration, interval
        self.review_dag_id, self.reload_dag_id = review_dag_id, reload_dag_id
        self._stop: threading.Event | None = None
        self._failures = 0

    def on_kill(self) -> None:
        if self._stop:
            self._stop.set()

    def cycles(self, hook: SubscriptionHook, context: Context) -> list[TableChange]:
        from airflow_ddl_provider.engine.following import Superseded

        self._stop = threading.Event()
        duration = min(self.duration, self.execution_timeout * 0.8) if self.execution_timeout else self.duration
        with self._attended(hook, context):
            try:
                return hook.follow(
                    duration,
                    self.interval,
                    run_loads=self.run_loads and not self.reload_dag_id,
                    stop=self._stop,
                    on_cycle=lambda _, failure: self._note_outcome(context, failure),
                )
            except Superseded as ending:
                # The next run reads the DAG file again.
                self.log.info("%s", ending.cause)
                return ending.changes

    def _note_outcome(self, context: Context, failure: Problem | None) -> None:
        """Announces a failure of the ledger itself when it repeats, and hands it to the ledger when that is back."""
        earlier, self._failures = self._failures, self._failures + 1 if failure else 0
        if earlier:
            hook = SubscriptionHook(self.subscription)
            with suppress(Problem), ledger_outages.announced(hook, self.on_event or (), context):
                if failure:
                    raise failure

    @contextmanager
    def _attended(self, hook: SubscriptionHook, context: Context) -> Iterator[None]:
        """Does in a thread what other tasks do after a cycle, so that a slow notifier holds back no row."""
        ended = threading.Event()
        arguments = (self._attend, hook, context, ended)
        thread = threading.Thread(target=contextvars.copy_context().run, args=arguments, name="ddl-news", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _attend(self, hook: SubscriptionHook, context: Context, ended: threading.Event) -> None:
        last_event, due, is_last = None, 0.0, False
        while not is_last:
            is_last = ended.wait(_POLL_SECONDS)
            try:
                with hook.open_ledger() as ledger:
                    event = ledger.last_event_id(self.subscription.name)
                if event != last_event or time.monotonic() >= due:
                    last_event, due = event, time.monotonic() + _ATTEND_SECONDS
                    self._tell(context)
                    self._start_runs(hook, context)
            except Exception as error:
                self.log.warning("Reviews, loads and notices wait for now. %s", error)

    def _start_runs(self, hook: SubscriptionHook, context: Context) -> None:
        if self.review_dag_id:
            request_reviews(hook, self.review_dag_id)
        if self.reload_dag_id and any(status.state == State.LOADING for status in hook.status()):
            start_loads(hook, context, self.reload_dag_id, f"owed__{context['ti'].id}_{time.time():.0f}")
