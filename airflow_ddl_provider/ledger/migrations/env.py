"""Alembic's entry point. The ledger hands it an open connection."""

from alembic import context

from airflow_ddl_provider.ledger.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
