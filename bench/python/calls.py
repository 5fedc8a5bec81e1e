"""Calls a second from 64 asyncio tasks to an async def that echoes. An empty request stops the server."""

import asyncio
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable

import grpc
from common import listening, parse, report

import verbline

IN_FLIGHT = 64


async def time_calls(options: Namespace, call: Callable[[bytes], Awaitable[bytes]]) -> None:
    request = bytes(options.size)

    async def call_until(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            if await call(request) != request:
                raise RuntimeError("a reply is wrong")
            count += 1
        return count

    await call(request)
    for seconds in (options.warmup, options.seconds):
        start = time.perf_counter()
        counts = await asyncio.gather(*(call_until(start + seconds) for _ in range(IN_FLIGHT)))
    report(sum(counts) / (time.perf_counter() - start))
    await call(b"")


async def main(options: Namespace) -> None:
    stop = asyncio.Event()

    async def echo(request: bytes, _context: object = None) -> bytes:
        if not request:
            stop.set()
        return request

    if options.library == "verbline":
        async with verbline.Runtime() as runtime:
            if options.role == "run":
                caller = runtime.connect(f"tcp://{options.address}").caller("echo", bytes, bytes)
                return await time_calls(options, caller.call_async)
            runtime.serve("echo", bytes, bytes, echo)
            runtime.listen(f"tcp://{options.address}")
            listening()
            await stop.wait()
            return None
    settings = [("grpc.enable_retries", 0), ("grpc.enable_http_proxy", 0)]
    settings.append(("grpc.minimal_stack", int(options.library == "grpc-minimal")))
    if options.role == "run":
        async with grpc.aio.insecure_channel(options.address, settings) as channel:
            return await time_calls(options, channel.unary_unary("/bench/echo"))
    handlers = grpc.method_handlers_generic_handler(
        "bench", {"echo": grpc.unary_unary_rpc_method_handler(echo)}
    )
    server = grpc.aio.server(handlers=[handlers], options=settings)
    server.add_insecure_port(options.address)
    await server.start()
    listening()
    await stop.wait()
    await server.stop(1)
    return None


if __name__ == "__main__":
    asyncio.run(main(parse(["verbline", "grpc", "grpc-minimal"], __doc__)))
