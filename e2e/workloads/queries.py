"""An asyncio client of a slow server. `queries.py MODE` makes one query after another: `awaited`, `slept` or `blocking`."""
import asyncio
import os
import socket
import sys
import time

QUERIES = 60
LATENCY = 0.02
client, server = socket.socketpair()
if os.fork() == 0:
    client.close()
    while query := server.recv(100):
        time.sleep(LATENCY)
        server.sendall(query)
    os._exit(0)


async def awaited(reader, writer, key):
    writer.write(b"%d\n" % key)
    return await reader.readline()


async def slept(reader, writer, key):
    await asyncio.sleep(LATENCY)


async def blocking(reader, writer, key):
    client.settimeout(60)
    client.sendall(b"%d\n" % key)
    return client.recv(100)


async def tick():
    while True:
        await asyncio.sleep(0.05)


async def housekeeping():
    await tick()


async def main(fetch):
    background = asyncio.ensure_future(housekeeping())
    reader, writer = await asyncio.open_connection(sock=client)
    for key in range(QUERIES):
        await fetch(reader, writer, key)
    background.cancel()


asyncio.run(main(globals()[sys.argv[1]]))
