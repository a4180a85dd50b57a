import anthropic
from claude_loop import answer
from weather import URL

print(answer(anthropic.AnthropicVertex(base_url=URL, region="global", project_id="shop", access_token="none")))
