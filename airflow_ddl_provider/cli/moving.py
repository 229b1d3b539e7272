"""The `move-ledger` command."""

from __future__ import annotations

import getpass
from argparse import Namespace

from airflow_ddl_provider.cli.terminal import Terminal, text
from airflow_ddl_provider.hooks import connections
from airflow_ddl_provider.ledger import moving


def move_ledger(arguments: Namespace, terminal: Terminal) -> bool:
    # People often change the executor first, and only then learn that the default ledger must move.
    old, new = connections.ledger_endpoint(any_executor=True), connections.endpoint(arguments.to)
    next_step = f"set [ddl_provider] ledger_conn_id = {new.conn_id} in all of Airflow, and restart its components"
    with moving.opened(old, new) as move:
        names = move.subscriptions()
        if not arguments.yes:
            warning = f"This moves {', '.join(names)} out of {old.conn_id}. Their cycles fail until you {next_step}."
            terminal.confirm(f"Move the ledger to {new.conn_id}?", text(warning))
        names = move.run(connections.settings().lease_wait, getpass.getuser())
    terminal.result(
        {"subscriptions": names, "to": new.conn_id},
        text(f"Moved {', '.join(names)} to {new.conn_id}."),
        text(f"Now {next_step}.", "bold"),
    )
    return True
