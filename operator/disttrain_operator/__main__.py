"""`python -m disttrain_operator`: runs until SIGTERM, then hands the lease on."""

import asyncio
import logging
import os
import signal
from datetime import UTC, datetime

import kopf
from aiohttp import web

from disttrain_operator.api import Api, ClientTransport
from disttrain_operator.config import Config
from disttrain_operator.controller import Controller
from disttrain_operator.endpoints import build_endpoints
from disttrain_operator.watch import watch


async def serve(config: Config) -> None:
    transport = await ClientTransport.connect()
    controller = Controller(Api(transport), config, clock=lambda: datetime.now(UTC))
    ready = asyncio.Event()
    endpoints = web.AppRunner(build_endpoints(controller, ready), access_log=None)
    await endpoints.setup()
    await web.TCPSite(endpoints, port=config.port).start()
    # As process 1 we would ignore SIGTERM until kopf puts its own handler in place of this one.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        await controller.wait_for_api()
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(controller.campaign()),
                group.create_task(controller.keep_in_sync()),
            ]

            def stop() -> None:
                for task in tasks:
                    task.cancel()

            await watch(controller.cache, config.namespaces, ready, on_exit=stop)
    finally:
        await endpoints.cleanup()
        await transport.aclose()


def main() -> None:
    kopf.configure(log_format=kopf.LogFormat.JSON)
    logging.getLogger("kopf").setLevel(logging.WARNING)
    asyncio.run(serve(Config.from_variables(os.environ)))


if __name__ == "__main__":
    main()
