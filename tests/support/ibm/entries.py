"""The Db2 and Informix entries of the registry. A real server is there only if its variable is set."""

import os
from functools import partial

from tests.support.ibm.real import VARIABLES, RealSource, RealTarget
from tests.support.ibm.stand_ins import CapturedSource, StandInSource, StandInTarget

_REAL = [kind for kind, variable in VARIABLES.items() if os.environ.get(variable)]

SOURCES = {
    "db2_stand_in": partial(CapturedSource, platform="zos"),
    "informix_stand_in": partial(StandInSource, platform="informix"),
} | {f"real_{kind}": partial(RealSource, kind=kind) for kind in _REAL}
TARGETS = {"db2_stand_in": partial(StandInTarget, platform="luw")} | {
    f"real_{kind}": partial(RealTarget, kind=kind) for kind in _REAL if kind == "db2"
}
