"""Sets the stage for `engine.impact`: the scratch database, and whatever of production can be reached and read."""

from __future__ import annotations

import logging
import re
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.engine.context import Context
from airflow_ddl_provider.engine.impact import foretell
from airflow_ddl_provider.hooks import connections
from airflow_ddl_provider.hooks.scratch_guard import answers, require_apart
from airflow_ddl_provider.ledger.session import LedgerSession
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest, Problem, SetupError
from airflow_ddl_provider.model.hashing import AnyKey
from airflow_ddl_provider.model.impact import Impact
from airflow_ddl_provider.model.schema import OWN_PREFIX, Table
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.sources.scratch import MigrationFailed, SqlFile, open_scratch
from airflow_ddl_provider.targets import open_target
from airflow_ddl_provider.targets.offline import open_offline
from airflow_ddl_provider.targets.stand_in import StandIn

_OUTPUT_LINES = 20
_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^\s]+(?=@)|(\b\w*(?:password|pwd)['\"]?\s*[=:]\s*)(?:'[^']*'|\S+)", re.I)


@contextmanager
def untouched_ledger() -> Iterator[Ledger]:
    """Gives the real ledger as it is: it is neither created nor migrated. Raises a Problem if it cannot be read."""
    endpoint = connections.ledger_endpoint()
    if not (Path(endpoint.path).exists() if endpoint.path else answers(endpoint)):
        raise SetupError("The ledger cannot be reached.", "Name the Python file that defines the subscription.")
    with closing(Ledger(endpoint, migrate=False)) as ledger:
        yield ledger


def impact(
    subscription: Subscription,
    scratch_conn_id: str,
    sql: Sequence[str | Path] = (),
    run: str | None = None,
    target_type: str | None = None,
) -> Impact:
    if bool(sql) == bool(run):
        raise InvalidRequest("There must be one migration to try.", "Give either files of SQL or a command.")
    files = [SqlFile.read(Path(path)) for path in sql]
    real, endpoint = _real_endpoints(subscription), connections.endpoint(scratch_conn_id)
    if (source := real.get("source")) and source.conn_type != endpoint.conn_type:
        raise InvalidRequest(
            f"The scratch connection {scratch_conn_id} is of type {endpoint.conn_type}, and the source of type "
            f"{source.conn_type}.",
            "Give --scratch a database of the source's kind.",
        )
    secrets = [password for each in (endpoint, *real.values()) if (password := each.fields.get("password"))]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="ddl-impact-")))
        scratch = stack.enter_context(closing(open_scratch(endpoint, subscription)))
        require_apart(scratch, real.items(), files)
        scratch.stand_in_for(source)
        target = _stand_in(subscription, real.get("target"), target_type, folder)
        stack.callback(target.rules.close)
        records = _real_records(subscription)
        ledger = Ledger(Endpoint("a temporary ledger", "sqlite", lambda: None, str(folder / "ledger.db")))
        stack.callback(ledger.close)
        stack.enter_context(_events_unlogged())

        def migrate() -> None:
            try:
                for file in files:
                    scratch.run_file(file)
                if run:
                    with scratch.watching():
                        _run(run)
            except MigrationFailed as failure:
                raise MigrationFailed(_masked(failure.cause, secrets)) from None

        # A standby and a window decide only where and when production's rows are read.
        rehearsed = subscription.model_copy(update={"read_conn_id": None, "load_window": None})
        key = AnyKey(b"impact", subscription.name) if subscription.hash_key_conn_id else None
        result = foretell(Context(rehearsed, scratch, target, ledger, connections.settings(), key), records, migrate)
    notes = [] if records else ["The ledger was not read, so the tables' rows and load times are unknown."]
    if not target.live:
        notes.append("The target was not read, so its views and other people's tables are unknown.")
    return replace(result, notes=(*result.notes, *notes))


@contextmanager
def _events_unlogged() -> Iterator[None]:
    """Keeps this thread's events out of the log, where they would look like production's."""
    logger, thread = logging.getLogger(LedgerSession.__module__), threading.get_ident()

    def is_real(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_real)
    try:
        yield
    finally:
        logger.removeFilter(is_real)


def _real_endpoints(subscription: Subscription) -> dict[str, Endpoint]:
    """Returns, by role, those of the subscription's connections that are defined here."""
    found: dict[str, Endpoint] = {}
    for role, conn_id in [
        ("source", subscription.source_conn_id),
        ("target", subscription.target_conn_id),
        ("source's standby", subscription.read_conn_id),
    ]:
        with suppress(SetupError):
            found |= {role: connections.endpoint(conn_id)} if conn_id else {}
    with suppress(SetupError):
        found["ledger"] = connections.ledger_endpoint()
    return found


def _real_records(subscription: Subscription) -> list[TableRecord]:
    # A ledger of a later release may hold JSON that we cannot read.
    with suppress(Problem, ValueError), untouched_ledger() as ledger:
        return list(ledger.preview(subscription.name).records.values())
    return []


def _stand_in(subscription: Subscription, real: Endpoint | None, target_type: str | None, folder: Path) -> StandIn:
    """Returns a target in memory. It starts from the real one if that answers, and is of the type that is asked for."""
    target_type = target_type and target_type.strip().lower()
    if real is None or (target_type or real.conn_type).replace("mariadb", "mysql") != real.conn_type:
        if not target_type:
            raise InvalidRequest(
                f"The target's connection {subscription.target_conn_id} is not defined here, or has no driver.",
                "Name the target's type instead, as in --target-type iceberg.",
            )
        return StandIn(open_offline(target_type, folder, {}), live=False)
    if answers(real):
        target = open_target(real)
        target.read_only = True
        try:
            schema = subscription.schema_for(Table("", OWN_PREFIX, OWN_PREFIX, ()))
            target.inspect(target.identifier(schema, f"{OWN_PREFIX}probe"))
            return StandIn(target, live=True)
        except Problem:
            target.close()
    return StandIn(open_offline(target_type or real.conn_type, folder, real.fields.get("extra") or {}), live=False)


def _run(command: str) -> None:
    """Runs the command in a shell. It is never shown, since it may hold a password, and its output only on failure."""
    with TemporaryFile("w+", errors="replace") as output:
        code = subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        if code:
            output.seek(0)
            last = "".join(f"\n  {line}" for line in output.read().splitlines()[-_OUTPUT_LINES:])
            raise MigrationFailed(f"The migration failed: its command ended with status {code}.{last}\n")


def _masked(text: str, secrets: Sequence[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)
