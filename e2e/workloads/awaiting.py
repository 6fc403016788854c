"""asyncio tasks that time their own awaits. `awaiting.py SECONDS [IDLE_TASKS]` prints `spent FUNCTION NANOSECONDS`."""
import asyncio
import sys
import time
from collections import Counter

spent = Counter()
seconds = float(sys.argv[1])
idle_tasks = int(sys.argv[2]) if len(sys.argv) > 2 else 0


async def pause(name, duration):
    start = time.monotonic_ns()
    await asyncio.sleep(duration)
    spent[name] += time.monotonic_ns() - start


async def load_user():
    await pause("load_user", 0.09)


async def load_cart():
    await pause("load_cart", 0.06)


async def load_prices():
    await pause("load_prices", 0.12)


async def checkout():
    await load_user()  # The first await
    await load_cart()
    await load_prices()  # The longest await


async def awaited_child():
    await asyncio.sleep(0.1)


async def gathered_child():
    await asyncio.sleep(0.1)


async def waited_child():
    await asyncio.sleep(0.1)


async def timed_child():
    await asyncio.sleep(0.1)


async def grouped_child():
    await asyncio.sleep(0.1)


async def rows():
    await asyncio.sleep(0.1)
    yield


async def plain_futures():
    futures = [asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.1)]
    await asyncio.gather(*futures)


async def parent():
    await asyncio.ensure_future(awaited_child())
    await asyncio.gather(gathered_child(), gathered_child())
    await asyncio.wait([asyncio.ensure_future(waited_child())])
    await asyncio.wait_for(timed_child(), 100)
    if hasattr(asyncio, "TaskGroup"):
        async with asyncio.TaskGroup() as group:
            group.create_task(grouped_child())
    async for _ in rows():
        pass
    await plain_futures()


async def repeat(step, delay=0):
    await asyncio.sleep(delay)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        await step()


async def idle_worker(queue):
    while True:
        await queue.get()


async def heartbeat():
    while True:
        await asyncio.sleep(0.5)


async def main():
    queue = asyncio.Queue()
    background = [asyncio.ensure_future(idle_worker(queue)) for _ in range(20 + idle_tasks)]
    background.append(asyncio.ensure_future(heartbeat()))
    print("ready", flush=True)
    await asyncio.gather(repeat(parent), *(repeat(checkout, 0.034 * turn) for turn in range(8)))
    for task in background:
        task.cancel()


asyncio.run(main())
for name, ns in spent.items():
    print("spent", name, ns)
