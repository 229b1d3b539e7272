"""One function per command. Each returns whether all is well, and raises a Problem if it could not do its work."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from functools import partial

from rich.console import RenderableType
from rich.progress import TaskID

from airflow_ddl_provider.cli import dbt, following, showing
from airflow_ddl_provider.cli.erasure import erase as erase
from airflow_ddl_provider.cli.finding import find, recorded
from airflow_ddl_provider.cli.moving import move_ledger as move_ledger
from airflow_ddl_provider.cli.terminal import Terminal, text
from airflow_ddl_provider.engine.column_answers import choose
from airflow_ddl_provider.engine.cycle import TableChange
from airflow_ddl_provider.engine.loads import RangeRef
from airflow_ddl_provider.engine.removal import losses
from airflow_ddl_provider.engine.requests import select
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.records import RangeResult, Verb
from airflow_ddl_provider.ledger.table_record import TableRecord
from airflow_ddl_provider.model.errors import InvalidRequest
from airflow_ddl_provider.model.states import Severity, State
from airflow_ddl_provider.ui.words import counted


def _hook(arguments: Namespace) -> SubscriptionHook:
    return SubscriptionHook(find(arguments.subscription))


def _records(hook: SubscriptionHook, tables: list[str]) -> list[TableRecord]:
    with hook.open_ledger() as ledger:
        return select(ledger.preview(hook.subscription.name), tables)


def _names(records: Collection[TableRecord]) -> list[str]:
    return [record.name for record in records]


def status(arguments: Namespace, terminal: Terminal) -> bool:
    subscriptions = [find(arguments.subscription)] if arguments.subscription else list(recorded().values())
    data, shown = [], []
    for subscription in subscriptions:
        health = SubscriptionHook(subscription).health()
        data += showing.status_data(health)
        shown += ["", *showing.status_text(health)]
    terminal.result(
        data, *(shown[1:] or [text("The ledger has no subscription yet. One appears with its first cycle.")])
    )
    return all(table["healthy"] for table in data)


def plan(arguments: Namespace, terminal: Terminal) -> bool:
    plans = _hook(arguments).plan()
    shown = [showing.plan_text(plan) for plan in plans] or [text("No table needs more than its changed rows.")]
    terminal.result([showing.plan_data(plan) for plan in plans], *shown)
    return not (plans and arguments.exit_code)


def impact(arguments: Namespace, terminal: Terminal) -> bool:
    from airflow_ddl_provider.cli.impact import impact

    return impact(arguments, terminal)


def check(arguments: Namespace, terminal: Terminal) -> bool:
    problems = _hook(arguments).check()
    shown = [text(problem.cause, "red") + text(f"\n  {problem.remedy}", "default") for problem in problems]
    data = [{"cause": problem.cause, "remedy": problem.remedy} for problem in problems]
    terminal.result(data, *(shown or [text("Nothing is missing.", "green")]))
    return not problems


def sync(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    if arguments.follow:
        return following.follow(hook, terminal, arguments.duration, arguments.interval)
    return _copy(hook, terminal, hook.sync)


def reload(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    names = hook.request(Verb.RELOAD, arguments.tables)
    return _copy(hook, terminal, partial(hook.sync, only=names), names)


def _copy(
    hook: SubscriptionHook, terminal: Terminal, work: Callable[..., list[TableChange]], only: Collection[str] = ()
) -> bool:
    """Runs cycles under a progress bar, and prints what they did."""
    name = hook.subscription.name
    bars: dict[str, TaskID] = {}
    with hook.open_ledger() as ledger, terminal.progress() as progress:
        last = max((event.id or 0 for event in ledger.events(name)), default=0)
        progress.add_task(f"Syncing {name}", total=None)

        def advance(ref: RangeRef, _: RangeResult | None) -> None:
            ranges = ledger.ranges(ref.load_id).values()
            if ref.table not in bars:
                bars[ref.table] = progress.add_task(f"Loading {text(ref.table)}")
            staged = sum(result is not None and result.receipt is not None for result in ranges)
            progress.update(bars[ref.table], total=len(ranges), completed=staged, refresh=True)

        changes = work(progress=advance)
        events = ledger.events(name, after=last)
    health = hook.health()
    statuses = tuple(status for status in health.tables if not only or status.table in only)
    health = replace(health, tables=statuses)
    shown: list[RenderableType] = [
        text(f"{event.table or name}: {event.message}", showing.SEVERITY_STYLES[event.severity])
        for event in events
        if event.kind != "state"
    ]
    shown += [text(f"{c.table}: {counted(c.written, 'row')} written, {c.deleted:,} deleted.") for c in changes]
    data = {"changes": changes, "events": events, "tables": showing.status_data(health)}
    terminal.result(data, *(shown or [text("Nothing was written.")]), "", *showing.status_text(health))
    # A table that waits for a person is no failure of a cycle, but it is of a reload, which did not happen.
    unfinished = [s for s in statuses if s.state != State.ACTIVE] if only else []
    hindered = [s for s in statuses if s.state in (State.ACTIVE, State.LOAD_PENDING) and s.cause]
    return not (health.unhealthy_tables or unfinished or hindered)


def _done(terminal: Terminal, tables: list[str], words: str) -> bool:
    terminal.result({"tables": tables}, *(text(f"{table}: {words}") for table in tables))
    return True


def suspend(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    hook.suspend(arguments.tables)
    return _done(terminal, _names([r for r in _records(hook, arguments.tables) if r.paused]), "suspended.")


def resume(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    paused = _names([record for record in _records(hook, arguments.tables) if record.paused])
    if not paused:
        terminal.result({"tables": []}, text("None of these tables is suspended."))
        return True
    return _done(terminal, hook.request(Verb.RESUME, paused), "resumes with the next cycle.")


def _decide(arguments: Namespace, terminal: Terminal, verb: Verb, ask: bool) -> list[str]:
    hook = _hook(arguments)
    records = _records(hook, arguments.tables)
    plans = {r.name: r.plan for r in records if r.plan and r.state == State.AWAITING_APPROVAL}
    if not plans:
        hint = " To answer about columns, add --columns." if any(r.held_columns for r in records) else ""
        raise InvalidRequest(
            f"No plan of {', '.join(arguments.tables)} waits for approval.", f"`status` shows which do.{hint}"
        )
    if ask:
        terminal.confirm(f"Approve {counted(len(plans), 'plan')}?", *map(showing.plan_text, plans.values()))
    digests = {name: (arguments.digest or plan.digest).strip().lower() for name, plan in plans.items()}
    return hook.request(verb, list(plans), digests=digests)


def _decide_columns(arguments: Namespace, terminal: Terminal, verb: Verb) -> bool:
    hook = _hook(arguments)
    records = {record.uid: record for record in _records(hook, arguments.tables)}
    chosen = choose(list(records.values()), arguments.columns)
    shown = [(records[uid].name, column) for uid in chosen for column in chosen[uid]]
    if arguments.digest and [column.digest for _, column in shown] != [arguments.digest.strip().lower()]:
        raise InvalidRequest(
            f"Nothing was done: {arguments.digest} is not the digest of what --columns names now.",
            "Name one column, and look up its digest with `status --json`.",
        )
    if verb == Verb.APPROVE and not (arguments.yes or arguments.digest):
        lines = (text(f"{table}: {c.name} ({c.type})  (digest {c.digest})") for table, c in shown)
        terminal.confirm(f"Admit {counted(len(shown), 'column')}?", *lines)
    tables = [records[uid].name for uid in chosen]
    (hook.approve if verb == Verb.APPROVE else hook.reject)(tables, columns=[column for _, column in shown])
    words = "is admitted. The next cycle copies it." if verb == Verb.APPROVE else "is rejected, and stays out."
    terminal.result({"tables": tables}, *(text(f"{table}: column {c.name} {words}") for table, c in shown))
    return True


def approve(arguments: Namespace, terminal: Terminal) -> bool:
    if arguments.columns:
        return _decide_columns(arguments, terminal, Verb.APPROVE)
    tables = _decide(arguments, terminal, Verb.APPROVE, ask=not (arguments.yes or arguments.digest))
    return _done(terminal, tables, "approved. The plan runs with the next cycle.")


def reject(arguments: Namespace, terminal: Terminal) -> bool:
    if arguments.columns:
        return _decide_columns(arguments, terminal, Verb.REJECT)
    tables = _decide(arguments, terminal, Verb.REJECT, ask=False)
    return _done(terminal, tables, "rejected. The table is suspended until it is resumed.")


def verify(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    with terminal.progress() as progress:
        progress.add_task(f"Verifying {hook.subscription.name}", total=None)
        outcomes = hook.verify(arguments.tables or None, repair=arguments.repair)
    shown = [showing.verification_text(outcome) for outcome in outcomes] or [text("There is no table to compare.")]
    terminal.result([{**asdict(outcome), "ok": outcome.ok, "summary": outcome.summary} for outcome in outcomes], *shown)
    return bool(outcomes) and all(outcome.ok or outcome.repaired for outcome in outcomes)


def events(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    if arguments.tables:
        # By the table's id, so that its history under earlier names comes too.
        uids = [record.uid for record in _records(hook, arguments.tables)]
        with hook.open_ledger() as ledger:
            found = [event for uid in uids for event in ledger.events(hook.subscription.name, uid)]
    else:
        found = hook.events()
    latest = sorted(found, key=lambda event: event.id or 0)[-arguments.last :]
    terminal.result(latest, showing.events_text(latest) if latest else text("There is no event."))
    return True


def archive(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    if arguments.tables and not arguments.write:
        raise InvalidRequest("The whole archive is always compared.", "Name tables only with --write.")
    written = hook.write_archive(arguments.tables or None) if arguments.write else []
    divergences = hook.compare_archive()
    shown = [text(f"{each.table}: {each.message}", showing.SEVERITY_STYLES[each.severity]) for each in divergences]
    terminal.result(
        {"written": written, "divergences": divergences},
        *(text(f"Wrote {path}") for path in written),
        *(shown or [text("The archive agrees with the source.", "green")]),
    )
    return all(each.severity == Severity.INFO for each in divergences)


def dbt_sources(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    with hook.open_ledger() as ledger:
        sources = dbt.sources_file(ledger.preview(hook.subscription.name).records.values(), arguments.warn_after)
    terminal.document(sources, dbt.as_yaml(sources))
    return True


def purge(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    records = _records(hook, arguments.tables)
    listed = None if arguments.yes else losses(records)
    if listed is not None:
        terminal.confirm("Erase these for good?", *map(text, listed))
    hook.purge(arguments.tables, agreed=listed)
    return _done(terminal, _names(records), "purged.")


def teardown(arguments: Namespace, terminal: Terminal) -> bool:
    hook = _hook(arguments)
    name = hook.subscription.name
    if not arguments.yes:
        warning = (
            f"This releases the source's log, and erases the states and the history of {name}. Its target tables stay. "
            "Remove its DAGs first, or their next cycle starts it again and reloads every table."
        )
        terminal.confirm(f"Tear down {name}?", text(warning))
    hook.teardown()
    terminal.result({"subscription": name}, text(f"{name} is torn down. Its target tables stay."))
    return True
