"""10,000 asyncio tasks: most idle, and a hundred do a fixed amount of work between their awaits."""
import asyncio


async def idle(queue):
    await queue.get()


async def work():
    for _ in range(300):
        sum(range(3000))
        await asyncio.sleep(0.001)


async def main():
    queue = asyncio.Queue()
    idlers = [asyncio.ensure_future(idle(queue)) for _ in range(9900)]
    await asyncio.gather(*(work() for _ in range(100)))
    for task in idlers:
        task.cancel()


asyncio.run(main())
