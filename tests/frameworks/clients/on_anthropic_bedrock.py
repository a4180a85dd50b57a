import anthropic
from claude_loop import answer
from weather import URL

print(answer(anthropic.AnthropicBedrock(base_url=URL, aws_region="us-east-1", aws_access_key="a", aws_secret_key="b")))
