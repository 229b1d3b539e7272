from pathlib import Path

import pytest

from tests.support.registry import USUAL_TARGETS
from tests.support.scenario import play

SCENARIOS = sorted((Path(__file__).parent / "scenarios").glob("*/*.sql"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.parametrize("target_kind", [*USUAL_TARGETS, pytest.param("mysql", marks=pytest.mark.slow)])
def test_scenario(make_world, path, target_kind):
    play(path, make_world(source=path.parent.name, target=target_kind), target_kind)
