"""The page's routes. The server renders every view, escaping all text; the script only swaps them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from datetime import UTC
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import jinja2
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response

from airflow_ddl_provider.hooks.connections import open_ledger
from airflow_ddl_provider.ledger.store import Ledger
from airflow_ddl_provider.model.errors import Problem, Refused
from airflow_ddl_provider.model.states import State, now
from airflow_ddl_provider.model.subscription import Subscription
from airflow_ddl_provider.ui import access, actions, views, words
from airflow_ddl_provider.ui.plugin import base_path

_HERE = Path(__file__).parent
_DAG_SUFFIXES = ("sync", "reload", "review", "upkeep")
_ROWS_ALONE = 50
_ROWS_AMONG_OTHERS = 10
"""So that one subscription's healthy tables do not push another's trouble out of sight."""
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
    segment=lambda name: quote(name, safe=""),
)
_templates.globals.update(buttons=list(actions.Button), states=words.URGENCY)


def _html(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(base=base_path(), **values), status, _HEADERS)


@app.exception_handler(Problem)
def _problem(_: Request, problem: Problem) -> Response:
    return JSONResponse({"detail": str(problem)}, 409 if isinstance(problem, Refused) else 503, _HEADERS)


@app.exception_handler(401)
def _anonymous(request: Request, _: Exception) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return _html("login.html", 401)
    return JSONResponse({"detail": "Log in to Airflow."}, 401, _HEADERS)


def _ledger() -> Iterator[Ledger]:
    with closing(open_ledger()) as ledger:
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


@app.get("/static/{file}")
def static(file: Literal["page.css", "page.js"]) -> FileResponse:
    return FileResponse(_HERE / "static" / file, headers=_HEADERS)


@app.get("/overview")
def overview(
    user: GetUserDep,
    ledger: LedgerDep,
    subscription: str = "",
    dag_id: str = "",
    search: str = "",
    state: State | None = None,
    limit: Annotated[int | None, Query(gt=0)] = None,
) -> HTMLResponse:
    stem, _, suffix = dag_id.rpartition("_")
    # A DAG that is wired by hand can have any id, so its tab shows every subscription.
    only = subscription or (stem if suffix in _DAG_SUFFIXES else "")
    headers = {name: header for name, header in ledger.headers().items() if access.may_read(user, name)}
    if subscription or only in headers:
        headers = {name: header for name, header in headers.items() if name == only}
    cards = [views.Card(h.definition, h, views.rows(ledger, h.definition)) for h in headers.values() if h.definition]
    return _html(
        "overview.html",
        cards=sorted(cards, key=lambda card: not card.ailing),
        unstarted=[name for name, header in headers.items() if not header.definition],
        may_act={name: access.may_act(user, name) for name in headers},
        sync_dag={name: actions.dag_state(f"{name}_sync") for name in headers},
        subscription=subscription,
        search=search,
        state=state,
        limit=limit or (_ROWS_ALONE if len(cards) == 1 else _ROWS_AMONG_OTHERS),
    )


@app.get("/subscriptions/{name}/table")
def table(subscription: SubscriptionDep, user: GetUserDep, ledger: LedgerDep, table: str) -> HTMLResponse:
    values = views.table(ledger, subscription, table)
    if values is None:
        raise HTTPException(404, f"Subscription {subscription.name} has no table {table}. It may have been renamed.")
    may_act, sync_dag = access.may_act(user, subscription.name), actions.dag_state(f"{subscription.name}_sync")
    return _html("table.html", subscription=subscription, may_act=may_act, sync_dag=sync_dag, **values)


@app.get("/subscriptions/{name}/plans")
def plans(subscription: SubscriptionDep, ledger: LedgerDep) -> HTMLResponse:
    return _html("plans.html", plans=views.waiting_plans(ledger, subscription.name))


def _acting(name: str, user: GetUserDep) -> None:
    access.require_act(user, name)


@app.post("/subscriptions/{name}/{button}", dependencies=[Depends(access.refuse_other_sites), Depends(_acting)])
def press(
    subscription: SubscriptionDep,
    button: actions.Button,
    user: GetUserDep,
    ledger: LedgerDep,
    tables: Annotated[dict[str, str], Body(embed=True, min_length=1)],
) -> actions.Answer:
    return actions.press(button, ledger, subscription, tables, user.get_name())
