"""Python that times itself: `scripted.py MODE`."""
import os
import sys
import threading
import time
import zlib

NOISE = os.urandom(200_000)


def timed(work, name, seconds):
    began = time.thread_time_ns()
    while time.thread_time_ns() - began < seconds * 1e9:
        work()
    if name:
        os.write(1, f"spent {name} {time.thread_time_ns() - began}\n".encode())


def count():
    return [number * number for number in range(100_000)][-1]


def hot():
    total = 0
    for number in range(100_000): total += number * number  # The hot line.


def größe():
    for _ in range(100_000): pass


def compress():
    zlib.compress(NOISE)


def through_c():
    sorted(range(2), key=lambda _: größe() or 0)


def in_child():
    for _ in range(100_000): pass


def shares():
    helper = threading.Thread(target=timed, args=(compress, "compress", 0.2))
    helper.start()
    helper.join()
    timed(hot, "hot", 0.4)
    timed(through_c, "größe", 0.2)
    if os.fork() == 0:
        timed(in_child, "in_child", 0.2)
        os._exit(0)
    os.wait()


def nap():
    time.sleep(0.3)


def contend():
    team = [threading.Thread(target=timed, args=(hot, None, 0.3)) for _ in range(3)]
    for thread in team:
        thread.start()
    for thread in team:
        thread.join()
    nap()


def serve():
    print("ready", os.getpid(), flush=True)
    while True:
        timed(hot, None, 0.015)
        timed(compress, None, 0.005)


def batch():
    for _ in range(80):
        hot()
        count()


globals()[sys.argv[1]]()
