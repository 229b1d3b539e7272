import pytest


@pytest.fixture(params=["iceberg", "postgres"])
def target_kind(request):
    return request.param


@pytest.fixture
def pg(make_world):
    """PostgreSQL into PostgreSQL, for what does not depend on the target."""
    return make_world(source="postgres", target="postgres")


@pytest.fixture
def lake(make_world):
    return make_world(source="postgres", target="iceberg")


@pytest.fixture
def lite(make_world):
    return make_world(source="sqlite", target="sqlite")
