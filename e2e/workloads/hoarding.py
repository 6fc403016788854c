"""Allocates and touches known amounts of memory, and prints `bytes FUNCTION COUNT` or `faults FUNCTION COUNT`."""

import gc
import itertools
import mmap
import os
import resource
import sys
import threading
import time

PAGE = 4096
kept = []


def small_blocks():
    for _ in range(20_000):
        kept.append(bytes(2000))  # The small blocks
    return 20_000 * 2033


def größe():
    for _ in range(20):
        yield bytearray(2 << 20)


def through_generator():
    kept.extend(größe())
    return 40 << 20


def small_objects():
    """They lie in the interpreter's own pools."""
    chain = None
    # A range would allocate an int for each round.
    for _ in itertools.repeat(None, 400_000):
        chain = (chain, None, None, None, None, None, None)
    size = sys.getsizeof(chain)
    kept.append(chain)
    return 400_000 * (size + -size % 16)


def in_thread():
    kept.append(bytearray(30 << 20))
    return 30 << 20


def in_child():
    kept.append(bytearray(20 << 20))
    return 20 << 20


def deep(depth=700):
    return deep(depth - 1) if depth else len(bytearray(10 << 20))


def report(function):
    print("bytes", function.__name__, function(), flush=True)
    # The recorder may be short of CPU, and would then sample less often.
    time.sleep(0.1)


def heap():
    gc.disable()
    for function in [through_generator, deep, small_objects]:
        report(function)
    thread = threading.Thread(target=report, args=[in_thread])
    thread.start()
    thread.join()
    if os.fork() == 0:
        report(in_child)
        os._exit(0)
    os.wait()
    report(small_blocks)
    # Nothing is left to read once the recorder gets to this one.
    exec(compile("def brief(): return bytearray(10 << 20)\nbrief()", "<brief>", "exec"), {})  # noqa: S102
    os._exit(0)


def fresh_pages(count):
    pages = mmap.mmap(-1, count * PAGE, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages


def write_pages(pages):
    for offset in range(0, len(pages), PAGE):
        pages[offset] = 1  # The written pages


def search_pages(pages):
    pages.find(b"x")


def first_caller(pages):
    write_pages(pages)


def second_caller(pages):
    write_pages(pages)


def faults():
    """Each function touches its own mapping for less time than lies between two samples."""
    mappings = {first_caller: fresh_pages(100), second_caller: fresh_pages(200), search_pages: fresh_pages(300)}
    counts = dict.fromkeys(mappings, 0)
    for _ in range(500):
        for function, pages in mappings.items():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            function(pages)
            counts[function] += resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
            pages.madvise(mmap.MADV_DONTNEED)
    import ctypes

    for function, pages in mappings.items():
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        print("faults", function.__name__, counts[function], start, start + len(pages))


def steady_faults():
    pages = fresh_pages(2000)
    for _ in range(100):
        first_caller(pages)
        pages.madvise(mmap.MADV_DONTNEED)


def daemons():
    """Exits while threads allocate without the GIL, whose frames the interpreter then frees."""
    import zlib

    def compress(depth):
        while depth == 0:
            zlib.compress(b"")
        compress(depth - 1)

    for _ in range(4):
        threading.Thread(target=compress, args=[400], daemon=True).start()
    time.sleep(0.05)


def dead_stacks():
    """Threads end by `pthread_exit` under several frames of the evaluator, and allocate afterwards."""
    import ctypes

    library = ctypes.CDLL(sys.argv[2])

    def descend(pattern, depth):
        if depth == 0:
            library.end_thread(pattern)
        list(map(descend, [pattern], [depth - 1]))

    for pattern in range(14):
        threading.Thread(target=descend, args=[pattern, 3], daemon=True).start()
        while library.ended_threads() <= pattern:
            time.sleep(0.001)
    print("survived", flush=True)
    os._exit(0)


def cycles():
    kept.extend([] for _ in range(300_000))
    deadline = time.process_time() + 0.5
    while time.process_time() < deadline:
        gc.collect()


globals()[sys.argv[1]]()
