"""What the dashboard's tests share: awkward names, a proxy, and ways to read a page."""

import contextlib
import http.server
import threading
from urllib.parse import urlencode

import tensorflow as tf

from tests.commands.in_process import nightgate
from tests.support import models

MODEL = "<i>it's&amp;"
COLUMN = "<img src=x onerror=alert(1)> $(id)"
CLASS = "yes\"><script>document.title='run'</script>"
PHONE = {"viewport": {"width": 375, "height": 700}}


def link(server, model):
    return f"{server.url}/?{urlencode({'model': model})}"


def text(page, selector):
    return " ".join(page.inner_text(selector).split())


def rows(page, selector):
    """The cells of a table, without its heading."""
    found = page.locator(f"{selector} tr:has(td)").all()
    return [row.locator("th, td").all_inner_texts() for row in found]


def publish(function, table, base):
    """Publishes a function of the column `x`, with `y` as its label."""
    table.write_csv(data := base.with_name(f".{base.name}.csv"))
    export = models.export(serving_default=(function, {"x": tf.TensorSpec([None])}))
    nightgate("publish", export, base, "--data", data, "--label=y")


@contextlib.contextmanager
def proxy(server, prefix):
    """Serves `server` under a path prefix, and like a plain nginx tells it nothing of that."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = server.url + self.path.removeprefix(prefix)
            answer = server.session.request(self.command, url, data=body)
            self.send_response(answer.status_code)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_port}{prefix}"
        relay.shutdown()
