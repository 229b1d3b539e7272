"""The JSON that the ledger and the stamps store, written down apart from the classes that hold it.

A key in this file is never changed, because users have stored it. To rename a field, give its stored key here. A new
field needs a key here and a default in its class, so that older JSON still opens. A change that needs more than that
needs a new STAMP_FORMAT or a new revision of the ledger, and a migration.
"""

from __future__ import annotations

import json

from airflow_ddl_provider.model.errors import TableError

STAMP_FORMAT = 1


def _keys(same: str, **renamed: str) -> dict[str, str]:
    """Returns each field's stored key. `same` lists the fields that are stored under their own names."""
    return {name: name for name in same.split()} | renamed


STORED_KEYS = {
    "Stamp": _keys(
        "subscription table_uid token parent batch source layout excluded version loaded_version format lossy"
        " database deployment checksum unfinished synced_at former_names filters held untouched",
        source_dropped="orphaned",
        bindings="lineage",
        backup_tables="asides",
        applied_statements="spent",
    ),
    "HeldColumn": _keys("id name type state digest"),
    "Admission": _keys("table_id admitted held announced parts"),
    "Where": _keys("parts negated"),
    "AppliedFilter": _keys("digest columns facts functions"),
    "Table": _keys(
        "id schema name columns key logged comment constraints wildcard unlogged facts part_of parents where"
    ),
    "Column": _keys(
        "id name type nullable comment traits changed_in declared money_scale base_type logical",
        initial_default="fill",
        initial_default_known="fill_known",
    ),
    "Type": _keys("kind size scale padded dialect native element"),
    "RequiredType": _keys("column source_type type cause auto batch"),
    "TableLayout": _keys(
        "key comment constraints last_id partition key_name properties", identifier="place", columns="slots"
    ),
    "TableIdentifier": _keys("schema name"),
    "TargetColumn": _keys("id field_id name type nullable comment source foreign sync origin hashed"),
    "Partition": _keys("transform", column_id="slot"),
    "OptionBindings": _keys("options pinned excluded_by suspects later inherited excluded_as"),
    "RangeResult": _keys("receipt rows tally cause remedy points waiting required_types"),
    "Tally": _keys("infinities nulled truncated zero_dates"),
    "Request": _keys("verb table_uid actor detail at"),
    "Version": _keys("number table changes statements at"),
    "Event": _keys("table kind message severity code actor at id"),
    "TableStatus": _keys(
        "table state cause next_step target synced_at moved_at ranges_done ranges damage waits_until held_columns"
    ),
    "_Intent": _keys("steps fallback owed done catalog", tables="places"),
    "Step": _keys("statement kind table column"),
    "StoredStamp": _keys("token stamp marks", identifier="place"),
    "Handle": _keys("load_id location sequence began_at", identifier="place"),
    "_Receipt": _keys("paths spec"),
    "TableRecord": _keys(
        "name uid state cause next_step moved_at former_names hold seen followed_by stamp writing attempts "
        "decided_under load plan announced approved divergence verified_at verification "
        "damage overwritten accepted forecast_inputs urgent last_load required_types warned_secrets "
        "tally admission unapproved warned_unnoted creations",
        gone_stamp="unmarkable",
        bindings="lineage",
    ),
    "FinishedLoad": _keys("at rows seconds"),
    "Hold": _keys("listing pause mark"),
    "Load": _keys("id table layout handle batch bounds rows point filters"),
    "TablePlan": _keys(
        "table action cause next_step changes statements reread notes touch_all table_statements narrows"
        " waiting_columns",
        schema_update="reshape",
        applied_statements="spent",
    ),
    "Change": _keys("kind text column on_key traits transaction"),
    "SchemaUpdate": _keys(
        "before after clear appended",
        initial_defaults="fills",
        backup_table="aside",
        externally_managed="fixed",
        backup_tables="asides",
        custom_ddl="written",
        custom_ddl_source="written_in",
    ),
    "Verification": _keys("table rows differing keys repaired skipped fault behind caught_up repair_failure"),
    "Accepted": _keys("actor at state cause next_step marked"),
    "SubscriptionHeader": _keys(
        "definition position last_batch cycled_at retained_bytes one_database deployment marked_schemas outage"
        " idle_patterns unknown_types",
        searched="surveyed",
        last_sampled="patrolled",
        orphaned_staging="litter",
        unsearched="unsurveyed",
        backup_tables="asides",
    ),
    "Staging": _keys("handle receipts"),
    "Outage": _keys("cause remedy since tables announced"),
    "FolderEntry": _keys("stamp tag digests"),
}
"""For each stored class, by name: the key under which each of its fields is stored."""


def migrated(class_name: str, text: str) -> str:
    """Returns JSON in today's format. Release 0.1.0 stored five flags in a TableRecord where `hold` is now."""
    if class_name != "TableRecord" or '"paused"' not in text or "paused" not in (old := json.loads(text)):
        return text
    pauses = {(False, False): "none", (True, False): "suspended", (True, True): "stopped", (False, True): "released"}
    listing = "unmatched" if old["pattern"] else "hidden" if old["hidden"] else "subscribed"
    hold = {"listing": listing, "pause": pauses[old["paused"], old["released"]], "mark": old["marked"]}
    return json.dumps(old | {"hold": hold})


def require_known_format(number: int) -> int:
    """Refuses a stamp that a later version wrote, since we cannot tell what it says."""
    if number > STAMP_FORMAT:
        raise TableError(
            f"The target table has a stamp of format {number}, which a later version of airflow-ddl-provider wrote. "
            f"This version reads format {STAMP_FORMAT}.",
            "Upgrade the package here.",
        )
    return number
