"""The scenarios and the kill tests with DuckDB as the target. `make test` has no time for them."""

import pytest

from tests.policy.test_sync_columns import test_the_options_are_turned_on_renamed_and_turned_off  # noqa: F401
from tests.promises.test_kill_it_anywhere import (  # noqa: F401
    test_a_kill_at_each_point_loses_nothing_and_causes_no_further_reload,
    test_a_kill_in_the_first_load,
)
from tests.support.scenario import play
from tests.test_scenarios import SCENARIOS


@pytest.fixture
def target_kind():
    return "duckdb"


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_scenario(make_world, path, target_kind):
    play(path, make_world(source=path.parent.name, target=target_kind), target_kind)
