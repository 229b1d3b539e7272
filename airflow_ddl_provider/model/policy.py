"""What the user allows to happen on each kind of change."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt, field_serializer

from airflow_ddl_provider.model import presets

Follow = Literal["perform", "ignore"]


class Restriction(StrEnum):
    """A kind of change that puts a table in `error` until it is reloaded."""

    KEY_CHANGE = "key_change"
    DISTINCT_TYPE = "distinct_type"
    LARGE_OBJECT = "large_object"
    MIXED_CHANGES = "mixed_changes"
    DROP_COLUMN = "drop_column"
    ADD_ROWID = "add_rowid"
    TOO_MANY_VERSIONS = "too_many_versions"
    CHANGE_DURING_LOAD = "change_during_load"


class Policy(BaseModel):
    """Says what to do on each kind of change.

    An unset field of a table's policy comes from the subscription's, and then from Airflow's configuration.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    mode: Literal["automatic", "on_demand", "off", "stop"] | None = None
    add: Literal["perform", "ignore", "review"] | None = None
    new_tables: Literal["perform", "review"] | None = None
    modify: Follow | None = None
    rename: Follow | None = None
    drop: Follow | None = None
    incompatible: Literal["reload", "suspend", "error"] | None = None
    unfit: Literal["error", "null", "truncate"] | None = None
    auto_reload_max_rows: NonNegativeInt | None = None
    restrictions: frozenset[Restriction] | None = None

    @field_serializer("restrictions")
    def _in_order(self, restrictions: frozenset[Restriction] | None) -> list[Restriction] | None:
        return None if restrictions is None else sorted(restrictions)

    def over(self, fallback: Policy) -> Policy:
        """Returns this policy, with its unset fields taken from `fallback`."""
        return fallback.model_copy(update={name: value for name, value in self if value is not None})

    @classmethod
    def data_gate(cls, **fields: object) -> Policy:
        """Behaves as IBM Db2 Data Gate: follows added columns and new types, and stops the table on the rest."""
        preset = cls.model_validate({**presets.DATA_GATE, "restrictions": frozenset(Restriction)})
        return cls.model_validate(fields).over(preset)

    @classmethod
    def ibm_cdc(cls, **fields: object) -> Policy:
        """Behaves as IBM CDC Replication when RESILIENT: keeps mirroring, and never alters the target."""
        return cls.model_validate(fields).over(cls.model_validate(presets.IBM_CDC))


DEFAULT_POLICY = Policy(
    mode="automatic",
    add="perform",
    new_tables="perform",
    modify="perform",
    rename="perform",
    drop="ignore",
    incompatible="reload",
    unfit="error",
    auto_reload_max_rows=100_000_000,
    restrictions=frozenset(),
)
