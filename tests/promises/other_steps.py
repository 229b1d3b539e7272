"""Gives a worker the kill points of the targets that commit in several steps, and the stand-ins' driver."""

import sys

from tests.promises import workers
from tests.support.ibm import driver

STEPS = {
    **{
        f"Target.{step}": [f"targets.generic.target:GenericTarget.{step}", f"targets.script.target:ScriptTarget.{step}"]
        for step in ("begin_load", "stage", "commit", "discard")
    },
    "a statement": ["targets.generic.target:GenericTarget._execute", "targets.sql.mysql:MysqlTarget.run_ddl"],
    "a stamp": ["targets.sql.stepwise:StepwiseTarget._reshape", "targets.script.folder:Folder.draft"],
}


def work(*arguments):
    sys.modules["ibm_db_dbi"] = driver
    for name, paths in STEPS.items():
        workers.STEPS.setdefault(name, []).extend(paths)
    workers._work(*arguments)
