"""Starts a server on the loopback interface and talks to it. For the server's tests, benchmark and soak."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

HOST = "127.0.0.1"
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"


class ServerError(Exception):
    pass


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body.decode())


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise ServerError(f"gave up waiting for {what}")
        time.sleep(0.005)


def encode_post(path: str, body: object) -> bytes:
    data = json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def read_response(connection: socket.socket) -> Response:
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


class Server:
    """`command` gets --host and --port added. With port 0, the server must print the address that it took.

    `options` go to subprocess.Popen.
    """

    def __init__(self, command: Sequence[object], port: int = 0, timeout: float = 60, **options: Any) -> None:
        self.port, self.timeout = port, timeout
        self.headers: dict[str, str] = {}
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed by __exit__
        words = [*map(str, command), "--host", HOST, "--port", str(port)]
        options.setdefault("stderr", self.log)
        self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=self.log, **options)
        try:
            wait_until(self._is_ready, "the server to start", timeout)
        except BaseException:
            self.__exit__()
            raise

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise ServerError(f"exit code {self.process.returncode}: {self.output()[-500:].strip()}")
        if not self.port:
            address = re.search(r"http://127\.0\.0\.1:(\d+)/", self.output())
            if not address:
                return False
            self.port = int(address[1])
        try:
            return self.request("GET", "/health").status == 200
        except ConnectionError:
            return False

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()

    def output(self) -> str:
        return Path(self.log.name).read_text(errors="replace")

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(self.timeout)

    def workers(self) -> list[int]:
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]

    def connect(self, data: bytes = b"") -> socket.socket:
        connection = socket.create_connection((HOST, self.port), self.timeout)
        connection.sendall(data)
        return connection

    def request(self, method: str, path: str, body: object = None) -> Response:
        """A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(http.client.HTTPConnection(HOST, self.port, self.timeout)) as connection:
            connection.request(method, path, data, {"Content-Type": "application/json"} | self.headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def post(self, path: str, **body: object) -> Any:
        response = self.request("POST", path, body)
        if response.status != 200:
            raise ServerError(f"{path}: {response.status} {response.body[:300]!r}")
        return response.json()

    def stream(self, path: str, **body: object) -> Iterator[Any]:
        with self.connect(encode_post(path, body | {"stream": True})) as connection:
            response = http.client.HTTPResponse(connection)
            with closing(response):
                response.begin()
                if response.status != 200:
                    raise ServerError(f"{path}: {response.status} {response.read()[:300]!r}")
                for line in response:
                    if line.startswith(b"data: {"):
                        yield json.loads(line[6:].decode())

    def metrics(self) -> dict[str, float]:
        """moerun's, without their prefix."""
        lines = self.request("GET", "/metrics").body.decode().splitlines()
        return {name.removeprefix("moerun_"): float(value) for name, value in (x.split() for x in lines if x[0] != "#")}

    def wait_for(self, **wanted: float) -> None:
        wait_until(lambda: self.metrics().items() >= wanted.items(), str(wanted), self.timeout)
