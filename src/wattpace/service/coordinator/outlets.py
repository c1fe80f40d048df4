"""Poll the Redfish meters of the servers that have them."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from wattpace.errors import MachineError, WattpaceError
from wattpace.machine.sensors.redfish import RedfishClient
from wattpace.service.coordinator.rack import Rack

_THREADS = 64


async def poll_outlets(
    rack: Rack,
    period_s: float,
    clock: Callable[[], float],
    record: Callable[[dict[str, float | None], float], object],
    notify: Callable[[str], None],
) -> None:
    """Run until cancelled. A slow meter holds up only its own next reading."""
    client = cache(RedfishClient.from_environment)
    loop, pool = asyncio.get_running_loop(), ThreadPoolExecutor(_THREADS)
    busy: set[str] = set()
    failing: set[str] = set()

    def total_w(urls: Sequence[str]) -> float:
        readings = [client(url).reading_w() for url in urls]
        if None in readings:
            raise MachineError(f"{urls[readings.index(None)]} gives no reading")
        # A supply on standby draws 0 W, but a server that runs does not.
        if not (watts := sum(filter(None, readings))):
            raise MachineError(f"{' + '.join(urls)} reads 0 W")
        return watts

    async def poll(name: str, urls: Sequence[str]) -> None:
        asked_s = clock()
        try:
            watts = await loop.run_in_executor(pool, total_w, urls)
        except WattpaceError as error:
            if name not in failing:
                notify(f"{name!r} is unmetered: {error}")
            failing.add(name)
        else:
            failing.discard(name)
            record({name: watts}, asked_s)
        busy.discard(name)

    try:
        async with asyncio.TaskGroup() as polls:
            while True:
                for name in rack.roster.redfish.keys() - busy:
                    busy.add(name)
                    polls.create_task(poll(name, rack.roster.redfish[name]))
                await asyncio.sleep(period_s)
    except ExceptionGroup as failures:  # such as a full disk, which the command line explains
        raise failures.exceptions[0] from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
