"""Passes connections from a Unix socket to a port on this machine's loopback: relay.py SOCKET PORT."""

import asyncio
import sys
from contextlib import closing, suppress


async def copy(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            writer.write(data)
            await writer.drain()


async def relay(reader, writer):
    with closing(writer), suppress(ConnectionError):
        port_reader, port_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
        await asyncio.gather(copy(reader, port_writer), copy(port_reader, writer))


async def main():
    server = await asyncio.start_unix_server(relay, sys.argv[1])
    await server.serve_forever()


asyncio.run(main())
