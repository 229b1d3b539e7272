"""Give the ledger an id, and a place to say that it has moved."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # On MySQL, a migration that was killed may have left the table behind.
    if sa.inspect(op.get_bind()).has_table("_ddl_ledger"):
        op.drop_table("_ddl_ledger")
    ledger = op.create_table(
        "_ddl_ledger",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("successor_conn_id", sa.Text),
        sa.Column("successor_id", sa.String(32)),
    )
    op.bulk_insert(ledger, [{"id": uuid.uuid4().hex}])
