import pytest


@pytest.fixture
def source_kind():
    return "mysql"


@pytest.fixture
def target_kind():
    return "sqlite"
