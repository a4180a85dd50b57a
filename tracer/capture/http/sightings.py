"""Notes the signs of a model call that is not recorded, so that `calltape run` can say why it recorded nothing.

Each sign is written when it is first seen, since a program may be killed. Only `calltape run` has them watched.
"""

import functools
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Literal
from urllib.parse import urlsplit

from calltape.tracer.capture.http import import_hooks
from calltape.tracer.capture.session.outgoing import sending
from calltape.tracer.capture.session.runtime import runtime
from calltape.tracer.jsontext import dumps, loads_or
from calltape.tracer.model import Json

# A library; a model request; a POST that was passed on; one through `http.client`.
Kind = Literal["import", "model", "post", "urllib"]

OVER_HTTP = (
    *("openai", "anthropic", "google.genai", "ollama", "dashscope", "botocore", "litellm", "mistralai", "cohere"),
    *("groq", "together", "zhipuai", "zai", "qianfan", "huggingface_hub.inference._client"),
)
OVER_GRPC = ("google.generativeai", "vertexai", "xai_sdk", "tritonclient.grpc")
IN_PROCESS = ("transformers", "llama_cpp", "vllm", "mlx_lm", "gpt4all", "sglang", "onnxruntime_genai")
IN_ANOTHER_PROGRAM = ("claude_agent_sdk",)
CHANNELS = {"grpc": "gRPC", "websockets": "WebSocket", "websocket": "WebSocket"}
LIBRARIES = (*OVER_HTTP, *OVER_GRPC, *IN_PROCESS, *IN_ANOTHER_PROGRAM)

_FILE = "sightings"
_MOST_POSTS = 20  # in one process
_posts: set[tuple[Kind, str]] = set()


def watch() -> None:
    if not runtime.outbox:  # the program has been told why
        return
    for name in (*LIBRARIES, *CHANNELS):
        import_hooks.when_imported(name, lambda module: _write("import", module.__name__))
    import_hooks.when_imported("http.client", _watch_connections)


def note_request(method: str, url: str, kind: Kind = "post") -> None:
    """Notes a request. Only its path is kept, as the rest may hold a credential."""
    if runtime.run_manifest and method == "POST" and len(_posts) < _MOST_POSTS:
        with suppress(ValueError):
            if (seen := (kind, runtime.redactor.label(urlsplit(url).path or "/"))) not in _posts:
                _posts.add(seen)
                _write(*seen)


def read(run_manifest: Path) -> list[Json]:
    """Lists what a run's processes have noted, each as its kind and a name or path."""
    with suppress(FileNotFoundError):
        return [loads_or(line, None) for line in run_manifest.with_name(_FILE).read_text("utf-8").splitlines()]
    return []


def _watch_connections(client: ModuleType) -> None:
    put = client.HTTPConnection.putrequest

    @functools.wraps(put)
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if not sending.get():  # otherwise it is being recorded
            note_request(method, url, "urllib")
        return put(connection, method, url, *args, **kwargs)

    client.HTTPConnection.putrequest = putrequest


def _write(kind: Kind, what: str) -> None:
    if runtime.run_manifest:
        with suppress(OSError), runtime.run_manifest.with_name(_FILE).open("ab", 0) as file:
            file.write(dumps([kind, what]) + b"\n")
