from tests.db2.conftest import captured, compared  # noqa: F401
from tests.policy.conftest import lake, lite, pg  # noqa: F401
from tests.support.extra_databases import make_database  # noqa: F401
