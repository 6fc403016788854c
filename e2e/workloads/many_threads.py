"""Works in its main thread beside 500 that wait, until the file `end` exists. Prints the longest gap in that work."""

import os
import threading
import time

done = threading.Event()


def rest():
    while not done.wait(0.5):
        pass


def work():
    longest, last = 0.0, time.monotonic()
    while not os.path.exists("end"):
        sum(range(2000))
        now = time.monotonic()
        longest, last = max(longest, now - last), now
    return longest


for _ in range(500):
    threading.Thread(target=rest).start()
print("ready", os.getpid(), flush=True)
print("longest gap", work())
done.set()
