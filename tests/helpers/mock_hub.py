"""A stand-in for the Hugging Face hub: two local servers, the hub and the store that it redirects to."""

import hashlib
import json
import os
import re
import ssl
import threading
import time
from collections import defaultdict, namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from make_model import vocabulary
from support import gguf_bytes, run

MODEL = gguf_bytes(vocabulary(1024))
PAGE = 2
ROUTE = re.compile(r"(?:/api/models)?/me/(?:repo|Eagle-7B-GGUF)/(revision|tree|resolve|store)/(\w+)/?(.*)")

Request = namedtuple("Request", ["stage", "headers", "time"])


def entry(name, data):
    return {"type": "file", "path": name, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}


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
        hub, route = self.server.hub, ROUTE.fullmatch(self.path)
        stage, revision, rest = route.groups() if route else (None, None, None)
        hub.requests.append(Request(stage, self.headers, time.monotonic()))
        commit = hub.head() if revision == "main" else revision
        hub.files = hub.uploads.pop(stage, hub.files)
        if commit not in hub.commits or (stage == "store") != (self.server is hub.store):
            self.answer(404)
        elif hub.faults[stage] and (fault := hub.faults[stage].pop(0)):
            self.answer(fault[0], b"fault", fault[1].items())
        elif stage == "store":
            self.send_file(hub, hub.served.get(unquote(rest)) or hub.commits[commit][unquote(rest)])
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif stage == "revision":
            self.answer(200, json.dumps({"sha": commit}).encode())
        elif stage == "tree":
            self.send_listing(hub, hub.commits[commit])
        else:
            self.answer(302, b"moved", [("Location", f"{hub.store.url}/me/repo/store/{commit}/{rest}")])

    def send_listing(self, hub, files):
        path, _, cursor = self.path.partition("&cursor=")
        start, entries = int(cursor or 0), [entry(*file) for file in files.items()]
        urls = {"next": f"{hub.store.url}{path}&cursor={start + PAGE}", "other": f"{hub.store.url}{path}&cursor=99"}
        links = [("Link", link.format(**urls)) for link in hub.links if entries[start + PAGE :]]
        page = hub.listing or json.dumps(entries[start : start + PAGE]).encode()
        if hub.stalls:
            hub.stalls -= 1
            self.answer(200, page, send=1)
            self.rfile.read()
        else:
            self.answer(200, page, links)

    def send_file(self, hub, data):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        cut = hub.cuts.pop(0) if hub.cuts else None
        if asked and hub.resumes:
            start = int(asked[1])
            part = data[start : int(asked[2]) + 1][: hub.longest_range]
            self.answer(206, part, [("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")], cut)
        else:
            self.answer(400 if hub.longest_range else 200, data, send=cut)


class Hub:
    """A download has four stages: revision, tree and resolve at the hub, and store."""

    def __init__(self, cache, tls=None):
        self.files, self.commits, self.requests = {"m-Q4_K_M.gguf": MODEL}, {}, []
        self.token, self.folder = None, cache / "moerun" / "hub" / "me" / "repo"
        self.listing, self.served = None, {}  # sent in place of the true list of files, and of their bytes
        self.links = ['<{next}>; rel="next"']
        self.uploads = {}  # by stage: the files that the repository has after the first request there
        self.faults = defaultdict(list)  # by stage: the next answers, as (status, headers), or None for a sound one
        self.cuts, self.stalls = [], 0  # the bytes after which the next files break off; how many listings hang
        self.resumes, self.longest_range = True, None
        self.front, self.store = self.start_server(tls), self.start_server(tls)
        self.env = {"PATH": os.environ["PATH"], "HF_ENDPOINT": self.front.url + "/", "XDG_CACHE_HOME": str(cache)}

    def start_server(self, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.url = self, f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in (self.front, self.store):
            server.shutdown()
            server.server_close()

    def head(self):
        commit = hashlib.sha1(repr(self.files).encode()).hexdigest()
        self.commits[commit] = self.files
        return commit

    def get(self, name="me/repo", *flags, **env):
        return run("tokenize", "-hf", name, "-p", "a", *flags, env=self.env | env)

    def choice(self, sizes):
        """The file that moerun starts on, in a repository whose files have these sizes in KB."""
        self.listing = json.dumps([entry(name, b"") | {"size": 1000 * size} for name, size in sizes.items()]).encode()
        self.faults["resolve"] = [(404, {})]
        return re.match(r"downloading me/repo/(\S+),", self.get().stderr.decode())[1]

    def stored(self):
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in self.folder.rglob("[!.]*.*")}

    def requests_at(self, stage):
        return [request for request in self.requests if request.stage == stage]

    def ranges(self):
        return [request.headers["Range"] for request in self.requests_at("store")]
