"""Shows which way a cycle took to the rows of a keyless PostgreSQL table."""

from airflow_ddl_provider.sources.postgres.snapshot import PostgresSnapshot


class Reads:
    """Collects the names of the tables that this process has `scanned`, and of those `appended` from the log."""

    def __init__(self, monkeypatch):
        self.scanned, self.appended = [], []
        rows, inserted = PostgresSnapshot.rows, PostgresSnapshot.inserted

        def noting_rows(snapshot, table, columns, selection=None):
            self.scanned += [table.name] if selection is None else []
            return rows(snapshot, table, columns, selection)

        def noting_inserted(snapshot, table, columns):
            batches = inserted(snapshot, table, columns)
            self.appended += [] if batches is None else [table.name]
            return batches

        monkeypatch.setattr(PostgresSnapshot, "rows", noting_rows)
        monkeypatch.setattr(PostgresSnapshot, "inserted", noting_inserted)

    def of(self, world, *statements):
        """Runs the statements and a cycle, and requires every copy to be right. Returns both lists, as sets."""
        self.scanned, self.appended = [], []
        world.settle(*statements)
        return {"scanned": set(self.scanned), "appended": set(self.appended)}


def ways(appended="", scanned=""):
    return {"scanned": set(scanned.split()), "appended": set(appended.split())}
