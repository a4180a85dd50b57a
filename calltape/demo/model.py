"""A Chat Completions server on loopback that follows the script. Like a real one, it refuses an unanswered call."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from calltape.demo.script import SCENES, Scene
from calltape.tracer.model import Json

Respond = Callable[[str, Json], tuple[int, Json]]  # from a path and a request to a status and a body
_UNSCRIPTED = Scene(None, "", [], "This model is scripted, and that question is not in its script.")


def scripted(path: str, request: Json) -> tuple[int, Json]:
    messages = request["messages"]
    asked = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    answered = {message.get("tool_call_id") for message in messages}
    if missing := [call_id for call_id in asked if call_id not in answered]:
        text = f"Every tool call needs a tool message with its id. None answers {', '.join(missing)}."
        return 400, {"error": {"type": "invalid_request_error", "message": text}}
    scene = SCENES.get(next(message["content"] for message in messages if message["role"] == "user"), _UNSCRIPTED)
    done = sum(message["role"] == "assistant" for message in messages)
    choice: Json = {"message": {"role": "assistant", "content": scene.answer}, "finish_reason": "stop"}
    if done < len(scene.rounds):
        functions = [{"name": name, "arguments": arguments} for name, arguments in scene.rounds[done]]
        calls = [{"id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": f} for f in functions]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        choice = {"message": message, "finish_reason": scene.finish_reason}
    sent, received = (len(json.dumps(part, ensure_ascii=False).encode()) // 4 for part in (request, choice["message"]))
    time.sleep(received / 2000)  # so that the timing charts have something to show
    return 200, {
        "id": f"chatcmpl-{uuid.uuid4().hex[:12]}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "scripted",
        "choices": [{"index": 0, **choice}],
        "usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received},
    }


class _Server(ThreadingHTTPServer):
    respond: Respond


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        status, answer = self.server.respond(
            self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        streamed = isinstance(answer, str)
        body = (answer if streamed else json.dumps(answer, ensure_ascii=False)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(respond: Respond = scripted) -> Iterator[dict[str, str]]:
    """Yields the environment variables that send the SDKs here. A body that is a string goes out as a stream."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {
                "OPENAI_BASE_URL": f"{url}/v1",
                "ANTHROPIC_BASE_URL": url,
                **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "none"),
                **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
            }
        finally:
            server.shutdown()
