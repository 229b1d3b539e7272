import pytest

from tests.support.registry import LEDGERS, SOURCES, TARGETS


@pytest.fixture(params=SOURCES)
def any_source(request, make_world):
    """A world with each source in turn."""
    return make_world(source=request.param, target="iceberg")


@pytest.fixture(params=TARGETS)
def any_target(request, make_world):
    """A world with each target in turn."""
    return make_world(source="postgres", target=request.param)


@pytest.fixture(params=LEDGERS)
def any_ledger(request, make_world):
    """A world with each ledger in turn."""
    return make_world(source="postgres", target="sqlite", ledger=request.param)
