"""What surrounds every command: Airflow's connections, logging, errors and the exit code."""

from __future__ import annotations

import logging
import os
import sys
import traceback
from argparse import Namespace
from contextlib import redirect_stdout

from airflow_ddl_provider.cli.terminal import Terminal
from airflow_ddl_provider.model.errors import Problem

FINE, TROUBLE, NOT_DONE, INTERRUPTED = 0, 1, 3, 130
"""2 is argparse's, for a wrong command line."""


def run(name: str, arguments: Namespace) -> int:
    terminal = Terminal(arguments.json)
    # As in `airflow connections get`: without this, the Task SDK does not look in the metadata database.
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"
    try:
        # Standard output is the result's alone, whatever Airflow or a DAG file prints.
        with redirect_stdout(sys.stderr):
            from airflow_ddl_provider.cli import commands

            _log_to_stderr(arguments.verbose)
            return FINE if getattr(commands, name.replace("-", "_"))(arguments, terminal) else TROUBLE
    except Problem as problem:
        terminal.failure(problem)
        return NOT_DONE
    except KeyboardInterrupt:
        terminal.failure(Problem("Interrupted.", "The next cycle takes up whatever was left."))
        return INTERRUPTED
    except Exception as error:
        # Python's own exit code would be 1, which tells a script that the work was done.
        traceback.print_exc()
        terminal.failure(Problem(f"An unexpected {type(error).__name__} stopped the command."))
        return NOT_DONE


def _log_to_stderr(verbose: bool) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.__stdout__:
            handler.setStream(sys.stderr)
        # On the handler, because Airflow gives some loggers a level of their own.
        handler.setLevel(logging.INFO if verbose else logging.WARNING)
    # The ledger logs each event, which the commands print themselves.
    logging.getLogger("airflow_ddl_provider.ledger.session").disabled = not verbose
