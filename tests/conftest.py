import logging
import os
from contextlib import ExitStack

import pytest

from tests.support.environment import isolate_airflow
from tests.support.registry import USUAL_TARGETS
from tests.support.servers import ServerMissingError, Servers
from tests.support.world import World

pytest.register_assert_rewrite("tests.support.scenario")
isolate_airflow()


@pytest.fixture(scope="session")
def servers():
    """This worker's servers, shared by its tests."""
    with Servers() as shared:
        yield shared


@pytest.fixture
def make_world(tmp_path, servers):
    """Makes worlds: `make_world(source="sqlite")`. `settings={"postgres": {...}}` gives one servers of its own."""
    with ExitStack() as stack:

        def make(settings=None, **databases):
            try:
                own = servers if settings is None else stack.enter_context(Servers(**settings))
                return stack.enter_context(World(tmp_path, own, **databases))
            except ServerMissingError as error:
                pytest.skip(str(error))

        yield make


@pytest.fixture
def source_kind():
    return "postgres"


@pytest.fixture(params=USUAL_TARGETS)
def target_kind(request):
    return request.param


@pytest.fixture
def ledger_kind():
    return "sqlite"


@pytest.fixture
def world(make_world, source_kind, target_kind, ledger_kind):
    """PostgreSQL into each usual target in turn. Parametrize any of the three kinds to choose otherwise."""
    return make_world(source=source_kind, target=target_kind, ledger=ledger_kind)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip_in_ci((yield))


def _forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI=true. {report.longrepr[-1]}"
    return report


@pytest.fixture
def caplog(caplog, monkeypatch):
    """All that the product logs. Importing Airflow, as a first cycle does, takes away the root logger's handlers."""
    logger = logging.getLogger("airflow_ddl_provider")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.DEBUG, logger.name)
    return caplog
