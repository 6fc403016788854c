"""A producer and a consumer that share the GIL. The argument names the one that does half its work."""

import queue
import sys
import threading


def work(name, steps):
    total = 0
    for step in range(steps // 2 if name in sys.argv else steps):
        total += step * step


def produce():
    work("produce", 120_000)


def consume():
    work("consume", 60_000)


def consumer():
    while items.get():
        consume()


items = queue.Queue(4)
thread = threading.Thread(target=consumer)
thread.start()
for _ in range(100):
    produce()
    items.put(True)
items.put(False)
thread.join()
