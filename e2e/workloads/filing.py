"""Writes a log without a buffer in a thread, and ends while a daemon thread and a signal handler are doing I/O."""

import os
import signal
import threading


def write_log():
    with open("events.log", "wb", buffering=0) as log:
        for _ in range(100_000):
            os.write(log.fileno(), b"an event\n")  # Each event


def poll_forever():
    source = os.open("/dev/zero", os.O_RDONLY)
    while True:
        os.read(source, 4096)


worker = threading.Thread(target=write_log)
worker.start()
worker.join()

signal.set_wakeup_fd(os.open("/dev/null", os.O_WRONLY | os.O_NONBLOCK))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
threading.Thread(target=poll_forever, daemon=True).start()
total = sum(len(str(number)) for number in range(200_000))
signal.setitimer(signal.ITIMER_REAL, 0)
print(total)
