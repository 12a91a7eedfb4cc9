"""Servers as processes, and a client that is light enough to share their cores."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NIMBERT = [sys.executable, "-m", "nimbert", "serve"]


@contextmanager
def server(command: list[str], **options: object) -> Iterator[tuple[int, subprocess.Popen]]:
    """Its port and process, once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)], **quiet, **options
    ) as process:
        try:
            while not _is_healthy(port):
                if process.poll() is not None:
                    raise RuntimeError(f"it did not start: {' '.join(command)}")
                time.sleep(0.02)
            yield port, process
        finally:
            process.kill()


def _is_healthy(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def request(path: str, body: object) -> bytes:
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


async def exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, sent: bytes
) -> tuple[int, bytes]:
    writer.write(sent)
    head = await reader.readuntil(b"\r\n\r\n")
    return int(head[9:12]), await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))


async def answered(port: int, requests: list[bytes], clients: int) -> float:
    """The seconds until all are, with each client sending its next when it has its last."""
    unsent, started = iter(requests), time.perf_counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for sent in unsent:
            status, body = await exchange(reader, writer, sent)
            assert status == 200, body
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - started
