"""A bare HTTP/1.1 client, so that the load takes little CPU from the server that shares its cores."""

import asyncio
import re
import time
from collections.abc import Sequence
from itertools import cycle
from typing import Self

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def post(path: str, body: bytes, kind: str = "application/octet-stream") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def post_form(path: str, pictures: Sequence[bytes], field: str = "image") -> bytes:
    mark = b"--passerby-benchmark-boundary"
    head = mark + f'\r\nContent-Disposition: form-data; name="{field}"; filename="a.jpg"\r\n\r\n'.encode()
    body = b"".join(head + picture + b"\r\n" for picture in pictures) + mark + b"--\r\n"
    return post(path, body, f"multipart/form-data; boundary={mark[2:].decode()}")


class Connection:
    def __init__(self, port: int) -> None:
        self.port = port

    async def __aenter__(self) -> Self:
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.writer.close()

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        return int(head[9:12]), await self.reader.readexactly(int(_LENGTH.findall(head)[0]))


def round_trips(port: int, requests: Sequence[bytes], seconds: float, clients: int = 1) -> list[float]:
    """The seconds that each request took, with every client sending its next as soon as it has a reply."""
    times: list[float] = []
    upcoming, end = cycle(requests), time.perf_counter() + seconds

    async def client() -> None:
        async with Connection(port) as connection:
            while (start := time.perf_counter()) < end:
                status, body = await connection.exchange(next(upcoming))
                if status != 200:
                    raise RuntimeError(f"{status}: {body!r}")
                times.append(time.perf_counter() - start)

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(everyone())
    return times
