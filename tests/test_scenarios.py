from pathlib import Path

import pytest

from tests.support.registry import USUAL_TARGETS
from tests.support.scenario import play

SCENARIOS = sorted((Path(__file__).parent / "scenarios").glob("*/*.sql"))


def case(path, target_kind):
    into_mysql = pytest.mark.long if path.parent.name == "postgres" else pytest.mark.slow
    marks = into_mysql if target_kind == "mysql" else ()
    return pytest.param(path, target_kind, id=f"{target_kind}-{path.parent.name}/{path.stem}", marks=marks)


@pytest.mark.parametrize(
    ("path", "target_kind"), [case(path, kind) for kind in (*USUAL_TARGETS, "mysql") for path in SCENARIOS]
)
def test_scenario(make_world, path, target_kind):
    play(path, make_world(source=path.parent.name, target=target_kind), target_kind)
