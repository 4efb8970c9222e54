"""-hf, against two local servers: a hub, and the store that it redirects to."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pexpect
import pytest

from make_model import vocabulary
from support import MOERUN, assert_error, gguf_bytes, run

MODEL = gguf_bytes(vocabulary(1024))
TREE, RESOLVE = "/api/models/me/repo/tree/main?recursive=true", "/me/repo/resolve/main/"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, code, body=b"", headers=(), send=None):
        self.send_response(code)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:send])

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.server is hub.store, self.path, self.headers))
        if self.server is hub.store:
            self.send_file(hub, hub.served.get(name := unquote(self.path[1:])) or hub.files[name])
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif self.path.startswith(TREE):
            self.send_listing(hub, int(self.path.partition("&cursor=")[2] or 0))
        elif self.path.startswith(RESOLVE):
            self.answer(302, b"moved", [("Location", f"{url_of(hub.store)}/{self.path.removeprefix(RESOLVE)}")])
        else:
            self.answer(404)

    def send_listing(self, hub, start):
        entries = [
            {"type": "file", "path": name, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
            for name, data in hub.files.items()
        ]
        more = [("Link", f'<{url_of(hub.store)}{TREE}&cursor={start + 2}>; rel="next"')] if entries[start + 2 :] else []
        self.answer(200, hub.listing or json.dumps(entries[start : start + 2]).encode(), more)

    def send_file(self, hub, data):
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.resumes else 0
        headers = [("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")] if start else []
        self.answer(206 if start else 200, data[start:], headers, send=hub.cuts.pop(0) if hub.cuts else None)


def url_of(server):
    return f"http://127.0.0.1:{server.server_port}"


class Hub:
    def __init__(self, cache):
        self.files, self.served, self.cuts, self.requests = {"m-Q4_K_M.gguf": MODEL}, {}, [], []
        self.token, self.listing, self.resumes, self.folder = None, None, True, cache / "moerun" / "hub" / "me" / "repo"
        self.front, self.store = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        for server in (self.front, self.store):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.env = {"PATH": os.environ["PATH"], "HF_ENDPOINT": url_of(self.front) + "/", "XDG_CACHE_HOME": str(cache)}

    def get(self, name="me/repo", *flags, **env):
        return run("tokenize", "-hf", name, "-p", "a", *flags, env=self.env | env)

    def stored(self):
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in self.folder.rglob("[!.]*.*")}

    def ranges(self):
        return [headers["Range"] for at_store, _, headers in self.requests if at_store]


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path)
    yield hub
    for server in (hub.front, hub.store):
        server.shutdown()
        server.server_close()


def test_downloads_once(hub):
    first = hub.get()
    assert first.returncode == 0 and first.stderr.startswith(b"downloading me/repo/m-Q4_K_M.gguf")
    assert hub.stored() == hub.files
    hub.requests.clear()
    again = hub.get("me/repo:q4_k_m")
    assert (again.stdout, again.stderr, hub.requests) == (first.stdout, b"", [])


def test_a_damaged_copy_is_replaced(hub):
    hub.get()
    (hub.folder / "m-Q4_K_M.gguf").write_bytes(MODEL[:-1])
    assert hub.get().returncode == 0 and hub.stored() == hub.files


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [("", "m-Q4_K_M.gguf"), (":Q4_K", "m.q4_k.gguf"), (":F16", "a b/m#-F16.gguf"), (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf")],
)
def test_choice(hub, quant, chosen):
    names = ["mmproj-F16.gguf", "m-UD-Q4_K_M.gguf", "m-BF16.gguf", "m-Q4_K_M.gguf", "m.q4_k.gguf", "a b/m#-F16.gguf"]
    hub.files = dict.fromkeys(names, MODEL)
    assert hub.get("me/repo" + quant).returncode == 0 and list(hub.stored()) == [chosen]


def test_split_model(hub):
    def part(number):
        keys = {"split.no": number, "split.count": 2, "split.tensors.count": 0}
        return gguf_bytes(keys | (vocabulary(300) if number == 0 else {}))

    hub.files = {f"Q8_0/m-Q8_0-0000{i + 1}-of-00002.gguf": part(i) for i in (1, 0)}
    assert hub.get().returncode == 0 and hub.stored() == hub.files
    hub.files = {"m-Q2_K-00001-of-00002.gguf": part(0)}
    assert_error(hub.get("me/repo:Q2_K"), 1, "lacks m-Q2_K-00002-of-00002.gguf")


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_resumed(hub, resumes):
    hub.cuts, hub.resumes = [1000], resumes
    assert hub.get().returncode == 0 and hub.stored() == hub.files
    assert hub.ranges() == [None, "bytes=1000-"]


def test_the_next_run_resumes(hub):
    hub.cuts = [1000, 0, 0, 0]
    failed = hub.get()
    assert failed.returncode == 1 and b"again to resume" in failed.stderr
    assert [(name[-5:], data) for name, data in hub.stored().items()] == [(".part", MODEL[:1000])]
    assert hub.get().stderr.startswith(b"resuming") and hub.stored() == hub.files
    assert hub.ranges()[-1] == "bytes=1000-"


@pytest.mark.parametrize(
    ("data", "cause"), [(MODEL[:-1] + b"?", b"SHA-256"), (MODEL + b"?", b"more bytes")], ids=["changed", "longer"]
)
def test_wrong_bytes_never_become_the_model(hub, data, cause):
    hub.served = {"m-Q4_K_M.gguf": data}
    result = hub.get()
    assert result.returncode == 1 and cause in result.stderr and "m-Q4_K_M.gguf" not in hub.stored()


def test_the_token_stays_with_the_endpoint(hub):
    hub.token, hub.files = "hf_example", dict.fromkeys(["a.txt", "b.txt", "m.gguf"], MODEL)
    assert_error(hub.get(), 1, "me/repo", "set HF_TOKEN")
    assert_error(hub.get(HF_TOKEN="hf_example\nOther: header"), 2, "HF_TOKEN")
    assert hub.get(HF_TOKEN="hf_example\n").returncode == 0
    assert [headers["Authorization"] for at_store, _, headers in hub.requests if at_store] == [None]


@pytest.mark.parametrize(
    ("names", "asked", "cause"),
    [
        (["m.gguf"], "me/other", "me/other: does not exist"),
        (["m.safetensors"], "me/repo", "holds no GGUF model"),
        (["m-Q2_K.gguf"], "me/repo:Q9", "has no Q9 model, only m-Q2_K.gguf"),
        (["m-Q2_K.gguf", "m-F16.gguf"], "me/repo", "choose among m-Q2_K.gguf, m-F16.gguf"),
        (["a/../../m.gguf"], "me/repo", "bad name"),
    ],
)
def test_nothing_to_download(hub, names, asked, cause):
    hub.files = dict.fromkeys(names, MODEL)
    assert_error(hub.get(asked), 1, cause)
    assert not hub.ranges()


def test_bad_settings(hub, write):
    for name in ["repo", "me/", "../repo", "me/repo/more", "me/repo:", "me/repo?x"]:
        assert_error(hub.get(name), 2, "OWNER/REPO")
    assert_error(hub.get(HF_ENDPOINT="hub"), 2, "HF_ENDPOINT")
    assert_error(hub.get("me/repo", "--cache-dir", write(b"", "file")), 1, "file/hub", "--cache-dir")
    hub.listing = b"<html>"
    assert_error(hub.get(), 1, "not a list of files")


def test_progress_on_a_terminal(hub):
    output = pexpect.run(f"{MOERUN} tokenize -hf me/repo -p a", env=hub.env)
    assert b"% of" in output and b"MB/s" in output
