"""Compiles and runs ever new functions, each from a file of its own, until the file `end` exists."""

import itertools
import os

print("ready", os.getpid(), flush=True)
for number in itertools.count():
    source = f"def made_{number}():\n    return sum(step * step for step in range(5000))\nmade_{number}()"
    exec(compile(source, f"<made {number}>", "exec"), {})  # noqa: S102 - it is there to compile code
    if os.path.exists("end"):
        break
