"""Prints the top functions of all pushed runs: `python with_duckdb.py FOLDER`, or `s3://BUCKET/PREFIX`."""

import csv
import sys
from pathlib import Path

import duckdb


def main(root: str) -> None:
    database = duckdb.connect()
    if root.startswith("s3://"):
        database.sql("create secret (type s3, provider credential_chain)")
    for table in ["runs", "samples", "stacks", "frames", "locations", "modules"]:
        database.read_parquet(f"{root}/{table}/*/*/*.parquet", hive_partitioning=True).create_view(table)
    top = database.sql(Path(__file__).with_name("top_functions.sql").read_text())
    csv.writer(sys.stdout, lineterminator="\n").writerows([top.columns, *top.fetchall()])


if __name__ == "__main__":
    main(sys.argv[1])
