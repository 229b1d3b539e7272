"""Who may see and do what. Airflow leaves a plugin's routes open to anyone, and to any other site."""

from __future__ import annotations

from urllib.parse import urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.configuration import conf
from airflow.models.dag import DagModel
from fastapi import HTTPException, Request


def _sync_dag(subscription: str) -> DagDetails:
    dag_id = f"{subscription}_sync"
    return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))


def may_read(user: BaseUser, subscription: str) -> bool:
    return get_auth_manager().is_authorized_dag(method="GET", details=_sync_dag(subscription), user=user)


def may_act(user: BaseUser, subscription: str) -> bool:
    return get_auth_manager().is_authorized_dag(
        method="POST", access_entity=DagAccessEntity.RUN, details=_sync_dag(subscription), user=user
    )


def require_read(user: BaseUser, subscription: str) -> None:
    if not may_read(user, subscription):
        raise HTTPException(403, f"You need the right to read the DAG {subscription}_sync.")


def require_act(user: BaseUser, subscription: str) -> None:
    require_read(user, subscription)
    if not may_act(user, subscription):
        raise HTTPException(403, f"You need the right to trigger the DAG {subscription}_sync.")


def refuse_other_sites(request: Request) -> None:
    """A browser says where a request comes from. Whatever says nothing is no browser, and has no cookie to abuse."""
    if site := request.headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    elif origin := request.headers.get("origin"):
        # Over plain HTTP, browsers send only this. Behind a proxy, the Host header may not be the public one.
        hosts = {request.headers.get("host"), urlsplit(conf.get("api", "base_url", fallback="") or "").netloc}
        ours = origin.partition("://")[2] in hosts - {"", None}
    else:
        ours = True
    if not ours:
        raise HTTPException(403, "Requests from other sites are refused.")
