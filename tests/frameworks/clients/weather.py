"""What the programs in this folder share. Each takes `plain` or `streamed` as its argument."""

import os
import sys
from pathlib import Path

URL, STREAMS = os.environ["MODEL_URL"], sys.argv[1] != "plain"
QUESTION = "What is the weather in Paris and Rome?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ABOUT = {"name": "get_weather", "description": "Get the weather in a city."}


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    with Path("effects.log").open("a") as log:
        print(city, file=log)
    return f"Sunny in {city}, {len(city)} degrees."
