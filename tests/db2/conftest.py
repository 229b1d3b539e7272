import pytest

from tests.support.ibm import real
from tests.support.ibm.stand_ins import CapturedSource, StandInSource, StandInTarget
from tests.support.unlisted import always, make_database  # noqa: F401


@pytest.fixture
def captured(make_database, make_world):  # noqa: F811
    """Makes a world whose source is a Db2 with CD tables."""
    return lambda platform="zos", target="sqlite": make_world(
        source=make_database(CapturedSource, platform), target=target
    )


@pytest.fixture
def compared(make_database, make_world):  # noqa: F811
    """Makes a world whose source has no log."""
    return lambda platform, target="sqlite": always(
        make_world(source=make_database(StandInSource, platform), target=target), capture="compare"
    )


@pytest.fixture
def into_db2(make_database, make_world):  # noqa: F811
    return lambda platform, source="postgres": make_world(source=source, target=make_database(StandInTarget, platform))


@pytest.fixture(params=["zos", "ibm_i", "informix", *(f"real {kind}" for kind in real.configured("db2", "informix"))])
def any_source(request, make_world, captured, compared):
    if request.param.startswith("real"):
        source = real.RealSource(request.param.split()[1])
        request.addfinalizer(source.close)
        return always(make_world(source=source, target="iceberg"), capture="compare")
    return captured("zos") if request.param == "zos" else compared(request.param)


@pytest.fixture(params=["luw", "zos", *(f"real {kind}" for kind in real.configured("db2"))])
def any_target(request, make_world, into_db2):
    if not request.param.startswith("real"):
        return into_db2(request.param)
    target = real.RealTarget("db2")
    request.addfinalizer(target.close)
    schema = target.schema
    return always(make_world(source="postgres", target=target), target_schema=schema)
