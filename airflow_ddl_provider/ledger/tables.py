"""The ledger's tables. A change here needs a migration, and a new HEAD."""

from __future__ import annotations

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT

HEAD = "0003"
VERSION_TABLE = "_ddl_ledger_version"

metadata = sa.MetaData()
_Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_Json = sa.Text().with_variant(LONGTEXT(), "mysql")
_Blob = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")

# One row. A move sets the successor's connection when it begins, and the successor's id when it cannot be undone.
ledger = sa.Table(
    "_ddl_ledger",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("successor_conn_id", sa.Text),
    sa.Column("successor_id", sa.String(32)),
)

subscriptions = sa.Table(
    "_ddl_subscriptions",
    metadata,
    sa.Column("name", sa.String(100), primary_key=True),
    sa.Column("holder", sa.String(32), nullable=False),
    sa.Column("header", _Json, nullable=False),
    sa.Column("notified", sa.BigInteger, nullable=False, server_default="0"),
)

records = sa.Table(
    "_ddl_tables",
    metadata,
    sa.Column("uid", sa.String(32), primary_key=True),
    sa.Column("subscription", sa.String(100), nullable=False, index=True),
    sa.Column("synced_at", sa.Double),
    sa.Column("changed_at", sa.Double),
    sa.Column("status", _Json),
    sa.Column("record", _Json, nullable=False),
)

backlog = sa.Table(
    "_ddl_backlog",
    metadata,
    sa.Column("subscription", sa.String(100), primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("table_uid", sa.String(32), nullable=False),
    sa.Column("doubt", sa.String(20)),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Column("key_count", sa.BigInteger, nullable=False),
    sa.Column("key_data", _Blob),
)

ranges = sa.Table(
    "_ddl_load_ranges",
    metadata,
    sa.Column("load_id", sa.String(32), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("subscription", sa.String(100), nullable=False),
    sa.Column("table_uid", sa.String(32), nullable=False),
    sa.Column("done_at", sa.Double),
    sa.Column("result", _Json),
)

requests = sa.Table(
    "_ddl_requests",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("subscription", sa.String(100), nullable=False),
    sa.Column("request", _Json, nullable=False),
    sqlite_autoincrement=True,
)

events = sa.Table(
    "_ddl_events",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("subscription", sa.String(100), nullable=False),
    sa.Column("table_uid", sa.String(32)),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("event", _Json, nullable=False),
    sa.Index("_ddl_events_by_time", "subscription", "at"),
    sqlite_autoincrement=True,
)

versions = sa.Table(
    "_ddl_schema_versions",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("subscription", sa.String(100), nullable=False),
    sa.Column("table_uid", sa.String(32), nullable=False, index=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("superseded_at", sa.Double),
    sa.Column("version", _Json, nullable=False),
)

samples = sa.Table(
    "_ddl_samples",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("subscription", sa.String(100), nullable=False),
    sa.Column("table_uid", sa.String(32), nullable=False, index=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("row_count", sa.BigInteger, nullable=False),
    sa.Column("lag", sa.Double),
    sa.Index("_ddl_samples_by_time", "subscription", "at"),
)
