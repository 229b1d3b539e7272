"""Decides which views a change to a PostgreSQL table must create again, and which columns they read afterwards."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict

from airflow_ddl_provider.drivers import quote
from airflow_ddl_provider.drivers.postgres import Connection
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import SchemaUpdate, TableIdentifier, TargetColumn
from airflow_ddl_provider.targets.base import RecreatedViews
from airflow_ddl_provider.targets.sql.dependents import NameHistory, ViewCatalog, in_the_way, stale
from airflow_ddl_provider.targets.sql.dialect import name_of
from airflow_ddl_provider.targets.sql.postgres_view_rebuild import ViewRebuild, drop_locked, views_changing
from airflow_ddl_provider.targets.sql.postgres_views import View, views_over, with_dependents

_MARK = "written_with"
_MAY_READ = """
SELECT has_table_privilege(%(role)s::regrole::oid, %(table)s::regclass, 'SELECT') OR EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attname = %(column)s
        AND has_column_privilege(%(role)s::regrole::oid, attrelid, attnum, 'SELECT')
)
"""


class WrittenWith(TypedDict):
    """The names that a view was written with, where they have changed since. This is a stored format."""

    table: NotRequired[list[str]]
    columns: NotRequired[dict[str, str]]
    """By each column's present name."""


class ViewHistory(NameHistory):
    """Carries the views over a table through one change.

    A view follows a renamed column or table, until another takes the name that the view was written with.
    """

    def __init__(
        self, target: ViewCatalog, connection: Connection, schema_update: SchemaUpdate, origin: TableIdentifier | None
    ) -> None:
        super().__init__(target, schema_update, origin)
        self.connection, self.identifier = connection, schema_update.after.identifier
        self.written: dict[str, WrittenWith] = self.stored.get(_MARK, {})
        """By the identity of each view."""
        self._seen: list[View] = []
        self._dropped: ViewRebuild | None = None
        self._survivors = {old.name: new for old, new in schema_update.pairs}
        unmoved = {new.id for old, new in schema_update.pairs if old.name == new.name}
        self._taken = {column.name: column for column in schema_update.after.columns if column.id not in unmoved}

    @property
    def marks(self) -> dict[str, Any]:
        return super().marks | ({_MARK: self.written} if self.written else {})

    @property
    def _concerns_views(self) -> bool:
        update = self.schema_update
        return bool(self.origin and update.before) and bool(
            self.origin != self.identifier
            or update.removed
            or update.rekeyed
            or update.rebuilt
            or (update.added and (self.written or self.renamed))
            or any((old.name, old.type.native) != (new.name, new.type.native) for old, new in update.pairs)
        )

    def foresee(self) -> None:
        super().foresee()
        if self._concerns_views:
            self._own_views()

    def preview(self) -> RecreatedViews:
        own = [self._own_views()] if self._concerns_views else []
        names: list[str] = []
        before: list[str] = []
        after: list[str] = []
        for rebuild in (*own, *(self._views_of(*each) for each in self._predecessors())):
            if rebuild.views:
                drops, creates = rebuild.statements()
                names += [f"{view.schema}.{view.name}" for view in rebuild.views]
                (before if rebuild in own else after).extend(drops)
                after += creates
        return RecreatedViews(tuple(dict.fromkeys(names)), tuple(before), tuple(after))

    def clear_way(self) -> None:
        if not self._concerns_views:
            return
        self._dropped = drop_locked(self._own_views)
        if self._dropped.views and not (self.schema_update.externally_managed or self.schema_update.custom_ddl):
            self._dropped.rehearse(self.schema_update.after)

    def follow(self) -> None:
        super().follow()
        if not self._concerns_views:
            return
        # Now that the ALTERs hold the table's lock, no further view can appear.
        known = {view.identity for view in self._seen}
        if any(view.direct and view.identity not in known for view in views_over(self.connection, self.identifier)):
            raise views_changing(self.identifier)
        written = {view.identity: self._written_after(view) for view in self._seen if view.direct}
        self.written = {identity: names for identity, names in written.items() if names}

    def _record_move(self) -> None:
        self.moved.pop(self._key(self.identifier), None)

    def restore(self) -> None:
        if self._dropped:
            self._dropped.create()
        for table, written in self._predecessors():
            rebuild = drop_locked(partial(self._views_of, table, written))
            rebuild.create()
            self._require_same_readers(rebuild)

    # The table's own views.

    def _written_name(self, view: View, column: str) -> str:
        return self.written.get(view.identity, {}).get("columns", {}).get(column, column)

    def _successor(self, view: View, column: str) -> TargetColumn | None:
        """Returns the column that a view is to read in place of this one, if there is any."""
        return self._taken.get(self._written_name(view, column)) or self._survivors.get(column)

    def _written_after(self, view: View) -> WrittenWith:
        assert self.origin is not None
        pairs = [(new.name, self._written_name(view, c)) for c in view.columns if (new := self._successor(view, c))]
        columns = {now: then for now, then in pairs if (now, now) not in pairs}
        table = self.written.get(view.identity, {}).get("table", [self.origin.schema, self.origin.name])
        names: WrittenWith = {"columns": columns} if columns else {}
        return names if TableIdentifier(*table) == self.identifier else {**names, "table": table}

    def _own_views(self) -> ViewRebuild:
        """Returns the views that are in the change's way. Raises TableError if one cannot be carried through."""
        update = self.schema_update
        assert self.origin is not None and update.before is not None
        self._seen = views_over(self.connection, self.origin)
        before = {column.name: column for column in update.before.columns}
        views = self._outliving(self._seen, {column.name for column in update.removed})
        changes: dict[str, list[View]] = {}
        column_names: dict[int, dict[str, str]] = {view.oid: {} for view in views if view.direct}
        swapped: list[tuple[View, TargetColumn, TargetColumn]] = []
        for view in views:
            for old in (before[name] for name in view.columns if name in before):
                self._require_known_names(view, old)
                new = self._successor(view, old.name)
                assert new is not None
                column_names[view.oid][old.name] = new.name
                if new.id != old.id:
                    swapped.append((view, old, new))
                    changes.setdefault(f"give the name {new.name} to another column", []).append(view)
                elif new.type.native != old.type.native or new.field_id != old.field_id:
                    changes.setdefault(f"change column {old.name} to {new.type}", []).append(view)
            if view.groups_by_key and update.rekeyed and not update.externally_managed:
                changes.setdefault("change its key", []).append(view)
        views = with_dependents((view for blocking in changes.values() for view in blocking), views)
        in_place = not (swapped or update.removed)
        rebuild = ViewRebuild(
            self.connection, self.origin, self.identifier, " or ".join(changes), views, column_names, in_place
        )
        rebuild.require_possible()
        names_now = {new.id: old.name for old, new in update.pairs}
        for view, old, new in swapped:
            if self._may_read(view, self.origin, old.name) and not self._may_read(
                view, self.origin, names_now.get(new.id)
            ):
                remedy = self._grant(view, [names_now.get(new.id)], wide=False)
                raise rebuild.refusal(f"the owner of {view.description} may not read that column", remedy)
        return rebuild

    def _outliving(self, views: Sequence[View], removed: set[str]) -> list[View]:
        """Returns the views that still have their columns afterwards. Raises TableError if that is not all."""
        assert self.origin is not None
        lost = [(v, c) for v in views for c in v.columns if c in removed and not self._successor(v, c)]
        # A person's own DROP COLUMN may say CASCADE, and take views along.
        if lost and not any("CASCADE" in statement.upper() for statement in self.schema_update.custom_ddl):
            change = " or ".join(dict.fromkeys(f"drop column {column}" for _, column in lost))
            raise in_the_way(self.origin, change, (view.description for view, _ in lost))
        doomed = with_dependents((view for view, _ in lost), views)
        return [view for view in views if view not in doomed]

    def _require_known_names(self, view: View, column: TargetColumn) -> None:
        """Refuses where release 0.1.0 noted a rename. It noted only the view's name, which may be another's by now."""
        for name, entry in self.renamed.items():
            taker = self._taken.get(name, column)
            if entry["id"] == column.id != taker.id and view.description in entry["readers"]:
                change = f"Another column of the target table {self.identifier} is to take the name {name}"
                raise stale(change, [view.description], f"column as {column.name}")

    def _may_read(self, view: View, table: TableIdentifier, column: str | None) -> bool:
        """Returns whether the view's owner may read a column, or every column. It is false if that does not matter."""
        question = {"role": view.owner, "table": name_of(table), "column": column}
        return not view.security_invoker and self.connection.execute(_MAY_READ, question).fetchall() == [(True,)]

    # The views that were written with this table's new name, when another table had it.

    def _predecessors(self) -> Iterator[tuple[TableIdentifier, dict[str, WrittenWith]]]:
        if self.identifier == self.origin:
            return
        name = [self.identifier.schema, self.identifier.name]
        for schema in self.target.viewed_schemas():
            for table, _, marks in self.target.stamp_rows(schema, f"""marks LIKE '%"{_MARK}"%'"""):
                entries = json.loads(marks).get(_MARK, {})
                written = {identity: names for identity, names in entries.items() if names.get("table") == name}
                if written and TableIdentifier(schema, table) != self.origin:
                    yield TableIdentifier(schema, table), written

    def _views_of(self, table: TableIdentifier, written: dict[str, WrittenWith]) -> ViewRebuild:
        views, ours = views_over(self.connection, table), {column.name for column in self.schema_update.after.columns}
        moving = [view for view in views if view.direct and view.identity in written]
        column_names = {}
        for view in moving:
            earlier = written[view.identity].get("columns", {})
            column_names[view.oid] = {c: earlier[c] if earlier.get(c) in ours else c for c in view.columns}
        views = with_dependents(moving, views)
        rebuild = ViewRebuild(
            self.connection, table, self.identifier, f"take the place of {table}", views, column_names, False
        )
        rebuild.require_possible()
        rivals = views_over(self.connection, self.identifier) if views else []
        rivals += views_over(self.connection, self.origin) if views and self.origin else []
        both = {view.oid for view in rivals if view.direct}
        for view in moving:
            if view.oid in both:
                raise rebuild.refusal(f"{view.description} is to read both tables")
        return rebuild

    def _require_same_readers(self, rebuild: ViewRebuild) -> None:
        """Refuses if the views cannot read the new table, or would show rows there that the old one hides."""
        secured = "SELECT relrowsecurity FROM pg_class WHERE oid = %s::regclass"
        [(was,)], [(now,)] = (self.connection.execute(secured, [name_of(t)]) for t in (rebuild.table, self.identifier))
        for view in rebuild.readers:
            if was and not now:
                raise rebuild.refusal(f"{view.description} would no longer be under its row-level security")
            pairs: dict[Any, Any] = dict(rebuild.column_names[view.oid]) or {None: None}
            if any(
                self._may_read(view, rebuild.table, old) and not self._may_read(view, self.identifier, new)
                for old, new in pairs.items()
            ):
                raise self._unreadable(rebuild, view)

    def _unreadable(self, rebuild: ViewRebuild, view: View) -> TableError:
        names_now = {new.name: old.name for old, new in self.schema_update.pairs}
        columns = [names_now.get(name) for name in rebuild.column_names[view.oid].values()]
        remedy = self._grant(view, columns, wide=self._may_read(view, rebuild.table, None))
        return rebuild.refusal(f"the owner of {view.description} may not read it", remedy)

    def _grant(self, view: View, columns: Sequence[str | None], wide: bool) -> str:
        """Returns how to let the view's owner read some columns. None stands for one that does not exist yet.

        `wide` says that the owner could read the whole table so far.
        """
        if self.origin and not wide and columns and all(columns):
            listed = ", ".join(map(quote, sorted(set(filter(None, columns)))))
            return f"In the target run GRANT SELECT ({listed}) ON {name_of(self.origin)} TO {view.owner};"
        grant = (
            f"GRANT SELECT ON {name_of(self.origin)}"
            if self.origin
            else f"ALTER DEFAULT PRIVILEGES FOR ROLE {quote(self.connection.info.user)} "
            f"IN SCHEMA {quote(self.identifier.schema)} GRANT SELECT ON TABLES"
        )
        narrow = (
            "Drop the view, let one cycle run, grant only the columns that it reads, and create it again. "
            f"Or let its owner read every column{'' if self.origin else ' of every new table'}: "
        )
        return f"{'' if wide else narrow}In the target run {grant} TO {view.owner};"
