"""One piece of work in a process of its own. Prints its seconds and CPU time, imports left out, and its peak memory.

The peers' work runs under their own interpreter, so nothing here may import the product or the tests at the top.
"""

import gc
import json
import logging
import sys
import time
from pathlib import Path


def product(subscription):
    import airflow_ddl_provider.engine.sync
    import airflow_ddl_provider.sources.mysql.source
    import airflow_ddl_provider.sources.postgres.source
    import airflow_ddl_provider.targets.iceberg.target
    import airflow_ddl_provider.targets.sql.duckdb
    import airflow_ddl_provider.targets.sql.postgres  # noqa: F401
    from airflow_ddl_provider import Subscription
    from airflow_ddl_provider.hooks import SubscriptionHook

    hook = SubscriptionHook(Subscription.model_validate_json(subscription))
    # Airflow discovers its providers, and the ledger is created, on first use.
    hook.check()
    return hook.sync


def release(subscription, folder, written):
    """Returns a cycle of the release that is in this folder. It must write so many rows to each table."""
    import airflow_ddl_provider.engine.sync
    import airflow_ddl_provider.sources.mysql.source
    import airflow_ddl_provider.sources.postgres.source
    import airflow_ddl_provider.targets.iceberg.target
    import airflow_ddl_provider.targets.sql.postgres
    from airflow_ddl_provider.hooks import SubscriptionHook

    assert Path(airflow_ddl_provider.__file__).parents[1].samefile(folder)
    hook = SubscriptionHook(airflow_ddl_provider.Subscription.model_validate_json(subscription))
    hook.check()

    def cycle():
        assert [change.written for change in hook.sync()] == written

    return cycle


def dlt_load(source, target, folder):
    import connectorx  # noqa: F401
    import dlt
    import duckdb  # noqa: F401
    import pyiceberg.catalog.sql  # noqa: F401
    from dlt.sources.sql_database import sql_table

    if target.startswith("file:"):
        destination, options = dlt.destinations.filesystem(target), {"table_format": "iceberg"}
    elif target.endswith(".duckdb"):
        destination, options = dlt.destinations.duckdb(target), {"loader_file_format": "parquet"}
    else:
        destination, options = dlt.destinations.postgres(target), {"loader_file_format": "csv"}
    pipeline = dlt.pipeline("orders", destination=destination, dataset_name="dlt", pipelines_dir=folder)

    def load():
        backend = {"backend": "connectorx", "backend_kwargs": {"return_type": "arrow_stream"}}
        pipeline.run(sql_table(source, "orders", **backend), **options)

    return load


def upsert(catalog, rows, deleted):
    import pyarrow.parquet as pq
    from pyiceberg.catalog import load_catalog
    from pyiceberg.expressions import In

    table = load_catalog("peer", **catalog).load_table("public.orders")
    changed = pq.read_table(rows).cast(table.schema().as_arrow())

    def apply():
        table.upsert(changed, join_cols=["id"])
        table.delete(In("id", json.loads(deleted)))

    return apply


def scan(catalog, name):
    from pyiceberg.catalog import load_catalog

    table = load_catalog(name, **catalog).load_table("public.orders")
    table.scan().to_arrow()
    return lambda: table.scan().to_arrow()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    work = globals()[sys.argv[1]](**json.load(sys.stdin))
    # The imports leave a full collection owing, of about 0.1 s, which would fall into some timings and not others.
    gc.collect()
    started, cpu_started = time.perf_counter(), time.process_time()
    work()
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print("\n" + json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "megabytes": peak / 1024}))
