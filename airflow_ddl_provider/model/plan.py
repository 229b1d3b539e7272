"""What is to be done about a table. Preview, approval and execution share this value."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from airflow_ddl_provider.model.drift import Change
from airflow_ddl_provider.model.held_columns import waiting_sentence
from airflow_ddl_provider.model.layout import SchemaUpdate


class Action(StrEnum):
    NONE = "none"
    """No schema work. Changed rows are copied."""
    LOAD = "load"
    ALTER = "alter"
    RELOAD = "reload"
    AWAIT_APPROVAL = "await_approval"
    REQUIRE_REFRESH = "require_refresh"
    STOP = "stop"
    ERROR = "error"
    MARK_DROPPED = "mark_dropped"
    WAIT = "wait"
    """No plan can be made now, for a passing cause."""

    @property
    def loads(self) -> bool:
        return self in (Action.LOAD, Action.RELOAD)

    @property
    def writes(self) -> bool:
        return self in (Action.NONE, Action.ALTER) or self.loads


@dataclass(frozen=True)
class TablePlan:
    table: str
    action: Action
    cause: str = ""
    next_step: str = ""
    changes: tuple[Change, ...] = ()
    statements: tuple[str, ...] = ()
    schema_update: SchemaUpdate | None = None
    reread: bool = False
    """Every row must be read again."""
    applied_statements: tuple[str, ...] = ()
    """Digests of the schema archive's statements that it uses up."""
    notes: tuple[str, ...] = ()
    """What a person should know once it has run."""
    touch_all: bool = False
    """Every row takes a new `synced_at`."""
    table_statements: tuple[str, ...] | None = None
    """The statements for the table itself, if `statements` also has some for the views on it."""
    narrows: bool = False
    """The row filter has a new condition, so only the rows that match it now may stay."""
    waiting_columns: tuple[str, ...] = ()
    """The names of the columns that wait for review. The plan goes ahead without them."""

    @property
    def reason(self) -> str:
        return " ".join(filter(None, (self.cause, self.next_step, waiting_sentence(self.waiting_columns))))

    @property
    def digest(self) -> str:
        """What an approval is bound to. Views are left out, since a tool such as dbt may rebuild them at any time."""
        statements = self.statements if self.table_statements is None else self.table_statements
        text = repr((self.table, [change.text for change in self.changes], statements, self.reread))
        return hashlib.sha256(text.encode()).hexdigest()[:16]
