"""Any database that SQLAlchemy reaches as a target, and Db2, which is written to in the same way."""
