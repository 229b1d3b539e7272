"""The `impact` command, and its report as text, JSON and Markdown."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from rich.text import Text

from airflow_ddl_provider.cli import showing
from airflow_ddl_provider.cli.finding import find
from airflow_ddl_provider.cli.terminal import Terminal, text
from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.hooks.impact import untouched_ledger
from airflow_ddl_provider.model.impact import Impact, TableImpact
from airflow_ddl_provider.model.plan import Action
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.ui.words import counted, duration

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$!#]")
_LINKED = re.compile(r"@|#|:(?=\S)|(?<=www)\.", re.IGNORECASE)
"""What a code host turns into a mention, a reference, an emoji or a link, even after a backslash."""
_WORD_JOINER = "&#8288;"


def impact(arguments: Namespace, terminal: Terminal) -> bool:
    hook = SubscriptionHook(find(arguments.subscription, untouched_ledger))
    result = hook.impact(arguments.scratch, arguments.sql or (), arguments.run, arguments.target_type)
    if arguments.markdown:
        terminal.verbatim(markdown(hook.subscription.name, result))
    else:
        terminal.result([_data(table) for table in result.tables], *_text(result))
    if arguments.json:
        terminal.aside(*map(text, [*([] if result.catalog_changed else [_verdict(result)]), *result.notes]))
    return not result.disruptive


def _data(table: TableImpact) -> dict[str, Any]:
    added = ("new_columns", "uncertain", "rows", "last_load_seconds", "views")
    return showing.plan_data(table.plan) | {name: getattr(table, name) for name in added}


def _verdict(result: Impact) -> str:
    unchanged = (
        "The scratch catalog did not change. If it should have, check that the migration ran on the scratch "
        "database, and had not run there before."
    )
    if not result.tables:
        return "No table needs more than its changed rows." if result.catalog_changed else unchanged
    disrupted = sum(table.disruptive for table in result.tables)
    verdict = f"{counted(len(result.tables), 'table')} affected; {disrupted or 'none'} would be reloaded, stop or wait."
    return verdict if result.catalog_changed else f"{verdict} {unchanged}"


def _facts(table: TableImpact) -> Iterator[str]:
    if table.plan.reread:
        yield "Every row is read." if table.plan.action == Action.LOAD else "Every row is read again."
    elif table.plan.schema_update:
        yield "The change needs no old row to be read again."
    if table.rows is not None:
        seconds = table.last_load_seconds
        took = "" if seconds is None else f", and its last load took {_duration(seconds)}"
        yield f"It had {counted(table.rows, 'row')} when last counted{took}."
    if table.new_columns:
        yield f"Newly copied: {', '.join(table.new_columns)}."
    if table.views:
        yield f"Views that are created again: {', '.join(table.views)}."


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else duration(timedelta(seconds=seconds))


def _text(result: Impact) -> Iterator[Text]:
    for table in result.tables:
        plan = table.plan
        yield text(f"{plan.table}: {plan.action}", "bold red" if table.disruptive else "bold")
        yield from showing.plan_details(plan)
        yield from (text(f"  {fact}") for fact in _facts(table))
        yield from (text(f"  Uncertain: {doubt}", "yellow") for doubt in table.uncertain)
        yield text("")
    yield text(_verdict(result), "bold")
    yield from (text(note, "dim") for note in result.notes)


def _one_line(words: object) -> str:
    return text(words).plain.replace("\n", r"\n")


def _prose(words: object) -> str:
    """Returns Markdown that shows these words as they are."""
    escaped = _MARKUP.sub(r"\\\g<0>", _one_line(words))
    return _LINKED.sub(lambda found: found[0] + _WORD_JOINER, escaped)


def _fence(content: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(name: str) -> str:
    name = _one_line(name)
    space = " " if "`" in name else ""
    return f"{_fence(name, 1)}{space}{name}{space}{_fence(name, 1)}"


def markdown(subscription: str, result: Impact) -> str:
    blocks = [f"### Impact on the copies of {_code(subscription)}", f"**{_verdict(result)}**"]
    for table in result.tables:
        plan = table.plan
        items = [*map(with_type_names, plan.changes), *plan.notes]
        items += _facts(table)
        bullets = [f"- {_prose(item[:1].upper() + item[1:])}" for item in items]
        bullets += [f"- **Uncertain:** {_prose(doubt)}" for doubt in table.uncertain]
        blocks += [f"#### {_code(plan.table)}: {_code(plan.action)}", _prose(with_type_names(plan.reason))]
        blocks.append("\n".join(bullets))
        if statements := text("\n".join(plan.statements)).plain:
            blocks.append(f"{_fence(statements, 3)}sql\n{statements}\n{_fence(statements, 3)}")
    blocks += [f"> {_prose(note)}" for note in result.notes]
    return "\n\n".join(filter(None, blocks))
