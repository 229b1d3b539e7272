"""Runs the terminal demo. After each migration it runs the sync DAG, and compares the copy with the source."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from airflow.utils.db import initdb
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from airflow_ddl_provider.demo import shop
from airflow_ddl_provider.demo.workspace import Workspace
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.hooks.connections import endpoint
from airflow_ddl_provider.model.errors import Problem
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.states import State, TableStatus
from airflow_ddl_provider.ui.words import counted


def tour(workspace: Workspace, console: Console) -> None:
    console.print("In a throw-away Airflow, the DAG shop_sync copies a SQLite shop into Iceberg.")
    with console.status("Setting Airflow up"):
        initdb()
        guide = _Guide(workspace, console)
    workspace.sql(shop.OPENING)
    guide.heading("The first run loads every table")
    guide.run_dag()
    for migration in shop.MIGRATIONS:
        guide.migrate(migration)
        guide.run_dag()
    guide.migrate(shop.NEEDS_APPROVAL)
    guide.run_dag(waiting=["main.payments"])
    guide.heading("The plan is approved")
    guide.say("command", ["airflow-ddl approve shop main.payments"], "cyan")
    guide.hook.approve("main.payments")
    guide.run_dag()
    guide.foretell(shop.NEEDS_RELOADS)
    guide.conclude()


class _Guide:
    def __init__(self, workspace: Workspace, console: Console) -> None:
        self.workspace, self.console, self.steps = workspace, console, 0
        variables = workspace.load_dag_file()
        self.dag, self.subscription = variables["dags"].sync, variables["shop"]
        self.hook = SubscriptionHook(self.subscription)

    def heading(self, title: str) -> None:
        self.steps += 1
        self.console.print(f"\n{self.steps}. {title}", style="bold")

    def say(self, label: str, lines: Iterable[str], style: str = "") -> None:
        block = Table.grid()
        block.add_column(width=9, style="dim")
        block.add_column(style=style, overflow="fold")
        for number, line in enumerate(lines):
            block.add_row("" if number else label, Text(line))
        self.console.print(Padding.indent(block, 3))

    def migrate(self, migration: shop.Migration) -> None:
        self.heading(migration.title)
        self.say("source", migration.statements, "cyan")
        self.workspace.sql(migration.script)

    def foretell(self, migration: shop.Migration) -> None:
        self.heading("The next migration is tried on an empty scratch database, before it ships")
        self.workspace.make_scratch()
        (file := self.workspace.folder / "next.sql").write_text(migration.script)
        self.say("next.sql", migration.statements, "cyan")
        self.say("command", ["airflow-ddl impact shop --scratch demo_scratch --sql next.sql"], "cyan")
        tables = self.hook.impact("demo_scratch", [str(file)]).tables
        if not (tables and all(table.disruptive for table in tables)):
            raise Problem("The demo expected this migration to stop its tables.")
        lines = [f"{t.plan.table}: {t.plan.action}. {t.plan.cause}" for t in tables]
        self.say("impact", lines, "yellow")

    def run_dag(self, waiting: Iterable[str] = ()) -> None:
        self._show_plans(self.hook.plan())
        with self.console.status("Running shop_sync"):
            run = self.dag.test()
        if run.state != "success":
            raise RuntimeError(f"The run of {self.dag.dag_id} ended as {run.state}.")
        statuses = self.hook.status()
        active = [status for status in statuses if status.state == State.ACTIVE]
        held = [status for status in statuses if status.state != State.ACTIVE]
        self.say("state", [f"{status.table} is {status.state}. {status.next_step}" for status in held], "yellow")
        if {status.table for status in held} != set(waiting):
            raise Problem("The demo expected other states.", " ".join(status.reason for status in held))
        rows = sum(self._compare(status)[0] for status in active)
        verdict = f"{counted(len(active), 'table')} active; their {rows:,} rows are equal in source and lake"
        self.say("checked", [verdict], "green")

    def _show_plans(self, plans: list[TablePlan]) -> None:
        drifted = [plan for plan in plans if plan.action != Action.LOAD]
        self.say("drift", [f"{plan.table}: {change}" for plan in drifted for change in plan.changes])
        self.say("decision", [f"{plan.table}: {plan.action}. {plan.cause}" for plan in plans])
        for plan in drifted:
            self.say("lake" if plan.action.writes else "proposed", plan.statements, "cyan")

    def _compare(self, status: TableStatus) -> tuple[int, list[str]]:
        """Compares a copy with its source, and returns the copy's row count and columns."""
        options = self.subscription.overrides.get(status.table)
        excluded = set(options.exclude_columns if options else ())
        with closing(endpoint(self.subscription.target_conn_id).connect()) as catalog:
            copy = catalog.load_table(status.target).scan().to_arrow()
        with closing(sqlite3.connect(self.workspace.shop)) as connection:
            connection.row_factory = sqlite3.Row
            cursor = connection.execute(f"SELECT * FROM {status.table}")
            columns = [column[0] for column in cursor.description if column[0] not in excluded]
            original = _as_text(cursor, columns)
        if (excluded | set(columns)) & set(copy.column_names) != set(columns):
            raise Problem(f"{status.target} has the columns {', '.join(copy.column_names)}, which is wrong.")
        if original != _as_text(copy.to_pylist(), columns):
            raise Problem(f"The rows of {status.target} differ from those of {status.table}.")
        return len(copy), copy.column_names

    def conclude(self) -> None:
        self.console.print("\nThe lake now", style="bold")
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, 3))
        table.add_column("TABLE")
        table.add_column("STATE", style="green")
        table.add_column("ROWS", justify="right")
        table.add_column("COLUMNS")
        for status in self.hook.status():
            rows, columns = self._compare(status)
            table.add_row(status.target, status.state, f"{rows:,}", ", ".join(columns))
        self.console.print(table)
        self.console.print("\nThe dropped column fax is kept, and the excluded password_hash was never copied.")
        self.console.print("To see the Replication page in Airflow, run: airflow-ddl demo --serve")


def _as_text(rows: Iterable[Any], columns: list[str]) -> Counter[tuple[str | None, ...]]:
    # Values are compared as text, because a column of both numbers and text in SQLite is a string in Iceberg.
    return Counter(tuple(None if row[name] is None else str(row[name]) for name in columns) for row in rows)
