"""Inserts rows into SQLite. `ledger.py each` commits after every row, and `ledger.py once` after the last."""

import sqlite3
import sys


def import_entries(database, commits_each):
    for number in range(150):
        database.execute("insert into entries values (?, ?)", (number, f"entry {number}"))
        if commits_each:
            database.commit()  # After each row
    database.commit()


database = sqlite3.connect("ledger.db")
database.execute("create table if not exists entries (id integer, memo text)")
import_entries(database, sys.argv[1] == "each")
