"""Create the ledger."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT

revision = "0001"
down_revision = None

_Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_Json = sa.Text().with_variant(LONGTEXT(), "mysql")
_Blob = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")


def upgrade() -> None:
    op.create_table(
        "_ddl_subscriptions",
        sa.Column("name", sa.String(100), primary_key=True),
        sa.Column("holder", sa.String(32), nullable=False),
        sa.Column("header", _Json, nullable=False),
        sa.Column("notified", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.create_table(
        "_ddl_tables",
        sa.Column("uid", sa.String(32), primary_key=True),
        sa.Column("subscription", sa.String(100), nullable=False, index=True),
        sa.Column("synced_at", sa.Double),
        sa.Column("changed_at", sa.Double),
        sa.Column("status", _Json),
        sa.Column("record", _Json, nullable=False),
    )
    op.create_table(
        "_ddl_backlog",
        sa.Column("subscription", sa.String(100), primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("table_uid", sa.String(32), nullable=False),
        sa.Column("doubt", sa.String(20)),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("key_count", sa.BigInteger, nullable=False),
        sa.Column("key_data", _Blob),
    )
    op.create_table(
        "_ddl_load_ranges",
        sa.Column("load_id", sa.String(32), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("subscription", sa.String(100), nullable=False),
        sa.Column("table_uid", sa.String(32), nullable=False),
        sa.Column("done_at", sa.Double),
        sa.Column("result", _Json),
    )
    op.create_table(
        "_ddl_requests",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("subscription", sa.String(100), nullable=False),
        sa.Column("request", _Json, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "_ddl_events",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("subscription", sa.String(100), nullable=False),
        sa.Column("table_uid", sa.String(32)),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("event", _Json, nullable=False),
        sa.Index("_ddl_events_by_time", "subscription", "at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "_ddl_schema_versions",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("subscription", sa.String(100), nullable=False),
        sa.Column("table_uid", sa.String(32), nullable=False, index=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("superseded_at", sa.Double),
        sa.Column("version", _Json, nullable=False),
    )
    op.create_table(
        "_ddl_samples",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("subscription", sa.String(100), nullable=False),
        sa.Column("table_uid", sa.String(32), nullable=False, index=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("lag", sa.Double),
        sa.Index("_ddl_samples_by_time", "subscription", "at"),
    )
