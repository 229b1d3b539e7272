import pytest


@pytest.fixture
def target_kind():
    return "iceberg"
