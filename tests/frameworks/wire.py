"""A server that answers with scripted bytes, and can stall or break off at any of them."""

import contextlib
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BREAK = "break"  # in place of a chunk: the connection is closed
STALL = "stall"  # in place of a chunk: nothing is sent until `go_on` is set


@dataclass
class Script:
    chunks: list
    status: int | None = 200  # None sends no head
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"
    chunked: bool = True


class Wire(ThreadingHTTPServer):
    """Takes one script from `queue` for each request, and repeats the last. `seen` holds paths, headers and bodies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.queue, self.seen, self.go_on = f"http://127.0.0.1:{self.server_port}", [], [], threading.Event()
        self.waited_in_vain = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.go_on.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        wire, self.close_connection = self.server, True
        wire.seen.append((self.path, dict(self.headers), self._body()))
        script = wire.queue.pop(0) if len(wire.queue) > 1 else wire.queue[0]
        with contextlib.suppress(OSError):
            if script.status:
                self._send_head(script)
            for chunk in (*script.chunks, b""):
                if chunk is BREAK:
                    return
                if chunk is STALL:
                    wire.waited_in_vain |= not wire.go_on.wait(20)
                else:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if script.chunked else chunk)

    do_GET = do_POST

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = iter(lambda: self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2], b"")
        return b"".join(chunks)

    def _send_head(self, script):
        length = sum(map(len, script.chunks))
        framing = {"Transfer-Encoding": "chunked"} if script.chunked else {"Content-Length": length}
        self.send_response(script.status)
        for name, value in {
            "Content-Type": script.content_type,
            "Connection": "close",
            **framing,
            **script.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
