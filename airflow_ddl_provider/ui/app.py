"""The page's routes. The server renders every view, escaping all text; the script only swaps them in."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import jinja2
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse, Response

from airflow_ddl_provider.hooks import SubscriptionHook
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.model.held_columns import waiting_sentence
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.model.wording import with_type_names
from airflow_ddl_provider.ui import access, actions, outcomes, views, words
from airflow_ddl_provider.ui.paths import PREFIX, base_path

_HERE = Path(__file__).parent
_DAG_SUFFIXES = ("sync", "reload", "review", "upkeep")
_ROWS_ALONE = 50
_ROWS_AMONG_OTHERS = 10
"""Limits each subscription, so that its healthy tables do not push another's errors out of sight."""
_HEADERS = {
    # Script can read Airflow's login cookie, so none may run but our own file.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; object-src 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    duration=words.duration,
    counted=words.counted,
    ago=lambda moment: f"{words.duration(now() - moment)} ago" if moment else "never",
    utc=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
    typed=with_type_names,
    waiting=waiting_sentence,
    verification_tone=words.verification_tone,
    segment=lambda name: quote(name, safe=""),
)
_templates.globals.update(Button=actions.Button, states=words.URGENCY)


def _html(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(base=base_path(), **values), status, _HEADERS)


@app.exception_handler(Problem)
def _problem(_: Request, problem: Problem) -> Response:
    if isinstance(problem, InvalidRequest):
        return JSONResponse({"detail": str(problem)}, 409, _HEADERS)
    # The page connects to nothing else.
    detail = f"The page cannot reach the ledger, so the health of the copies is unknown. {problem}"
    return JSONResponse({"detail": detail}, 503, _HEADERS)


@app.exception_handler(401)
def _anonymous(request: Request, _: Exception) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return _html("login.html", 401)
    return JSONResponse({"detail": "Log in to Airflow."}, 401, _HEADERS)


def _ledger() -> Iterator[Ledger]:
    with SubscriptionHook.open_ledger() as ledger:
        yield ledger


LedgerDep = Annotated[Ledger, Depends(_ledger)]


def _readable(name: str, user: GetUserDep, ledger: LedgerDep) -> Subscription:
    access.require_read(user, name)
    header = ledger.headers().get(name)
    if header is None or header.definition is None:
        raise HTTPException(404, f"No cycle of a subscription {name} has run.")
    return header.definition


SubscriptionDep = Annotated[Subscription, Depends(_readable)]


@app.get("/")
def frame() -> HTMLResponse:
    return _html("frame.html")


@app.get("/open")
def open_page(user: GetUserDep) -> RedirectResponse:
    """Leads to the page inside Airflow's frame if the user can have that. The browser keeps the address's fragment."""
    path = "/plugin/replication" if access.sees_plugins(user) else f"{PREFIX}/"
    return RedirectResponse(base_path() + path, headers=_HEADERS)


@app.get("/static/{file}")
def static(file: Literal["page.css", "page.js", "api.js", "choice.js", "notice.js", "route.js"]) -> FileResponse:
    return FileResponse(_HERE / "static" / file, headers=_HEADERS)


def _controls(user: GetUserDep, name: str) -> views.Controls:
    return views.Controls(name, actions.dag_state(f"{name}_sync"), access.withheld(user, name))


@app.get("/overview")
def overview(
    user: GetUserDep,
    ledger: LedgerDep,
    subscription: str = "",
    dag_id: str = "",
    search: str = "",
    state: State | Literal["attention"] | None = None,
    limit: Annotated[int | None, Query(gt=0)] = None,
) -> HTMLResponse:
    stem, _, suffix = dag_id.rpartition("_")
    only = subscription or (stem if suffix in _DAG_SUFFIXES else "")
    headers = ledger.headers()
    names = [only] if only else [] if dag_id else list(headers)
    controls = {name: _controls(user, name) for name in names if access.may_read(user, name)}
    started = [(h.definition, h) for name in controls if (h := headers.get(name)) and h.definition]
    limit = limit or (_ROWS_ALONE if len(started) == 1 else _ROWS_AMONG_OTHERS)
    cards = [views.card(ledger, definition, header, search, state, limit) for definition, header in started]
    unstarted = controls.keys() - {card.name for card in cards}
    return _html(
        "overview.html",
        cards=sorted(cards, key=lambda card: (not card.health.failing, card.health.ok)),
        unstarted=sorted(name for name in unstarted if name in headers or controls[name].sync_dag != "missing"),
        controls=controls,
        only=only,
        dag_id=dag_id,
        limit=limit,
    )


@app.get("/subscriptions/{name}/table")
def table(subscription: SubscriptionDep, user: GetUserDep, ledger: LedgerDep, table: str) -> HTMLResponse:
    values = views.table(ledger, subscription, table)
    if values is None:
        raise HTTPException(404, f"Subscription {subscription.name} has no table {table}. It may have been renamed.")
    return _html("table.html", controls=_controls(user, subscription.name), **values)


@app.get("/subscriptions/{name}/plans")
def plans(subscription: SubscriptionDep, ledger: LedgerDep) -> HTMLResponse:
    return _html("plans.html", plans=views.open_plans(ledger, subscription.name))


@app.get("/subscriptions/{name}/cycle")
def cycle(name: str, user: GetUserDep, ledger: LedgerDep, run: outcomes.RunState) -> outcomes.RunNotice:
    access.require_read(user, name)
    return outcomes.of_cycle(ledger, name, run)


def _pressing(name: str, button: actions.Button, user: GetUserDep) -> None:
    access.require_press(user, name, button)


@app.post("/subscriptions/{name}/{button}", dependencies=[Depends(access.refuse_other_sites), Depends(_pressing)])
def press(
    subscription: SubscriptionDep,
    button: actions.Button,
    user: GetUserDep,
    ledger: LedgerDep,
    tables: Annotated[dict[str, str], Body(embed=True, min_length=1)],
) -> actions.Press:
    return actions.press(button, ledger, subscription.name, tables, user.get_name())


@app.post(
    "/subscriptions/{name}/{button}/column", dependencies=[Depends(access.refuse_other_sites), Depends(_pressing)]
)
def answer_column(
    subscription: SubscriptionDep,
    button: actions.Button,
    user: GetUserDep,
    ledger: LedgerDep,
    table: Annotated[str, Body()],
    digest: Annotated[str, Body()],
) -> outcomes.RunNotice:
    message = actions.answer_column(button, ledger, subscription.name, table, digest, user.get_name())
    return outcomes.RunNotice(message, "good", wants_cycle=button == actions.Button.APPROVE)


@app.post("/subscriptions/{name}/{button}/outcome")
def outcome(
    subscription: SubscriptionDep,
    button: actions.Button,
    user: GetUserDep,
    ledger: LedgerDep,
    tables: Annotated[list[str], Body(min_length=1)],
    after: Annotated[int, Body(ge=0, lt=2**63)],
    run: Annotated[outcomes.RunState | None, Body()] = None,
) -> outcomes.RunNotice:
    """Only reads. It is a POST because a thousand tables do not fit into an address."""
    return outcomes.of_press(ledger, subscription.name, button, tables, after, user.get_name(), run)
