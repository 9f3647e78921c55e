# Tasks allocate between awaits, some are cancelled, and a signal and a child pass through the loop.
import asyncio
import os
import signal


async def hold(release):
    await asyncio.sleep(0)
    block = bytes(1 << 20)
    await release.wait()
    return len(block)


async def main():
    release = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, release.set)
    tasks = [asyncio.ensure_future(hold(release)) for _ in range(64)]
    child = await asyncio.create_subprocess_shell("exit 4")
    assert await child.wait() == 4
    await asyncio.sleep(0.01)
    for task in tasks[32:]:
        task.cancel()
    os.kill(os.getpid(), signal.SIGUSR1)
    assert sum(await asyncio.gather(*tasks[:32])) == 32 << 20


asyncio.run(main())
print("py_asyncio ok", flush=True)
