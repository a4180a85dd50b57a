"""A model that speaks each vendor's own API, plain and streamed, as that vendor's SDK reads it.

It asks for the weather in Paris and Rome, and answers once it has results. It uses none of calltape's code.
"""

import base64
import json
import re
import struct
import zlib
from http.server import BaseHTTPRequestHandler

from tests.support import BackgroundServer

SECRET = "sk-proj-" + "Zx9Qw7Er5Ty3Ui1Op" * 2
ANSWER = f"天气晴。The key is {SECRET} for both."
PIECES = [ANSWER[start : start + 7] for start in range(0, len(ANSWER), 7)]
INPUT_TOKENS, OUTPUT_TOKENS = 40, 9
SSE, LINES, FRAMES = "text/event-stream", "application/x-ndjson", "application/vnd.amazon.eventstream"


def events(*values):
    return SSE, [f"event: {each.get('type', 'result')}\ndata: {json.dumps(each)}\n\n".encode() for each in values]


def frame(name, payload, kind="event"):
    named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH", len(k), k.encode(), 7, len(v)) + v.encode() for k, v in named.items()
    )
    body = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = start + struct.pack(">I", zlib.crc32(start)) + headers + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def halves(arguments):
    text = json.dumps(arguments)
    return text[:5], text[5:]


def gemini(calls, streams):
    def chunk(*parts, **end):
        counts = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **end}], "usageMetadata": counts}

    asked = [{"functionCall": {"name": "get_weather", "args": each}} for each in calls]
    if not streams:
        return chunk(*asked or [{"text": ANSWER}], finishReason="STOP")
    *first, last = [asked] if calls else [[{"text": piece}] for piece in PIECES]
    chunks = [*(chunk(*parts) for parts in first), chunk(*last, finishReason="STOP")]
    return SSE, [f"data: {json.dumps(each)}\r\n\r\n".encode() for each in chunks]


def ollama(calls, streams):
    def chunk(content="", **more):
        return {"model": "scripted", "message": {"role": "assistant", "content": content, **more}, "done": False}

    end = {"done": True, "done_reason": "stop", "prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS}
    asked = [
        {"id": f"call_{n}", "function": {"name": "get_weather", "arguments": each}} for n, each in enumerate(calls)
    ]
    if not streams:
        return (chunk(tool_calls=asked) if calls else chunk(ANSWER)) | end
    chunks = [chunk(tool_calls=[each]) for each in asked] or [*map(chunk, PIECES)]
    return LINES, [f"{json.dumps(each)}\n".encode() for each in (*chunks, chunk() | end)]


def converse(calls, streams):
    end = {"stopReason": "tool_use" if calls else "end_turn"}
    counts = {"usage": {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": 49}}
    heads = [{"toolUseId": f"tooluse_{n:022}", "name": "get_weather"} for n in range(len(calls))]
    if not streams:
        blocks = [{"toolUse": head | {"input": each}} for head, each in zip(heads, calls, strict=True)]
        return {"output": {"message": {"role": "assistant", "content": blocks or [{"text": ANSWER}]}}} | end | counts
    frames = [frame("messageStart", {"role": "assistant", "p": "abc"})]
    for index, (head, each) in enumerate(zip(heads, calls, strict=True)):
        place = {"contentBlockIndex": index}
        frames.append(frame("contentBlockStart", place | {"start": {"toolUse": head}}))
        frames += [frame("contentBlockDelta", place | {"delta": {"toolUse": {"input": h}}}) for h in halves(each)]
        frames.append(frame("contentBlockStop", place))
    texts = ({"contentBlockIndex": 0, "delta": {"text": piece}} for piece in PIECES if not calls)
    frames += [frame("contentBlockDelta", each) for each in texts]
    return FRAMES, [*frames, frame("messageStop", end), frame("metadata", counts)]


def claude(calls, streams, written=events):
    counts = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    uses = [
        {"type": "tool_use", "id": f"toolu_{n:022}", "name": "get_weather", "input": c} for n, c in enumerate(calls)
    ]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "usage": counts}
    end = {"stop_reason": "tool_use" if calls else "end_turn"}
    if not streams:
        return head | end | {"content": uses or [{"type": "text", "text": ANSWER}]}
    blocks = [(use | {"input": {}}, "input_json_delta", "partial_json", halves(use["input"])) for use in uses]
    said = [{"type": "message_start", "message": head | {"content": []}}]
    for index, (block, kind, key, pieces) in enumerate(
        blocks or [({"type": "text", "text": ""}, "text_delta", "text", PIECES)]
    ):
        said.append({"type": "content_block_start", "index": index, "content_block": block})
        said += [{"type": "content_block_delta", "index": index, "delta": {"type": kind, key: p}} for p in pieces]
        said.append({"type": "content_block_stop", "index": index})
    return written(*said, {"type": "message_delta", "delta": end, "usage": counts}, {"type": "message_stop"})


def claude_on_bedrock(calls, streams):
    def chunks(*values):
        return FRAMES, [
            frame("chunk", {"bytes": base64.b64encode(json.dumps(each).encode()).decode()}) for each in values
        ]

    return claude(calls, streams, chunks)


def dashscope(calls, streams, *, incremental, multimodal):
    def event(reason="null", content="", **said):
        content = [{"text": content}] * bool(content) if multimodal else content
        choice = {"finish_reason": reason, "message": {"role": "assistant", "content": content} | said}
        counts = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {"output": {"choices": [choice]}, "usage": counts, "request_id": "r-1"}

    def use(index, arguments, name="get_weather"):
        function = {"name": name, "arguments": arguments}
        return {"index": index, "id": name and f"call_{index:022}", "type": "function", "function": function}

    reason = "tool_calls" if calls else "stop"
    whole = {"tool_calls": [use(n, json.dumps(each)) for n, each in enumerate(calls)]} if calls else {"content": ANSWER}
    if not streams:
        return event(reason, **whole)
    if not incremental:
        starts = (event(content="".join(PIECES[:end])) for end in range(1, len(PIECES)) if not calls)
        return events(*starts, event(reason, **whole))
    parts = [part for n, each in enumerate(calls) for part in (use(n, halves(each)[0]), use(n, halves(each)[1], ""))]
    return events(*[event(tool_calls=[part]) for part in parts] or (event(content=p) for p in PIECES), event(reason))


_ROUTES = {
    "enerateContent": gemini,
    "/api/chat": ollama,
    "/converse": converse,
    "/invoke": claude_on_bedrock,
    "awPredict": claude,
}


class NativeModel(BackgroundServer):
    """`seen` holds each request's path, headers and body. `cities` are the arguments of the calls that it makes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.seen = f"http://127.0.0.1:{self.server_port}", []
        self.cities = [{"city": "Paris"}, {"city": "Rome"}]

    def respond(self, path, headers, body):
        """Gives a plain response, or a stream's content type and its chunks."""
        request = json.loads(body)
        calls = [] if re.search(rb'functionResponse|toolResult|tool_result|"role": ?"tool"', body) else self.cities
        if path.endswith("/generation"):
            if "prompt" in request["input"]:
                return {"output": {"text": "Hello.", "finish_reason": "stop"}, "request_id": "r-0"}
            streams, incremental = (
                headers.get("X-DashScope-SSE") == "enable",
                request["parameters"].get("incremental_output"),
            )
            return dashscope(calls, streams, incremental=incremental, multimodal="multimodal" in path)
        if "embed" in path:
            return {"embedding": [0.25, 0.5], "output": {"embeddings": [{"embedding": [0.25, 0.5]}]}}
        api = next(api for part, api in _ROUTES.items() if part in path)
        return api(calls, "stream" in path or request.get("stream", api is ollama))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers, body))
        answer = self.server.respond(self.path, self.headers, body)
        content_type, chunks = (
            ("application/json", [json.dumps(answer).encode()]) if isinstance(answer, dict) else answer
        )
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in (*chunks, b""):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, *arguments):
        pass
