"""The table of docs/stress.md is what `calltape stress` says of each framework's first example, with its defaults."""

import re
from pathlib import Path

import pytest

from tests.frameworks import scripted
from tests.support import ROOT, calltape, calltape_json

pytestmark = pytest.mark.cold
TOOL = '''
QUESTION = "What is the weather in Paris?"

def get_weather(city: str) -> str:
    """Get the weather in a city.

    Args:
        city: The city's name.
    """
    return f"It is sunny in {city}."
'''
FIRST_EXAMPLES = {
    "LangChain": """
from langchain.agents import create_agent
print(create_agent("openai:gpt-4o-mini", tools=[get_weather]).invoke({"messages": [("user", QUESTION)]}))
""",
    "OpenAI Agents SDK": """
from agents import Agent, Runner, function_tool
print(Runner.run_sync(Agent(name="Bot", model="gpt-4o-mini", tools=[function_tool(get_weather)]), QUESTION))
""",
    "Pydantic AI": """
from pydantic_ai import Agent
print(Agent("openai:gpt-4o-mini", tools=[get_weather]).run_sync(QUESTION).output)
""",
    "LlamaIndex": """
import asyncio
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
async def main():
    print(await FunctionAgent(tools=[get_weather], llm=OpenAI(model="gpt-4o-mini")).run(QUESTION))
asyncio.run(main())
""",
    "smolagents": """
from smolagents import OpenAIModel, ToolCallingAgent, tool
print(ToolCallingAgent(tools=[tool(get_weather)], model=OpenAIModel("gpt-4o-mini")).run(QUESTION))
""",
}


@pytest.mark.parametrize("framework", FIRST_EXAMPLES)
def test_a_framework_has_the_outcomes_of_its_row(framework, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", f"{model.url}/v1")
    model.respond = scripted.respond
    Path("app.py").write_text(TOOL + FIRST_EXAMPLES[framework], "utf-8")
    calltape("run", "app.py")
    [conversation] = calltape_json("list")
    trials = calltape_json("stress", conversation["id"], "--yes", code=None)
    row = re.search(
        rf"(?m)^\| {framework} [^|]*\|([^|]*)\|([^|]*)\|$", (ROOT / "docs" / "stress.md").read_text("utf-8")
    )
    for outcome, cell in zip(("failed", "undecided"), row.groups(), strict=True):
        assert [trial["fault"] for trial in trials if trial["outcome"] == outcome] == re.findall(r"`(\w+)`", cell)
