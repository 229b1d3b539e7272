"""Replays a folder of .sql files on a throw-away PostgreSQL, and checks the copies after each file.

Run it from the project's root:

    .venv/bin/python -m tools.replay FOLDER --rows 4

The files are applied with psql in the order of their names. It ends with status 1 at the first cycle after which
a table is not active and equal to its source. With --impact it also asks `impact` about each file, and lists where
the next cycle did something else.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.contract import quote
from tests.support.environment import isolate_airflow
from tests.support.postgres import PostgresSource
from tests.support.registry import TARGETS
from tests.support.servers import Servers
from tests.support.world import World
from tools import migrations
from tools.foretelling import Foreteller
from tools.row_generator import RowGenerator


@dataclass
class Summary:
    files: int = 0
    cycles: int = 0
    #: Rows in each source table at the end.
    rows: dict = field(default_factory=dict)
    written: Counter = field(default_factory=Counter)
    #: What the made-up rows cost: tables emptied for a file, and tables that take no row.
    notes: list = field(default_factory=list)
    states: dict = field(default_factory=dict)
    loads: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    foretold: list = field(default_factory=list)

    def __str__(self):
        filled = sum(map(bool, self.rows.values()))
        lines = [
            *self.notes,
            f"files: {self.files}",
            f"cycles: {self.cycles}",
            f"tables: {len(self.rows)}, {filled} of them with rows",
            f"rows: {sum(self.rows.values())}",
            f"generated: {_counts(self.written)}",
            *(f"{target}: {_counts(states)}; {self.loads[target]} loads" for target, states in self.states.items()),
            *self.foretold,
            *self.faults,
            f"faults: {len(self.faults)}",
        ]
        return "\n".join(lines)


def replay(files, source, worlds, *, rows=0, seed=0, keep_going=False, foretellers=(), progress=print):
    """`worlds` maps a label to a World on `source`."""
    summary = Summary()
    for world in worlds.values():
        world.subscribe(tables=["*.*"])
        if foretellers:
            # What is wrong before the first file is not that file's doing.
            world.sync()
    generator = RowGenerator(source.connect, seed)
    for path in files:
        started = time.monotonic()
        # Rows are written on both sides of the file, so that one cycle meets rows of both shapes.
        generator.write(rows // 2)
        try:
            if emptied := migrations.apply(source, path, may_delete_rows=rows > 0):
                summary.notes.append(f"{path.name} failed on the generated rows; emptied {', '.join(emptied)}")
        except migrations.MigrationError as error:
            summary.faults.append(str(error))
            break
        generator.write(rows - rows // 2)
        summary.files += 1
        for foreteller in foretellers:
            foreteller.foretell(path, emptied)
        for label, world in worlds.items():
            world.sync()
            summary.cycles += 1
            summary.faults += [f"{path.name}, into {label}: {fault}" for fault in world.faults()]
        for foreteller in foretellers:
            foreteller.compare(path)
        progress(f"{summary.files}/{len(files)} {path.name} ({time.monotonic() - started:.1f} s)")
        if summary.faults and not keep_going:
            break
    for each in foretellers:
        count = f"{each.agreed} of {summary.files} files foretold; {len(each.differences)} of {each.plans} plans differ"
        summary.foretold += [f"{each.label}: {count}", *(f"  {line}" for line in each.differences)]
    summary.written = generator.written
    summary.notes += [f"{table} takes no generated row: {reason}" for table, reason in generator.refusals.items()]
    for table in source.tables():
        summary.rows[table] = source.sql(f"SELECT count(*) FROM {quote(*source.split(table))}")[0][0]
    for label, world in worlds.items():
        summary.states[label] = Counter(world.states().values())
        summary.loads[label] = world.loads().total()
    return summary


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=0, help="rows to make up for each table and file (default: none)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--targets", nargs="*", choices=TARGETS, default=["iceberg", "postgres"])
    parser.add_argument("--keep-going", action="store_true", help="go on after a wrong cycle")
    parser.add_argument("--impact", action="store_true", help="compare each cycle with what `impact` foretold")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.sql"))
    if not files:
        parser.error(f"there is no .sql file in {arguments.folder}")

    isolate_airflow()
    logging.disable(logging.INFO)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ddl-replay-")))
        servers = stack.enter_context(Servers())
        source = PostgresSource("replay", folder, servers)
        stack.callback(source.close)
        worlds = {target: stack.enter_context(World(folder, servers, source, target)) for target in arguments.targets}
        foretellers = [
            stack.enter_context(closing(Foreteller(world, target, folder, servers, blind)))
            for target, world in worlds.items()
            for blind in (False, True)
            if arguments.impact
        ]
        summary = replay(
            files,
            source,
            worlds,
            rows=arguments.rows,
            seed=arguments.seed,
            keep_going=arguments.keep_going,
            foretellers=foretellers,
            progress=lambda line: print(line, file=sys.stderr),
        )
    print(summary)
    return 1 if summary.faults else 0


def _counts(counter):
    return ", ".join(f"{count} {name}" for name, count in counter.items()) or "none"


if __name__ == "__main__":
    sys.exit(main())
