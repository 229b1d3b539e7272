"""Runs under the Python that has pyspark. Answers each line of JSON on stdin with one line in the file given."""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

spark = (
    SparkSession.builder.master("local[1]")
    .config("spark.driver.extraClassPath", sys.argv[1])
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
    # These bear only on the plain Parquet files in which rows go back to the test.
    .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
    .config("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED")
    .getOrCreate()
)


def answer(request):
    for name, value in request.get("settings", {}).items():
        spark.conf.set(name, value)
    if "sql" in request:
        if "table" in request:
            spark.read.format("iceberg").load(request["table"]).createOrReplaceTempView("t")
        return [list(row) for row in spark.sql(request["sql"]).collect()]
    rows = spark.read.format("iceberg").load(request["table"])
    rows.toDF(*(f"c{number}" for number in range(len(rows.columns)))).write.parquet(request["into"])
    return rows.columns


with Path(sys.argv[2]).open("w") as replies:
    for line in sys.stdin:
        try:
            reply = {"result": answer(json.loads(line))}
        except Exception as error:
            reply = {"error": "\n".join(line for line in str(error).splitlines() if not line.startswith("\t"))}
        print(json.dumps(reply, default=str), file=replies, flush=True)
