"""The commands and their options. Every `airflow` command imports this module, so it imports nothing heavy."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

SUMMARY = "Keep copies of tables right while their schemas change"
_DEMO_PORT = 8080


class Option:
    """The arguments of `add_argument`."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    options: tuple[Option, ...]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _period(text: str) -> timedelta:
    is_seconds = text[-1:].lower() == "s" and text[:-1].isdecimal() and 0 < int(text[:-1]) < 10**6
    return timedelta(seconds=int(text[:-1])) if is_seconds else _duration(text)


def _duration(text: str) -> timedelta:
    unit = {"m": "minutes", "h": "hours", "d": "days"}.get(text[-1:].lower())
    if not (unit and text[:-1].isdecimal() and 0 < int(text[:-1]) < 10**6):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 30m, 12h or 2d")
    return timedelta(**{unit: int(text[:-1])})


def _switch(*flags: str, help: str) -> Option:
    return Option(*flags, action="store_true", help=help)


_WHICH = "a subscription's name, or the Python file that defines it: FILE.py or FILE.py:NAME"
_NAMES = "schema.table, or a wildcard in quotes"
_SUBSCRIPTION = Option("subscription", metavar="SUBSCRIPTION", help=_WHICH)
_TABLES = Option("tables", nargs="+", metavar="TABLE", help=_NAMES)
_ANY_TABLES = Option("tables", nargs="*", metavar="TABLE", help=f"{_NAMES} (default: all)")
_YES = _switch("-y", "--yes", help="do not ask for confirmation")
_DIGEST = Option("--digest", help="act only if the waiting plan or column is the one with this digest")
_COLUMNS = Option(
    "--columns", nargs="+", action="extend", metavar="COLUMN", help="answer about these held columns, not about a plan"
)
_OUTPUT = (
    _switch("--json", help="print one JSON document"),
    _switch("-v", "--verbose", help="log each step to standard error"),
)


def _command(name: str, help: str, *options: Option) -> Command:
    return Command(name, help, (_SUBSCRIPTION, *options, *_OUTPUT))


COMMANDS = (
    Command(
        "status",
        "Show whether cycles are failing, and each table's state and lag",
        (Option("subscription", nargs="?", metavar="SUBSCRIPTION", help=f"{_WHICH} (default: all)"), *_OUTPUT),
    ),
    _command(
        "plan",
        "Show what the next cycle would do, and change nothing",
        _switch("--exit-code", help="exit with 1 if any table needs more than its changed rows"),
    ),
    _command(
        "impact",
        "Try a migration on a scratch database, and show what it would do to the copies",
        Option(
            "--scratch", required=True, metavar="CONN_ID", help="a throw-away database with the schema as it is now"
        ),
        Option("--sql", nargs="+", action="extend", metavar="FILE", help="the migration's files, in their order"),
        Option("--run", metavar="COMMAND", help="instead of --sql: a shell command that migrates the scratch database"),
        Option("--target-type", metavar="TYPE", help="stands in for the target's connection: iceberg, postgres, ..."),
        _switch("--markdown", help="print Markdown, for a pull request"),
    ),
    _command("check", "Find what is missing in the source and the target, and say what mends it"),
    _command(
        "sync",
        "Run one cycle here, with every load that is owed",
        _switch("--follow", help="go on with a cycle whenever the source changes, until Ctrl-C or SIGTERM"),
        Option("--duration", type=_period, help="with --follow: stop after this long, such as 90s, 30m or 12h"),
        Option("--interval", type=_period, help="with --follow: the least time between two cycles, such as 10s"),
    ),
    _command("reload", "Load tables again, here and now", _TABLES),
    _command("suspend", "Pause tables; their changes are still gathered", _TABLES),
    _command("resume", "Let suspended tables catch up in the next cycle", _TABLES),
    _command(
        "approve",
        "Show the waiting plans or columns, and let them into the next cycle",
        _TABLES,
        _COLUMNS,
        _DIGEST,
        _YES,
    ),
    _command(
        "reject",
        "Refuse the waiting plans, which suspends their tables, or keep columns out",
        _TABLES,
        _COLUMNS,
        _DIGEST,
    ),
    _command(
        "verify",
        "Compare source and target row by row",
        _ANY_TABLES,
        _switch("--repair", help="also mend the rows that differ"),
    ),
    _command(
        "events",
        "Show the history, oldest first",
        _ANY_TABLES,
        Option("--last", type=_positive, default=50, metavar="N", help="how many events to show (default: 50)"),
    ),
    _command(
        "archive",
        "Compare the schema archive with the source, or write the source's definitions into it",
        _ANY_TABLES,
        _switch("--write", help="put each table's CREATE TABLE into its file first"),
    ),
    _command(
        "dbt-sources",
        "Print a dbt sources file that describes the copies",
        Option(
            "--warn-after",
            type=_duration,
            metavar="DURATION",
            help="have `dbt source freshness` warn of a table in which no row has changed for this long: 30m, 12h, 2d",
        ),
    ),
    _command("purge", "Erase the kept columns, copies and earlier versions of tables", _TABLES, _YES),
    _command(
        "erase",
        "Erase all that is held of some rows, beyond what the source shows now",
        Option("table", metavar="TABLE", help="schema.table"),
        Option("keys", nargs="*", metavar="KEY", help="a key; give one of several columns as VALUE,VALUE"),
        Option("--keys-file", metavar="FILE", help="a CSV file with one key on each line, or - for standard input"),
        _YES,
    ),
    _command("teardown", "Release the source's log and forget the subscription; the target tables stay", _YES),
    Command(
        "move-ledger",
        "Move every subscription, with its states, backlogs and history, to another ledger",
        (Option("--to", required=True, metavar="CONN_ID", help="the connection of the new ledger"), _YES, *_OUTPUT),
    ),
    Command(
        "demo",
        "Watch a small shop's tables follow their migrations; needs no set-up",
        (
            _switch("--serve", help="leave an Airflow running on this machine, with tables in several states"),
            Option("--port", type=_positive, help=f"serve on this port instead of {_DEMO_PORT}"),
            Option("--dir", metavar="FOLDER", help="work in this new or empty folder, and keep it afterwards"),
        ),
    ),
)


def _execute(name: str, arguments: argparse.Namespace) -> NoReturn:
    if name == "impact" and (bool(arguments.sql) == bool(arguments.run) or (arguments.json and arguments.markdown)):
        # Airflow's command definitions have no groups of options that exclude each other.
        parser = argparse.ArgumentParser("airflow-ddl impact", "%(prog)s SUBSCRIPTION --scratch CONN_ID ...")
        parser.error("give one of --sql and --run, and at most one of --json and --markdown")
    if name == "sync" and (arguments.duration or arguments.interval) and not arguments.follow:
        parser = argparse.ArgumentParser("airflow-ddl sync", "%(prog)s SUBSCRIPTION --follow ...")
        parser.error("--duration and --interval need --follow")
    if name == "demo":
        from airflow_ddl_provider.demo import launch

        launch(arguments.dir, arguments.port or (_DEMO_PORT if arguments.serve else None))
    from airflow_ddl_provider.cli.running import run

    sys.exit(run(name.replace("-", "_"), arguments))


def main(argv: Sequence[str] | None = None) -> NoReturn:
    parser = argparse.ArgumentParser(prog="airflow-ddl", description=f"{SUMMARY}.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('airflow-ddl-provider')}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for command in COMMANDS:
        subparser = subparsers.add_parser(command.name, help=command.help, description=f"{command.help}.")
        for option in command.options:
            subparser.add_argument(*option.flags, **option.settings)
    arguments = parser.parse_args(argv)
    _execute(arguments.command, arguments)


def airflow_commands() -> list[Any]:
    """The same commands, as the group `airflow ddl`."""
    from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand

    actions = [
        ActionCommand(
            name=command.name,
            help=command.help,
            func=partial(_execute, command.name),
            args=[Arg(option.flags, **option.settings) for option in command.options],
        )
        for command in COMMANDS
    ]
    return [GroupCommand(name="ddl", help=SUMMARY, subcommands=actions)]
