"""Prints the top functions of all pushed runs: `python with_pandas.py FOLDER`, or `s3://BUCKET/PREFIX`."""

import sys

import pandas as pd


def main(root: str) -> None:
    def read(table: str, *columns: str) -> pd.DataFrame:
        return pd.read_parquet(f"{root}/{table}", columns=["run", *columns]).astype({"run": str})

    # Ids count within a run, so each merge is on `run` too. Only the runs in `runs` are whole.
    runs = read("runs", "event", "event_name").query("event_name == 'cpu_time'")
    top = (
        read("samples", "event", "stack", "weight")
        .merge(runs)
        .groupby(["run", "stack"], as_index=False)[["weight"]]
        .sum()
        .merge(read("stacks", "id", "location").rename(columns={"id": "stack"}))
        .merge(read("frames", "location", "depth", "function").query("depth == 0"))
        .merge(read("locations", "id", "module").rename(columns={"id": "location", "module": "module_id"}))
        .merge(read("modules", "id", "name").rename(columns={"id": "module_id", "name": "module"}))
        .groupby(["function", "module"], as_index=False)[["weight"]]
        .sum()
        .sort_values(["weight", "function", "module"], ascending=[False, True, True])
    )
    top.head(20).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(sys.argv[1])
