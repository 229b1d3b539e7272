"""One table's state in the ledger, and every way in which it can change."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime

from airflow_ddl_provider.ledger.records import Accepted, FinishedLoad, Load, Request, Tally, Verb, new_id
from airflow_ddl_provider.model.admission import Admission
from airflow_ddl_provider.model.column_types import RequiredType
from airflow_ddl_provider.model.erasure import without_keys
from airflow_ddl_provider.model.held_columns import HeldColumn
from airflow_ddl_provider.model.layout import OptionBindings, Stamp, TableIdentifier
from airflow_ddl_provider.model.plan import Action, TablePlan
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.states import Hold, Listing, Pause, State, TableStatus, Verification, now
from airflow_ddl_provider.model.subscription import Capture
from airflow_ddl_provider.model.wording import with_type_names


@dataclass
class TableRecord:
    """The state of one target table, and of the source table that feeds it.

    Only the methods below change a record. `LedgerSession` calls those that go with an event or with other rows.
    """

    name: str
    uid: str = field(default_factory=new_id)
    state: State = State.LOAD_PENDING
    cause: str = ""
    next_step: str = ""
    moved_at: datetime = field(default_factory=now)
    former_names: tuple[str, ...] = ()
    hold: Hold = field(default_factory=Hold)

    seen: Table | None = None
    """The source table as the last cycle's snapshot had it. The log is read against this."""
    bindings: OptionBindings = field(default_factory=OptionBindings)
    followed_by: Capture | None = None
    """How its backlog has been kept complete up to the last snapshot. None after a gap."""

    stamp: Stamp | None = None
    writing: TableIdentifier | None = None
    """The target table of a commit that was begun, and whose outcome the ledger does not know yet."""
    attempts: tuple[str, ...] = ()
    """The tokens of the latest such commits. Version 0.1.0 did not note them."""
    creations: dict[str, str] = field(default_factory=dict)
    """By token, the target's handle for the files of each commit that was to create the table and may be cut short."""
    decided_under: str = ""
    """A digest of the settings under which the target was last found to need nothing."""
    load: Load | None = None
    urgent: bool = False
    """A person asked for the load that has begun, so it does not wait for the load window."""
    plan: TablePlan | None = None
    """The plan that is waiting or loading."""
    announced: tuple[str, ...] = ()
    """Changes that have their event, and are not in the target yet."""

    approved: str | None = None
    """The digest of the plan that a person approved."""
    divergence: str = ""
    """A digest of how its file in the schema archive differed from the catalog, when that last had its events."""
    verified_at: datetime | None = None
    verification: Verification | None = None
    """The result of the verification at `verified_at`."""
    damage: str = ""
    """The summary of a verification that found wrong rows and was not to repair them."""
    overwritten: bool = False
    """A cycle has overwritten someone's changes to the copy since it was last verified."""
    accepted: dict[Verb, Accepted] = field(default_factory=dict)
    """The latest request of each verb that a cycle has to carry out. The other fields say whether one has."""
    forecast_inputs: str = ""
    """A digest of what `plan` was made from, while the table is suspended or marked."""
    last_load: FinishedLoad | None = None
    required_types: tuple[RequiredType, ...] = ()
    """The types that values need, until the target has them. Those found under `"auto"` stay, so that it ends."""
    admission: Admission | None = None
    """Which columns may be copied. None if all may."""
    unapproved: bool = False
    """The table is new under `new_tables="review"`, so it is loaded only by an approved plan."""
    warned_secrets: tuple[int, ...] = ()
    """The ids of the target columns of which an event has said that they may hold a secret in the clear."""
    tally: Tally = field(default_factory=Tally)
    """The values that commits have changed, and of which no event has told yet."""
    gone_stamp: str = ""
    """The token of a stamp that needs no note of its dropped source table, since the copy was dropped too."""
    warned_unnoted: str = ""
    """The token of a stamp of which an event has said that it lacks that note."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ and self.__dict__[name] != value:
            self.__dict__["_changed"] = True
        self.__dict__[name] = value

    def take_changed(self) -> bool:
        return bool(self.__dict__.pop("_changed", False))

    def status(self) -> TableStatus:
        target = str(self.stamp.layout.identifier) if self.stamp else None
        cause = with_type_names(self.cause)
        status = TableStatus(self.name, self.state, cause, self.next_step, target, moved_at=self.moved_at)
        return replace(status, damage=self.damage, held_columns=self.held_columns)

    @property
    def held_columns(self) -> tuple[HeldColumn, ...]:
        return self.admission.held if self.admission and self.subscribed and self.state != State.DROPPED else ()

    @property
    def kept_out(self) -> tuple[HeldColumn, ...]:
        """The columns that wait for review or were rejected."""
        return self.admission.kept_out if self.admission else ()

    @property
    def subscribed(self) -> bool:
        return self.hold.listing == Listing.SUBSCRIBED

    @property
    def hidden(self) -> bool:
        return self.hold.listing == Listing.HIDDEN

    @property
    def unmatched(self) -> bool:
        return self.hold.listing == Listing.UNMATCHED

    @property
    def paused(self) -> bool:
        return self.hold.pause in (Pause.SUSPENDED, Pause.STOPPED)

    @property
    def in_stop(self) -> bool:
        """Whether `mode="stop"` has stopped the table for its present changes, even if it has been resumed since."""
        return self.hold.pause in (Pause.STOPPED, Pause.RELEASED)

    @property
    def held(self) -> bool:
        """Whether cycles leave the table alone until a person resumes or reloads it."""
        return self.paused or self.hold.mark is not None

    # The state, and what holds the table back.

    def enter(self, state: State, cause: str, next_step: str) -> None:
        if state != self.state:
            self.moved_at = now()
        self.state, self.cause, self.next_step = state, cause, next_step

    def advise(self, next_step: str) -> None:
        self.next_step = next_step

    def hide(self) -> None:
        self.hold = replace(self.hold, listing=Listing.HIDDEN)

    def show(self) -> None:
        self.hold = replace(self.hold, listing=Listing.SUBSCRIBED)

    def suspend(self) -> None:
        """Pauses the table. One that has yet to follow the changes of a stop goes back to that stop."""
        self.hold = replace(self.hold, pause=Pause.STOPPED if self.in_stop else Pause.SUSPENDED)

    def stop(self) -> None:
        self.hold = replace(self.hold, pause=Pause.STOPPED)

    def resume(self) -> None:
        self.hold = replace(self.hold, pause=Pause.RELEASED if self.hold.pause == Pause.STOPPED else Pause.NONE)

    def end_release(self) -> None:
        """Lets the next schema change stop the table again."""
        if self.hold.pause == Pause.RELEASED:
            self.hold = replace(self.hold, pause=Pause.NONE)

    def mark(self, state: State | None) -> None:
        self.hold = replace(self.hold, mark=state)

    def accept(self, request: Request) -> None:
        """Remembers who made a request, and the state to go back to if it is cancelled."""
        before = Accepted(request.actor, request.at, self.state, self.cause, self.next_step, self.hold.mark)
        self.accepted = {**self.accepted, request.verb: before}

    def approve(self, digest: str) -> None:
        self.approved = digest

    def withdraw_approval(self) -> None:
        self.approved = None

    def require_approval(self, required: bool) -> None:
        self.unapproved = required

    def admit(self, admission: Admission | None) -> None:
        self.admission = admission

    # The source table.

    def rename(self, name: str) -> None:
        self.former_names = tuple(dict.fromkeys([*self.former_names, self.name]))
        self.name = name

    def undo_rename(self, name: str) -> None:
        self.name = name

    def bind(self, bindings: OptionBindings) -> None:
        self.bindings = bindings

    def remember(self, table: Table | None) -> None:
        """Notes which source table the record stands for, without reading the log up to it."""
        self.seen = table

    def follow(self, table: Table, capture: Capture) -> None:
        """Notes that the backlog is complete up to the snapshot in which the source table looked like this."""
        self.seen, self.followed_by = table, capture

    def stop_following(self) -> None:
        """Notes that the backlog has a gap from now on."""
        self.followed_by = None

    def note_divergence(self, digest: str) -> None:
        self.divergence = digest

    # The plan and the target table.

    def announce(self, texts: tuple[str, ...]) -> None:
        self.announced = texts

    def keep_plan(self, plan: TablePlan | None, forecast_inputs: str = "") -> None:
        """Stores the plan for people to look at, unless it has nothing to do."""
        self.plan, self.forecast_inputs = plan if plan and plan.action != Action.NONE else None, forecast_inputs

    def require_types(self, required: tuple[RequiredType, ...]) -> None:
        self.required_types, self.decided_under = required, ""

    def drop_plan(self) -> None:
        self.plan = None

    def begin_load(self, load: Load) -> None:
        self.load = load

    def hurry_load(self) -> None:
        self.urgent = True

    def end_load(self) -> None:
        self.load = None

    def note_load(self, rows: int, seconds: float) -> None:
        """Notes a load that has just been committed. One by ranges also took the time that it spent in `loading`."""
        staging = (now() - self.moved_at).total_seconds() if self.load and self.state == State.LOADING else 0
        self.last_load = FinishedLoad(now(), rows, max(staging, seconds))

    def begin_creation(self, token: str, handle: str) -> None:
        # While the warehouse is down, every attempt adds one.
        self.creations = dict([*self.creations.items()][-99:]) | {token: handle}

    def end_creations(self, *tokens: str) -> None:
        self.creations = {token: handle for token, handle in self.creations.items() if token not in tokens}

    def begin_commit(self, identifier: TableIdentifier, token: str) -> None:
        # Should a still older attempt land after all, the table is reloaded.
        self.writing, self.attempts = identifier, (*self.attempts[-9:], token)

    def cancel_commit(self, earlier: TableIdentifier | None = None) -> None:
        """Notes that the commit changed nothing. `earlier` is an older commit whose outcome is still unknown."""
        self.writing = earlier

    def end_commit(self, stamp: Stamp) -> None:
        self.stamp, self.writing, self.attempts = stamp, None, ()
        self.end_creations(stamp.token)

    def move_target(self, identifier: TableIdentifier) -> None:
        self.stamp = self.stamp and replace(self.stamp, layout=replace(self.stamp.layout, identifier=identifier))

    def note_copy_gone(self) -> None:
        self.gone_stamp = self.stamp.token if self.stamp else ""

    def note_unnoted_warning(self) -> None:
        self.warned_unnoted = self.stamp.token if self.stamp else ""

    def lose_target(self) -> None:
        self.stamp = None

    def settle(self, settings_digest: str) -> None:
        """Clears all that was waiting, because the target now equals the snapshot."""
        self.decided_under, self.plan, self.approved, self.announced = settings_digest, None, None, ()
        self.urgent = self.unapproved = False
        self.end_release()
        if self.required_types and self.stamp:
            held = {column.source: column.type for column in self.stamp.layout.columns}
            self.required_types = tuple(r for r in self.required_types if r.auto or held.get(r.column) != r.type)
        if self.bindings.suspects:
            self.bindings = replace(self.bindings, suspects=())

    def note_damage(self, summary: str) -> None:
        """Notes that the copy has wrong rows which nothing is mending. An empty summary clears that."""
        self.damage = summary

    def note_secrets(self, columns: tuple[int, ...]) -> None:
        self.warned_secrets = columns

    def forget_keys(self) -> None:
        """Takes the keys of rows out of every message that the record holds."""
        self.cause = without_keys(self.cause)
        self.plan = self.plan and replace(self.plan, cause=without_keys(self.plan.cause))
        self.accepted = {verb: replace(old, cause=without_keys(old.cause)) for verb, old in self.accepted.items()}
        self.required_types = tuple(replace(old, cause=without_keys(old.cause)) for old in self.required_types)
        if last := self.verification:
            skipped, failure = (text and without_keys(text) for text in (last.skipped, last.repair_failure))
            self.verification = replace(last, keys=(), skipped=skipped, repair_failure=failure)

    def add_tally(self, tally: Tally) -> None:
        total = Tally()
        total.add(self.tally)
        total.add(tally)
        self.tally = total

    def take_tally(self) -> Tally:
        tally, self.tally = self.tally, Tally()
        return tally

    def note_overwritten(self) -> None:
        self.overwritten = True

    def note_verification(self, result: Verification, overwritten: bool = False) -> None:
        self.verified_at, self.verification, self.overwritten = now(), result, overwritten
