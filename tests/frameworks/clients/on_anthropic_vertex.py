"""With no token in its environment, the client looks for Google's default credentials."""

import os

import anthropic
from claude_loop import answer
from weather import URL

token = os.environ.get("VERTEX_PASS")
print(answer(anthropic.AnthropicVertex(base_url=URL, region="global", project_id="shop", access_token=token)))
