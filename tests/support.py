"""What tests in every area share: chat messages, a loopback model server and the installed command."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from calltape.tracer.files.chat_log import recording_of
from tests import forkserver

ROOT = Path(__file__).resolve().parent.parent
COMMAND = forkserver.COMMAND


def tool(name, description="", required=None, **properties):
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


WEATHER = tool(
    "get_weather",
    "Current weather in a city. 查询城市现在的天气。",
    required=["city"],
    city={"type": "string"},
    units={"type": "string", "enum": ["metric", "imperial"]},
)
EMAIL = tool("send_email", "Send an email. 发送邮件。", to={"type": "string"}, body={"type": "string"})


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def call(call_id, name, arguments):
    raw = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": raw}}


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(call_id, content):
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def chat_log(*messages, name="log", tools=(WEATHER, EMAIL), **request):
    """The recording of a Chat Completions log."""
    return recording_of(name, {"model": "scripted", **request, "messages": list(messages), "tools": list(tools)})


def completion(message, **body):
    """A server's answer that carries this assistant message."""
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
    usage = {"prompt_tokens": 400, "completion_tokens": 20, "total_tokens": 420}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "scripted", "usage": usage}
    return {"status": 200, "json": {**head, "choices": [choice], **body}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append(request)
        answer = self.server.respond(request)
        answer = completion(answer) if "role" in answer else answer
        body = (answer["sse"] if "sse" in answer else json.dumps(answer["json"])).encode()
        self.send_response(answer.get("status", 200))
        self.send_header("Content-Type", "text/event-stream" if "sse" in answer else "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in answer.get("headers", {}).items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *args):
        pass


class BackgroundServer(ThreadingHTTPServer):
    """Serves from a thread for as long as its `with` block lasts."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class ModelServer(BackgroundServer):
    """Serves `queue` in order, or whatever `respond` is replaced with. `seen` holds the requests.

    An answer is an assistant message, or `{"status", "json" | "sse", "headers"}`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.seen, self.queue = f"http://127.0.0.1:{self.server_port}", [], []

    def respond(self, request):
        return self.queue.pop(0)


def calltape(*arguments, code=0, **options):
    """Runs the installed command, and checks its exit code unless `code` is None."""
    done = forkserver.run(COMMAND, *arguments, **options)
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def calltape_json(*arguments, **options):
    return json.loads(calltape(*arguments, "--json", **options).stdout)
