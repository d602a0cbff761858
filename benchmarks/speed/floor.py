"""The floor: bare grpc.aio moves a round's bytes over TLS, in chunks of 1 MiB, and does nothing with them."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import grpc

from benchmarks.speed.measuring import Cost, System, free_address
from protofed.wire.tls import Authority, IssuedCertificate

_CHUNK = os.urandom(1024**2)


def measure(work: Path, megabytes: float, clients: int, rounds: int) -> Cost:
    authority = Authority.open(work)
    key, chain = IssuedCertificate(authority, {"127.0.0.1"}, logging.getLogger()).pair
    for name, content in {"key": key, "chain": chain, "ca": authority.certificate_pem.encode()}.items():
        (work / name).write_bytes(content)
    arguments = (free_address(), work, round(megabytes * 1e6), clients)
    with System(work) as system:
        system.start(sys.executable, "-m", __name__, "server", *arguments, heard=True)
        system.wait_for("listening")
        for _ in range(clients):
            system.start(sys.executable, "-m", __name__, "client", *arguments)
        return system.measure("round ended", rounds)


def _chunks(size: int) -> Iterator[bytes]:
    return (_CHUNK[: size - start] for start in range(0, size, len(_CHUNK)))


async def _serve(address: str, keys: Path, size: int, clients: int) -> None:
    everyone = asyncio.Barrier(clients)

    async def down(request: bytes, context: Any) -> AsyncIterator[bytes]:
        for chunk in _chunks(size):
            yield chunk

    async def up(chunks: AsyncIterator[bytes], context: Any) -> bytes:
        async for _ in chunks:
            pass
        if await everyone.wait() == 0:
            print("round ended")
        return b""

    calls: Any = {"Down": grpc.unary_stream_rpc_method_handler(down), "Up": grpc.stream_unary_rpc_method_handler(up)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Floor", calls)])
    pair = (keys / "key").read_bytes(), (keys / "chain").read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    await server.start()
    print("listening")
    await server.wait_for_termination()


async def _call(address: str, keys: Path, size: int, clients: int) -> None:
    channel: Any = grpc.aio.secure_channel(address, grpc.ssl_channel_credentials((keys / "ca").read_bytes()))
    while True:
        async for _ in channel.unary_stream("/Floor/Down")(b""):
            pass
        await channel.stream_unary("/Floor/Up")(_chunks(size))


if __name__ == "__main__":
    role, address, keys, size, clients = sys.argv[1:]
    asyncio.run((_serve if role == "server" else _call)(address, Path(keys), int(size), int(clients)))
