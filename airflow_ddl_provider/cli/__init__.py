"""The command line, the same as `airflow-ddl` and `airflow ddl`."""

from airflow_ddl_provider.cli.definition import airflow_commands, main

__all__ = ["airflow_commands", "main"]
