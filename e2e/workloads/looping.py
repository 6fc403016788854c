"""An asyncio service with two clients of its own. The argument says what its handler does.

`sleep`, `read`, `lock` and `compute` block the loop. `awaits` and `busy` do not, and `idle` has no client.
"""

import asyncio
import socket
import sys
import threading
import time

MODE = sys.argv[1]
SECONDS = 1.5
ledger = threading.Lock()
ours, theirs = socket.socketpair()


def slow_peer() -> None:
    while theirs.recv(1):
        time.sleep(0.03)
        theirs.send(b"!")


def hog() -> None:
    while True:
        with ledger:
            time.sleep(0.05)
        time.sleep(0.01)


def back_off() -> None:
    time.sleep(0.03)  # The blocking sleep.


def fetch_price() -> None:
    ours.send(b"?")
    ours.recv(1)


def post_entry() -> None:
    with ledger:
        pass


def render(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(500))


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while await reader.readline():
        if MODE == "sleep":
            back_off()
        elif MODE == "read":
            fetch_price()
        elif MODE == "lock":
            post_entry()
        elif MODE == "compute":
            render(0.25)
        elif MODE == "busy":
            render(0.001)
        else:
            await asyncio.to_thread(back_off)
        writer.write(b"done\n")


async def client() -> None:
    reader, writer = await asyncio.open_unix_connection("service.sock")
    while True:
        writer.write(b"get\n")
        await reader.readline()
        if MODE != "busy":
            await asyncio.sleep(0.02)


async def main() -> None:
    await asyncio.start_unix_server(handle, "service.sock")
    clients = [asyncio.create_task(client()) for _ in range(0 if MODE == "idle" else 2)]
    await asyncio.sleep(SECONDS)
    for task in clients:
        task.cancel()


threading.Thread(target=hog if MODE == "lock" else slow_peer, daemon=True).start()
if "uvloop" in sys.argv:
    import uvloop

    uvloop.run(main())
else:
    asyncio.run(main())
