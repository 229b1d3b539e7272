"""Db2 for z/OS, LUW and IBM i as a source."""
