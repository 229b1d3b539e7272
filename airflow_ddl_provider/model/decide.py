"""Makes a table's plan from its drift, the policy and the target's capabilities. It does no I/O."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from airflow_ddl_provider.model import custom_ddl, presets
from airflow_ddl_provider.model.archive import ArchiveFile
from airflow_ddl_provider.model.drift import INFORMATIONAL, Change, ChangeKind, diff
from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.evolution import SchemaEvolver
from airflow_ddl_provider.model.layout import InspectedTable, SchemaUpdate, Stamp, TableLayout, TargetCapabilities
from airflow_ddl_provider.model.options import ResolvedOptions
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.policy import Policy, Restriction
from airflow_ddl_provider.model.reconciliation import Outcome, reconcile
from airflow_ddl_provider.model.row_filters import filter_drift
from airflow_ddl_provider.model.schema import Table, Trait
from airflow_ddl_provider.model.sync_columns import Stranded, touch_reason
from airflow_ddl_provider.model.updating import updated

_RELOAD = "Reload the table."
LOAD_BEGUN = "a load was begun"
"""The cause of a reload whose load has dropped the backlog. It is shown only if there is no better cause."""
_ELSEWHERE = "the source is now another database"


@dataclass(frozen=True)
class Drift:
    """All that is known of one table when its plan is made."""

    table: Table
    resolved: ResolvedOptions
    stamp: Stamp | None = None
    """The stamp of our last commit, which holds the source table as it was then."""
    found: InspectedTable | None = None
    renames: dict[str, str] = field(default_factory=dict)
    owed: str | None = None
    """Why a reload is owed, whatever the schemas say."""
    compared: bool = False
    """Whether the table is read whole whenever it changes. Reading old rows then does not count as a reload."""
    rows: int | None = None
    loading: Table | None = None
    """The source table as it was when the running load began."""
    suspects: tuple[str, ...] = ()
    asked: bool = False
    """A person asked for a reload."""
    approved: str | None = None
    unapproved: bool = False
    """It is a new table under `new_tables="review"`."""
    released: bool = False
    """A person resumed it after `mode="stop"` had halted it."""
    archive_file: ArchiveFile = field(default_factory=ArchiveFile)
    """What the schema archive holds for it."""
    unproven: bool = False
    """Whether some of `renames` come from the schema archive alone."""
    elsewhere: bool = False
    """The source is another database than the stamp's, though the table's id does not show it."""
    backup_tables: frozenset[str] = frozenset()
    """The normalized names of the subscription's backup tables."""
    inherited: bool = False
    """The stamp is that of another subscription, whose copy of the same table this one takes over."""
    stranded: Stranded = field(default_factory=Stranded)
    """What the plan would lose of a copy with soft deletes. Only a read of the copy tells."""


def decide(drift: Drift, policy: Policy, capabilities: TargetCapabilities) -> TablePlan:
    name = drift.table.full_name
    if problem := drift.resolved.problem:
        return TablePlan(name, Action.ERROR, problem.cause, problem.remedy)
    outcome = Outcome()
    if drift.inherited:
        # This is the subscription's first load, so the table takes the source's shape.
        policy = Policy(add="perform", modify="perform", rename="perform").over(policy)
    try:
        choice = _with_archive(drift, _schema_update(drift, policy, capabilities, outcome), capabilities)
    except TableError as error:
        return TablePlan(name, Action.ERROR, error.cause, error.remedy, _source_changes(drift))
    if choice.converts or drift.unproven:
        outcome.rereads.append("the values must come from the source, whatever the schema archive says")
    if drift.stamp and drift.stamp.lossy not in (None, policy.unfit):
        outcome.changes.append(Change(ChangeKind.SUBSCRIPTION, f"the policy's unfit is now {policy.unfit}"))
        outcome.rereads.append(f"some values were changed to fit under unfit={drift.stamp.lossy}")
    refiltered = filter_drift(drift.stamp, drift.table, drift.resolved.filters, drift.renames)
    outcome.changes += filter(None, [refiltered.change])
    outcome.rereads += filter(None, [refiltered.reread])
    outcome.notes += refiltered.notes
    changes = (*_source_changes(drift), *outcome.changes)
    plan = _unhindered(drift, changes, choice.schema_update, outcome, capabilities)
    plan = updated(plan, applied_statements=choice.applied_statements, notes=(*choice.notes, *outcome.notes))
    plan = updated(plan, narrows=refiltered.narrows)
    plan = _with_touch(plan, drift, capabilities, choice.converts)
    if hindrance := _hindrance(drift, policy, plan, outcome):
        action, cause, next_step = hindrance
        return replace(plan, action=action, cause=cause, next_step=next_step)
    return plan


def _with_touch(plan: TablePlan, drift: Drift, capabilities: TargetCapabilities, converts: bool) -> TablePlan:
    update = plan.schema_update
    assert update is not None
    # A person's statement may give a new column a default, which a comparison would take for the old value.
    fills = bool(update.custom_ddl) and plan.reread and any(column.source for column in update.added)
    if not (reason := touch_reason(update, drift.stamp, capabilities, converts or fills)):
        return plan
    return replace(plan, cause=f"{plan.cause} Every row takes a new synced_at, since {reason}.", touch_all=True)


def _schema_update(drift: Drift, policy: Policy, capabilities: TargetCapabilities, outcome: Outcome) -> SchemaUpdate:
    stamp, found, resolved = drift.stamp, drift.found, drift.resolved
    if found and not stamp and resolved.existing == "error":
        owner = f"belongs to subscription {found.stamp.subscription}" if found.stamp else "was not created by us"
        raise TableError(
            f"The target table {found.layout.identifier} already exists and {owner}.",
            "Choose another name with target_schema or TableOptions(target_name=...), move that table away, "
            "or set existing='use' or existing='replace'.",
        )
    if stamp and not found:
        outcome.changes.append(Change(ChangeKind.TARGET, f"the target table {stamp.layout.identifier} is gone"))
        outcome.rereads.append("the target table is gone")
    before = reconcile(stamp, found, resolved.existing == "use", outcome) if found else None
    other = found.stamp if found and not stamp else None
    plain = capabilities.unfitted(before) if before else None
    evolver = SchemaEvolver(
        drift.table,
        resolved,
        policy,
        capabilities,
        stamp,
        plain,
        drift.renames,
        outcome,
        drift.backup_tables,
        other,
        drift.stranded,
    )
    schema_update = capabilities.fitted(replace(evolver.schema_update(), before=before))
    if refusal := _unnameable(schema_update.after, capabilities) or capabilities.refuses(schema_update.after):
        raise TableError(f"The target cannot hold {drift.table.full_name}:", refusal)
    return schema_update


def _with_archive(drift: Drift, schema_update: SchemaUpdate, capabilities: TargetCapabilities) -> custom_ddl.Choice:
    if schema_update.externally_managed:
        return custom_ddl.Choice(schema_update)
    if drift.stamp is None or schema_update.before is None:
        return custom_ddl.Choice(schema_update, custom_ddl.already_applied(drift.archive_file, schema_update.after))
    if not _source_changes(drift):
        return custom_ddl.Choice(schema_update)
    if drift.archive_file.faults:
        faults = " ".join(drift.archive_file.faults)
        raise TableError(f"The table has changed, and its schema archive cannot be used. {faults}", "Correct that.")
    if not (capabilities.runs_sql and drift.archive_file.statements):
        return custom_ddl.Choice(schema_update, notes=drift.archive_file.notes)
    if choice := custom_ddl.avoiding_hashed(drift.archive_file, drift.stamp.applied_statements, schema_update):
        return choice
    names = [drift.resolved.names.get(column.id, column.name) for column in drift.table.columns]
    uncopied = [
        column.name
        for table, layout in [(drift.stamp.source, drift.stamp.layout), (drift.table, schema_update.after)]
        for column in table.columns
        if all(target_column.source != column.id for target_column in layout.replicated)
    ]
    skipped = custom_ddl.about_uncopied(drift.archive_file, uncopied, schema_update)
    choice = custom_ddl.choose(
        drift.archive_file, (*drift.stamp.applied_statements, *skipped), schema_update, names, capabilities
    )
    return replace(choice, applied_statements=(*choice.applied_statements, *skipped))


def _unnameable(layout: TableLayout, capabilities: TargetCapabilities) -> str | None:
    if not layout.replicated:
        return "it has no column to copy. Add one, or exclude the table."
    rename_column = "Give it another with TableOptions(column_names=...)."
    for name, remedy in [
        (layout.identifier.schema, "Choose another with target_schema."),
        (layout.identifier.name, "Choose another with TableOptions(target_name=...)."),
        *((column.name, rename_column) for column in layout.columns),
    ]:
        if len(name.encode()) > capabilities.name_limit:
            return f"the name {name} is longer than {capabilities.name_limit} bytes. {remedy}"
    [(folded, times)] = Counter(
        capabilities.normalize_identifier(column.name) for column in layout.columns
    ).most_common(1)
    if times > 1:
        names = " and ".join(
            column.name for column in layout.columns if capabilities.normalize_identifier(column.name) == folded
        )
        return f"it cannot tell the columns {names} apart. Take one of these names: {rename_column}"
    return None


def _source_changes(drift: Drift) -> tuple[Change, ...]:
    if drift.stamp is None:
        return (Change(ChangeKind.CREATE_TABLE, f"table {drift.table.full_name} joined the subscription"),)
    old = drift.stamp.source
    quiet = frozenset(column.id for column in old.columns) - {
        target_column.source for target_column in drift.stamp.layout.columns
    }
    hidden = {drift.table.column(id_).name for id_ in drift.resolved.excluded}
    changes = diff(old, drift.table, drift.renames, quiet)
    changes += [Change(ChangeKind.RECREATE_TABLE, _ELSEWHERE)] if drift.elsewhere else []
    if drift.inherited:
        text = f"table {drift.table.full_name} joined the subscription, with its copy from {drift.stamp.subscription}"
        changes.insert(0, Change(ChangeKind.CREATE_TABLE, text))
    return tuple(c for c in changes if not (c.kind == ChangeKind.ADD_COLUMN and c.column in hidden))


def _sentence(parts: Iterable[object]) -> str:
    text = "; ".join(dict.fromkeys(map(str, parts)))
    return f"{text[:1].upper()}{text[1:]}."


def _unhindered(
    drift: Drift,
    changes: tuple[Change, ...],
    schema_update: SchemaUpdate,
    outcome: Outcome,
    capabilities: TargetCapabilities,
) -> TablePlan:
    """Returns the plan that makes the table right, without asking whether the policy allows it."""
    causes = ["a reload was asked for"] if drift.asked else []
    causes += outcome.incompatible + outcome.reloads
    causes += filter(
        None, [drift.owed, _ELSEWHERE if drift.elsewhere else None, drift.found.disturbed if drift.found else None]
    )
    if drift.stamp and drift.stamp.source.id != drift.table.id:
        causes.append("another table now has this name")
    if not drift.compared or drift.found is None:
        causes += outcome.rereads
    causes = [cause for cause in causes if cause != LOAD_BEGUN] or causes
    first = drift.stamp is None or drift.inherited
    reread = bool(causes or outcome.rereads) or first
    defaults = {} if reread else dict(outcome.initial_defaults)
    if schema_update.before and not schema_update.clear:
        defaults |= {column.id: "f" for column in schema_update.added if column.sync == "deleted_flag"}
    schema_update = updated(schema_update, initial_defaults=defaults)
    statements = tuple(capabilities.statements(schema_update))
    if first:
        action, cause = Action.LOAD, "This is its first load."
    elif causes:
        action, cause = Action.RELOAD, _sentence(causes)
    elif changes or statements or reread:
        action = Action.ALTER
        cause = "The target can follow in place." if statements else "The target needs no statement for this."
    else:
        action, cause = Action.NONE, ""
    return TablePlan(drift.table.full_name, action, cause, "", changes, statements, schema_update, reread)


def _hindrance(drift: Drift, policy: Policy, plan: TablePlan, outcome: Outcome) -> tuple[Action, str, str] | None:
    """Returns what keeps the plan from running now: the action, the cause and the next step."""
    approved = drift.approved == plan.digest
    cleared = drift.resolved.excluded | drift.resolved.hashed_outright
    suspects = [drift.table.column(id_).name for id_ in drift.suspects if id_ not in cleared]
    if suspects and not approved:
        what, remedy = ("excluded or hashed", "exclude or hash") if drift.resolved.hash_key else ("excluded", "exclude")
        whole = len(drift.suspects) == len(drift.table.columns)
        or_filter = ", or give it the old name's row filter before you approve" if whole else ""
        what += " or not admitted" if policy.add == "review" else ""
        return (
            Action.AWAIT_APPROVAL,
            f"Something {what} may be back under a new name, and would be copied: {', '.join(suspects)}.",
            f"If so, {remedy} the new name too{or_filter}. If not, approve the plan.",
        )
    if not approved and (cause := _unreviewed(drift)):
        return Action.AWAIT_APPROVAL, cause, "Approve or reject the plan."
    restrictions = policy.restrictions or frozenset()
    if Restriction.CHANGE_DURING_LOAD in restrictions and drift.loading and _material(diff(drift.loading, drift.table)):
        return Action.ERROR, "The policy forbids a schema change while the table is being loaded.", _RELOAD
    if drift.stamp is None or drift.inherited:
        return None
    changes = _material(plan.changes)
    if not drift.asked:
        if broken := _restricted(changes, drift.stamp, restrictions):
            return Action.ERROR, f"The policy forbids this change: {broken}.", _RELOAD
        if outcome.incompatible and policy.incompatible != "reload":
            action = Action.ERROR if policy.incompatible == "error" else Action.REQUIRE_REFRESH
            return action, f"The target cannot follow by ALTER. {_sentence(outcome.incompatible)}", _RELOAD
        if changes and policy.mode == "off":
            return Action.REQUIRE_REFRESH, f"{_sentence(changes)} The policy's mode is off.", _RELOAD
        if changes and policy.mode == "stop" and not drift.released:
            return Action.STOP, f"{_sentence(changes)} The policy's mode is stop.", "Resume the tables."
    if changes and policy.mode == "on_demand" and not approved:
        return Action.AWAIT_APPROVAL, _sentence(changes), "Approve or reject the plan."
    limit = policy.auto_reload_max_rows
    if plan.action == Action.RELOAD and not drift.asked and limit is not None and (drift.rows or 0) > limit:
        cause = f"{plan.cause} That needs a reload, and the table has more than auto_reload_max_rows ({limit:,}) rows."
        return Action.REQUIRE_REFRESH, cause, _RELOAD
    return None


def _unreviewed(drift: Drift) -> str:
    """Returns why nothing of the table may be copied until a person has reviewed it, if that is so."""
    copied = [column for column in drift.table.columns if column.id not in drift.resolved.excluded]
    if drift.unapproved:
        return f"The table is new, and waits for review. It would be copied with: {', '.join(c.name for c in copied)}."
    if key := [column.name for column in copied if column.id in drift.resolved.held]:
        return f"The key has a column that is not admitted, and would be copied: {', '.join(key)}."
    return ""


def _material(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.kind not in INFORMATIONAL]


def _restricted(changes: Sequence[Change], stamp: Stamp, restrictions: frozenset[Restriction]) -> str | None:
    for change in changes:
        shaping = change.kind in (ChangeKind.ADD_COLUMN, ChangeKind.CHANGE_TYPE)
        for restriction, applies in {
            Restriction.KEY_CHANGE: change.on_key,
            Restriction.DROP_COLUMN: change.kind == ChangeKind.DROP_COLUMN,
            Restriction.DISTINCT_TYPE: shaping and Trait.DISTINCT in change.traits,
            Restriction.LARGE_OBJECT: shaping and Trait.LARGE_OBJECT in change.traits,
            Restriction.ADD_ROWID: change.kind == ChangeKind.ADD_COLUMN and Trait.ROWID in change.traits,
            Restriction.TOO_MANY_VERSIONS: stamp.version - stamp.loaded_version >= presets.MAX_VERSIONS,
        }.items():
            if applies and restriction in restrictions:
                return f"{change} ({restriction})"
    together = defaultdict(list)
    for change in changes:
        if change.column is not None:
            together[change.transaction].append(change)
    for group in together.values():
        # A new type and a new nullability are one kind: both modify a column.
        kinds = {ChangeKind.CHANGE_TYPE if c.kind == ChangeKind.CHANGE_NULLABILITY else c.kind for c in group}
        if len(kinds) > 1 and Restriction.MIXED_CHANGES in restrictions:
            return f"{' and '.join(map(str, group))} at once ({Restriction.MIXED_CHANGES})"
    return None
