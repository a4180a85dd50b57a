"""Anthropic Messages on Amazon Bedrock, where the URL names the model and says whether the reply is streamed."""

from collections.abc import Container, Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from calltape.tracer.model import Reply
from calltape.tracer.providers import aws
from calltape.tracer.providers.anthropic import Anthropic
from calltape.tracer.providers.base import Object, Post, Unclaimed, bearer, under_model

_VERSION = "bedrock-2023-05-31"


class AnthropicOnBedrock(Unclaimed, Anthropic):
    NAME = "anthropic_bedrock"
    VENDOR = replace(aws.BEDROCK, custom_headers_variable=Anthropic.VENDOR.custom_headers_variable)
    PATHS = ("/invoke", "/invoke-with-response-stream")
    SHARES_PATH = True  # with every other model on Bedrock, and with LangServe
    FRAMING = aws.EventStream(in_chunks=True)

    def accepts(self, members: Container[str]) -> bool:
        return "messages" in members and "anthropic_version" in members

    def implied(self, url: str, headers: Mapping[bytes, bytes]) -> Object:
        return aws.model_in(url) | ({"stream": True} if urlsplit(url).path.endswith(self.PATHS[1]) else {})

    def reply(self, body: Object) -> Reply:
        reply = super().reply(body)
        return replace(reply, error=reply.error or aws.refusal_in(body))

    def path_under(self, root: str) -> str:
        return root.removesuffix("/model") + "/model"

    def post(self, url: str, request: Object) -> Post:
        sent = under_model(url, request, self.PATHS[bool(request.get("stream"))])
        return Post(sent.url, {"anthropic_version": _VERSION} | sent.body)

    def headers(self, key: str, key_variable: str, query: str) -> dict[str, str]:
        return bearer(key)
