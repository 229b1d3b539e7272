"""Keeps a migration from being tried on a database that the subscription really uses."""

from __future__ import annotations

import ipaddress
import os
import socket
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import sqlalchemy as sa

from airflow_ddl_provider.drivers import Endpoint
from airflow_ddl_provider.model.errors import InvalidRequest, Problem
from airflow_ddl_provider.sources.scratch import Scratch, SqlFile, open_scratch

CONNECT_SECONDS = 3
_PORTS = {"postgres": 5432, "mysql": 3306, "http": 80, "https": 443}


@dataclass(frozen=True)
class Address:
    kind: str
    hosts: tuple[str, ...]
    """An empty one is a socket on this machine."""
    port: int | None
    database: str


def address_of(endpoint: Endpoint) -> Address:
    fields, extra, kind = endpoint.fields, endpoint.fields.get("extra") or {}, endpoint.conn_type
    if endpoint.path:
        return Address(kind, (), None, endpoint.path)
    host = str(extra.get("hostaddr") or extra.get("host") or fields.get("host") or "")
    port, database = extra.get("port") or fields.get("port"), extra.get("dbname") or fields.get("schema")
    login = fields.get("login")
    # An Iceberg catalog is named by a URL, which may be that of a database.
    if "://" in (uri := str(extra.get("uri") or host)):
        with suppress(ValueError, sa.exc.ArgumentError):
            url = sa.make_url(uri)
            kind = url.get_backend_name().replace("postgresql", "postgres")
            host, port, database, login = urlsplit(uri).hostname or "", url.port or port, url.database, url.username
    if kind == "postgres":
        host, port = host or os.environ.get("PGHOST", ""), port or os.environ.get("PGPORT")
        database = database or os.environ.get("PGDATABASE") or login
    hosts = tuple("" if each.startswith("/") else each.strip(" []") for each in host.split(","))
    number = int(port) if str(port).isdecimal() else _PORTS.get(kind)  # type: ignore[arg-type]
    return Address(kind, () if kind == "sqlite" else hosts, number, str(database or ""))


def _spellings(hosts: Iterable[str]) -> set[str]:
    """Returns the hosts' names and addresses. All of those that mean this machine's loopback are one."""
    spellings = set()
    for host in hosts:
        spellings.add(host.lower().rstrip(".") or "localhost")
        with suppress(OSError, ValueError):
            for *_, (number, *_) in socket.getaddrinfo(host or "localhost", None):
                address = ipaddress.ip_address(number)
                address = getattr(address, "ipv4_mapped", None) or address
                spellings.add("localhost" if address.is_loopback or address.is_unspecified else str(address))
    return spellings


def answers(endpoint: Endpoint) -> bool:
    """Returns whether it is worth connecting. Behind a firewall, a driver would wait for minutes."""
    address = address_of(endpoint)
    if address.port is None or not (address.hosts and all(address.hosts)):
        return True
    for host in address.hosts:
        with suppress(OSError, ValueError), socket.create_connection((host, address.port), CONNECT_SECONDS):
            return True
    return False


def _same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def _same_instance(scratch: Scratch, other: Endpoint) -> bool:
    """Asks the servers, if both answer. A tunnel, a pooler or another interface gives one server two addresses."""
    if other.conn_type == scratch.endpoint.conn_type and answers(other):
        with suppress(Problem), closing(open_scratch(other, scratch.subscription)) as real:
            return real.instance() == scratch.instance()
    return False


def require_apart(scratch: Scratch, real: Iterable[tuple[str, Endpoint]], files: Sequence[SqlFile]) -> None:
    """Raises InvalidRequest if the scratch database is one of the real ones, each of which comes with its role."""
    ours = address_of(scratch.endpoint)
    for role, other in real:
        if (theirs := address_of(other)).kind != ours.kind:
            continue
        if ours.kind == "sqlite":
            same = _same_file(ours.database, theirs.database)
        else:
            one_server = ours.port == theirs.port and bool(_spellings(ours.hosts) & _spellings(theirs.hosts))
            one_name = ours.database == theirs.database
            if ours.kind == "postgres":
                same = (one_server and one_name) or _same_instance(scratch, other)
            else:
                one_server = one_server or _same_instance(scratch, other)
                same = one_server and one_name
                if one_server and not one_name:
                    scratch.share_server(other, files)
        if same:
            raise InvalidRequest(
                f"The scratch connection {scratch.endpoint.conn_id} reaches the database of the {role} "
                f"({other.conn_id}), and the migration would really run there. Nothing was run.",
                "Give --scratch a throw-away database that has the application's schema.",
            )
