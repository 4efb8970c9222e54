"""The transport: framing, limits, keys and the way the server ends."""

import json
import os
import signal
import socket
from contextlib import ExitStack

import pytest

from served import TEXT, Server, encode_post, read_response, wait_until
from serving import ENDLESS, assert_refused, serve
from support import MOERUN, assert_error, run

POST = b"POST /tokenize HTTP/1.1\r\n"
BODY = b'{"content": "a"}'
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def server(small):
    with serve(small()) as server:
        yield server


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


@pytest.mark.parametrize(
    "data, status, phrase",
    [
        (b"\x16\x03\x01\0\r\n", 400, "not HTTP"),
        (b"GET /health HTTP/2\r\n\r\n", 400, "not HTTP"),
        (POST + b"no colon\r\n\r\n", 400, "header"),
        (POST + b"Content-Length: -1\r\n\r\n", 400, "length"),
        (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "twice"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n", 400, "chunk"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nfffffffffffffffff\r\n", 413, "8 MiB"),
        (POST + b"Content-Encoding: gzip\r\n\r\n", 415, "compressed"),
        (POST + b"Cookie: " + b"a" * 20000, 431, "16 KiB"),
        (POST + b"\r\n", 400, "invalid JSON"),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405, "POST"),
        (b"GET /v2 HTTP/1.1\r\n\r\n", 404, "path"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_requests_get_a_reason(server, data, status, phrase):
    with server.connect(data) as connection:
        assert_refused(read_response(connection), status, phrase)


def test_bodies_are_limited(server):
    assert_refused(server.request("POST", TEXT, b" " * (8 << 20) + b"{}"), 413, "8 MiB")
    assert_refused(server.request("POST", TEXT, b"[" * 100000), 400, "nested")
    assert_refused(server.request("POST", TEXT, b"[]"), 400, "object")
    assert server.request("POST", "/tokenize", BODY.ljust(8 << 20)).status == 200


def test_one_connection_carries_every_kind_of_framing(server):
    expected = server.request("POST", "/tokenize", BODY).body
    chunked = POST + b"Transfer-Encoding: chunked\r\n\r\n3;x\r\n%s\r\nd\r\n%s\r\n0\r\nA: b\r\n\r\n" % (BODY[:3], BODY[3:])
    with server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in chunked:
            connection.send(bytes([byte]))
        assert read_response(connection).body == expected
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: 16\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY + chunked + encode_post(TEXT, {"prompt": "a", "stream": True}).replace(b"1.1", b"1.0", 1))
        rest = read_to_end(connection)
    assert rest.count(expected) == 2
    assert rest.endswith(b"data: [DONE]\n\n")


def test_connections_are_limited(server):
    server.wait_for(connections=1)
    with ExitStack() as stack:
        for _ in range(512):
            stack.enter_context(server.connect())
        assert_refused(server.request("GET", "/health"), 503, "connections")
    wait_until(lambda: server.request("GET", "/health").status == 200, "room for a connection")


def test_idle_slow_and_deaf_clients_are_dropped(small):
    flags = ["--timeout", 1, "--alias", "n" * 50000]  # each event holds the name, so the buffers fill soon
    with serve(small(), *flags) as server, server.connect() as idle, server.connect(POST) as slow:
        with server.connect(ENDLESS):
            server.wait_for(dropped_clients_total=1, jobs_running=0)
        assert_refused(read_response(slow), 408, "too long")
        assert idle.recv(1) == b""


def test_a_key_guards_all_but_health(small, server):
    assert "Access-Control-Allow-Origin" not in server.request("OPTIONS", TEXT).headers
    with serve(small(), "--api-key", "secret") as guarded:
        assert guarded.request("OPTIONS", TEXT).headers["Access-Control-Allow-Origin"] == "*"
        for guarded.headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "secret"}):
            assert guarded.request("GET", "/health").status == 200
            assert_refused(guarded.request("GET", "/metrics"), 401, "key")
            assert_refused(guarded.request("POST", TEXT, {"prompt": "a"}), 401, "key")
        guarded.headers = {"Authorization": "Bearer secret"}
        assert guarded.post(TEXT, prompt="a")["choices"]
        assert "secret" not in guarded.output()


def test_a_signal_lets_answers_finish_and_a_second_drops_them(small):
    short = encode_post(TEXT, {"prompt": "a", "max_tokens": 5, "ignore_eos": True})
    with serve(small(), "-np", 1) as server, ExitStack() as stack:
        idle = stack.enter_context(server.connect(HEALTH))
        read_response(idle)
        queue = []
        for waiting, request in enumerate((ENDLESS, short, ENDLESS)):
            queue.append(stack.enter_context(server.connect(request)))
            server.wait_for(jobs_running=1, jobs_waiting=waiting)
        server.process.terminate()
        assert idle.recv(1) == b""
        queue[0].close()
        assert read_response(queue[1]).json()["usage"]["completion_tokens"] == 5
        assert server.stop() == 0
        assert b"[DONE]" not in read_to_end(queue[2])


def test_a_lost_engine_is_reported_to_clients_and_ends_the_server(small, tmp_path, monkeypatch):
    (tmp_path / "once.sh").write_text(f'mkdir "{tmp_path}/started" 2>/dev/null && exec "$@"')
    monkeypatch.setenv("MOERUN_WORKER_PREFIX", f"sh {tmp_path}/once.sh")
    with Server([MOERUN, "serve", small(), "-t", 1, "-np", 1]) as server, server.connect(ENDLESS) as streaming:
        wait_until(lambda: server.metrics()["generated_tokens_total"] > 8, "some tokens")
        with server.connect(encode_post(TEXT, {"prompt": "a"})) as waiting:
            server.wait_for(jobs_waiting=1)
            os.kill(server.workers()[0], signal.SIGKILL)
            assert_refused(read_response(waiting), 500, "worker")
        last_event = json.loads(read_response(streaming).body.rsplit(b"\ndata: ")[-1])
        assert server.process.wait(60) == 1
        assert server.output().endswith(f"moerun: {last_event['error']['message']}\n")


def test_a_taken_port_is_an_error(small, server):
    assert_error(run("serve", small(), "--port", server.port), 1, server.port, "in use")
