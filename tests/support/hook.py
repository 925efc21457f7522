"""A webhook receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hook(ThreadingHTTPServer):
    """Fails the first `failures` posts. A post to /NUMBER gets that status and a new address."""

    def __init__(self, failures=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.failures = [], failures
        self.url = f"http://127.0.0.1:{self.server_port}/secret"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path[1:].isdecimal():
            self.send_response(int(self.path[1:]))
            self.send_header("Location", "/secret")
            self.end_headers()
            return
        self.server.failures -= 1
        if self.server.failures < 0:
            self.server.posts.append(post)
        self.send_response(200 if self.server.failures < 0 else 503)
        self.end_headers()

    def log_message(self, *_):
        pass
