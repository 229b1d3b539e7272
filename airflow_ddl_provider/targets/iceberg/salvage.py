"""Finds the readable files of a table that may be damaged, so that a reload keeps what only the target has."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of

from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.targets.iceberg.failures import file_name
from airflow_ddl_provider.targets.iceberg.files import Files, Part
from airflow_ddl_provider.targets.iceberg.snapshots import Contents


@dataclass(frozen=True)
class Salvage:
    parts: list[Part]
    """The readable data files, newest first. If a delete file is lost, the first row with a key is the live one."""
    lost: list[str]
    """The missing files that held or listed rows."""
    earlier: bool
    """Whether the parts come from an earlier snapshot, because all that listed the current one's rows is lost."""

    def warning(self, layout: TableLayout) -> str | None:
        """Returns what went with the lost files that no reload can bring back, in words."""
        kept = ", ".join(column.name for column in layout.target_only)
        values = [f"the values of the kept columns {kept}"] if kept else []
        values += ["the soft-deleted rows"] if layout.soft_deletes else []
        if not (self.lost and values):
            return None
        more = f" and {len(self.lost) - 1:,} more" if len(self.lost) > 1 else ""
        outcome = "were taken from an earlier snapshot, and may be out of date or NULL" if self.earlier else "are lost"
        return (
            f"{layout.identifier} had lost the file {file_name(self.lost[0])}{more}. "
            f"For the rows concerned, {' and '.join(values)} {outcome}."
        )


def salvage(table: Table, files: Files, contents: Contents) -> Salvage:
    parts, lost = contents.parts(), list(contents.lost_rows)
    earlier = False
    for snapshot in list(ancestors_of(contents.snapshot, table.metadata))[1:]:
        if parts or not contents.lost_rows:
            break
        contents = Contents(table.io, snapshot, tolerant=True)
        parts, earlier = contents.parts(), True
    readable = []
    for part in sorted(parts, key=lambda part: -part.sequence):
        if files.is_readable(part.file):
            readable.append(replace(part, delete_files=list(filter(files.is_readable, part.delete_files))))
        else:
            lost.append(part.file.file_path)
    return Salvage(readable, lost, earlier and bool(readable))
