"""Runs a hook in a process of its own, which kills or freezes itself at a chosen point.

A point lies just before or just after a durable step, and is named for it: "after Target.commit". Steps are wrapped
here, so the product carries no code for this.
"""

import multiprocessing
import os
import resource
import signal
import sys
from collections import Counter
from functools import wraps
from pkgutil import resolve_name

from tests.support.ibm import driver

_TARGETS = [
    "iceberg.target:IcebergTarget",
    "sql.target:SqlTarget",
    "files.target:ScriptTarget",
]
STEPS = {
    "Book.flush": ["ledger.session:LedgerSession.flush"],
    "Ledger.report_range": ["ledger.store:Ledger.report_range"],
    "Slot.start": ["sources.postgres.slot:ReplicationSlot.start"],
    "Source.confirm": ["sources.postgres.source:PostgresLog.confirm"],
    "Iceberg.send": ["targets.iceberg.commits:IcebergCommit.send"],
    "a statement": ["targets.sql.generic.target:GenericTarget.run_steps", "targets.sql.mysql:MysqlTarget.run_ddl"],
    "a stamp": ["targets.sql.stepwise:Stepwise._reshape", "targets.files.folder:Folder.draft"],
    **{
        f"Target.{step}": [f"targets.{target}.{step}" for target in _TARGETS]
        for step in ("begin_load", "stage", "commit", "discard")
    },
}
STEPS["Target.commit"].append("targets.sql.target:SqlTarget.commit_together")
BESIDE = "after Source.confirm"
"""It is passed in a thread of its own, and so has no number."""

# Forked from a process that has imported everything and started no thread, so that each costs milliseconds.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "airflow_ddl_provider.hooks",
        "airflow_ddl_provider.engine.sync",
        *(f"airflow_ddl_provider.{path.partition(':')[0]}" for paths in STEPS.values() for path in paths),
        "airflow_ddl_provider.targets.sql.postgres",
        "airflow.providers.postgres.hooks.postgres",
        "airflow.providers.apache.iceberg.hooks.iceberg",
        "pyiceberg.catalog.sql",
        "tests.promises.warm",
    ]
)


class Worker:
    """`at` is the number of a point, counted from 1, or a point's name for its first time.

    With `room`, no file of its can grow past so many bytes, as on a full disk.
    """

    def __init__(self, world, at=None, how=signal.SIGKILL, room=None):
        subscription = world.hook.subscription
        self._points, sender = _context.Pipe(duplex=False)
        self.process = _context.Process(target=_work, args=(dict(os.environ), subscription, at, how, room, sender))
        self.process.start()
        sender.close()
        self.passed = []

    def reach(self, point):
        while point not in self.passed:
            assert self._points.poll(120), f"the worker never reached {point}"
            self.passed.append(self._points.recv())

    def join(self):
        """Waits for its end, and says whether it was killed."""
        self.process.join(300)
        assert self.process.exitcode in (0, -signal.SIGKILL), f"the worker ended with {self.process.exitcode}"
        try:
            while True:
                self.passed.append(self._points.recv())
        except EOFError:
            self._points.close()
        return self.process.exitcode != 0


def _work(environment, subscription, at, how, room, sender):
    from airflow_ddl_provider.hooks import SubscriptionHook
    from airflow_ddl_provider.model.errors import Problem

    os.environ.clear()
    os.environ.update(environment)
    sys.modules["ibm_db_dbi"] = driver
    passed = Counter()

    def point(name):
        sender.send(name)
        passed[name] += 1
        if (name == at and passed[name] == 1) or (name != BESIDE and at == passed.total() - passed[BESIDE]):
            os.kill(os.getpid(), how)

    for name, paths in STEPS.items():
        for path in paths:
            owner, method = f"airflow_ddl_provider.{path}".rsplit(".", 1)
            _wrap(resolve_name(owner), method, name, point)
    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        SubscriptionHook(subscription).sync()
    except Problem as problem:
        sender.send(f"raised {type(problem).__name__}")


def _wrap(owner, method, name, point):
    step = getattr(owner, method)

    @wraps(step)
    def wrapped(*arguments, **keywords):
        if name in ("Target.commit", "Iceberg.send"):
            point(f"before {name}")
        result = step(*arguments, **keywords)
        point(f"after {name}")
        return result

    setattr(owner, method, wrapped)
