"""A renamed tool with everything that can be injected, a sub-agent inside a tool, and a structured response."""

import asyncio
from typing import Annotated

import world
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import BaseTool, InjectedState, ToolRuntime, tool
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel


@tool("get_weather")
def look_up(city: str, runtime: ToolRuntime[dict], state: Annotated[dict, InjectedState], settings: RunnableConfig):
    """Get the weather in a city."""
    assert runtime.context["home"] == settings["configurable"]["home"] == world.PRIVATE
    return world.weather(city)


class Report(BaseModel):
    summary: str


class AskForecaster(BaseTool):
    name: str = "ask_forecaster"
    description: str = "Ask the forecaster."

    def _run(self, input: str, run_manager=None) -> str:
        return str(create_agent("openai:gpt-4o-mini").invoke({"messages": [("user", input)]})["messages"][-1].content)


agent = create_agent("openai:gpt-4o-mini", [AskForecaster(), look_up], response_format=ToolStrategy(Report))
private = {"home": world.PRIVATE}
run = agent.ainvoke({"messages": [("user", world.QUESTION)]}, {"configurable": private}, context=private)
print(asyncio.run(run)["structured_response"])
world.show(look_up.func, BaseTool.run, BaseTool.arun, AskForecaster._run)
