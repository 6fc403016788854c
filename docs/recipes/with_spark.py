"""Prints the top functions of all pushed runs: `spark-submit with_spark.py FOLDER`, or `s3a://BUCKET/PREFIX`."""

import csv
import sys
from pathlib import Path

from pyspark.sql import SparkSession


def main(root: str) -> None:
    spark = SparkSession.builder.appName("Fathom's top functions").getOrCreate()
    for table in ["runs", "samples", "stacks", "frames", "locations", "modules"]:
        spark.read.parquet(f"{root}/{table}").createOrReplaceTempView(table)
    top = spark.sql(Path(__file__).with_name("top_functions.sql").read_text())
    csv.writer(sys.stdout, lineterminator="\n").writerows([top.columns, *top.collect()])


if __name__ == "__main__":
    main(sys.argv[1])
