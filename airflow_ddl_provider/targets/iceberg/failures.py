"""Turns the exceptions of catalogs and file stores into our own."""

from __future__ import annotations

import errno
import logging
import re
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import requests
import sqlalchemy as sa
from pyiceberg import exceptions as errors

from airflow_ddl_provider.model.errors import Problem, ReloadNeeded, TableError, TransientError, Unreachable
from airflow_ddl_provider.model.layout import TableIdentifier
from airflow_ddl_provider.targets.base import overtaken

log = logging.getLogger(__name__)

LOST_RACE = (errors.CommitFailedException, errors.TableAlreadyExistsError)

_BUSY = (errors.TooManyRequestsError, errors.WaitingForLockException)
_REFUSED = (
    errors.ForbiddenError,
    errors.BadRequestError,
    errors.NoSuchNamespaceError,
    sa.exc.ProgrammingError,
    sa.exc.DataError,
    PermissionError,
)
_DOWN: tuple[type[Exception], ...] = (
    errors.CommitStateUnknownException,
    errors.ServerError,
    errors.ServiceUnavailableError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    ConnectionError,
    TimeoutError,
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sqlite3.OperationalError,
)
_SHUT_OUT: tuple[type[Exception], ...] = (
    errors.UnauthorizedError,
    errors.AuthorizationExpiredError,
    errors.OAuthError,
)
with suppress(ImportError):
    from botocore import exceptions as boto  # type: ignore[import-untyped]

    _DOWN += (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
    _SHUT_OUT += (boto.NoCredentialsError, boto.CredentialRetrievalError)

# Arrow gives the errors of S3 only as text. botocore has one class for all replies, and puts their code in its text.
_BUSY_WORDS = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING)|\((Throttl\w+|TooManyRequests\w*|SlowDown|ConcurrentModificationException)\)"
    r"|database is locked|deadlock detected|lock timeout"
)
_DOWN_WORDS = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|UNKNOWN \(HTTP status 5)"
    r"|\((InternalServiceException|InternalFailure|ServiceUnavailable\w*|OperationTimeoutException|5\d\d)\) when"
)
_REFUSED_WORDS = re.compile(
    r"AWS Error ACCESS_DENIED|\((AccessDenied|InvalidInput|Validation|ResourceNumberLimitExceeded)Exception\) when"
)
_SHUT_OUT_WORDS = re.compile(r"ExpiredToken|\((UnrecognizedClientException|InvalidSignatureException)\)")


class FileLost(ReloadNeeded):
    """A file that the table's snapshot lists is missing, or is cut short."""


def file_lost(path: str) -> FileLost:
    return FileLost(f"the file {file_name(path)} of the target table is gone or damaged")


def file_name(path: str) -> str:
    """Returns a file's name without its folders, whose names may contain partition values."""
    return path.rpartition("/")[2]


def is_refusal(error: Exception) -> bool:
    """Returns whether an error proves that the catalog did not apply a commit, as a timeout does not."""
    return isinstance(error, _REFUSED) or bool(_REFUSED_WORDS.search(str(error)))


@contextmanager
def translated(identifier: TableIdentifier, conn_id: str) -> Iterator[None]:
    """Turns any exception into a Problem, so that one table's failure does not stop the others."""
    try:
        yield
    except Problem:
        raise
    except LOST_RACE:
        raise overtaken(identifier) from None
    except Exception as error:
        what = f"the Iceberg table {identifier}" if identifier.name else f"the Iceberg namespace {identifier.schema}"
        raise _problem(error, what, f"the catalog and the warehouse of connection {conn_id}") from None


def _problem(error: Exception, what: str, where: str) -> Problem:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    theirs = any(name.startswith("pyiceberg.catalog") for name in modules)
    library = type(error).__module__.partition(".")[0]
    if not (theirs or isinstance(error, (OSError, errors.RESTError)) or library in ("botocore", "sqlalchemy")):
        # The message of such an exception may quote a row.
        kind = type(error).__name__
        log.error("Unexpected %s on %s, at\n%s", kind, what, "".join(traceback.format_tb(error.__traceback__)))
        return TableError(f"An unexpected {kind} stopped the work on {what}.", "The task's log shows where.")
    words = _words(error)
    if isinstance(error, _BUSY) or _BUSY_WORDS.search(words):
        return TransientError(f"The catalog or the warehouse is too busy for {what}: {words}.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
        return Unreachable(f"There is no room to write {what}: {words}.", "Free space in the warehouse and in TMPDIR.")
    if isinstance(error, _SHUT_OUT) or _SHUT_OUT_WORDS.search(words):
        return Unreachable(f"The login for {what} failed: {words}.", f"Check the credentials for {where}.")
    if isinstance(error, _DOWN) or _DOWN_WORDS.search(words):
        return Unreachable(f"We cannot reach {what}: {words}.", f"Check that {where} are up.")
    return TableError(f"The work on {what} was refused: {words}.", f"Check {where}, and our rights in them.")


def _words(error: BaseException) -> str:
    # Arrow's messages quote values.
    shown = type(error).__name__ if isinstance(error, pa.ArrowException) else getattr(error, "orig", error)
    return str(shown).partition("\n")[0].rstrip(".") or type(error).__name__
