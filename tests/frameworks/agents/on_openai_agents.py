"""A handoff, an agent as a tool, and a renamed tool with a context."""

from dataclasses import dataclass

import world
from agents import Agent, FunctionTool, RunContextWrapper, Runner, function_tool


@dataclass
class User:
    home: str


@function_tool(name_override="get_weather")
def look_up(ctx: RunContextWrapper[User], city: str) -> str:
    """Get the weather in a city."""
    assert ctx.context.home == world.PRIVATE
    return world.weather(city)


forecaster = Agent(name="Forecaster", model="gpt-4o-mini", tools=[look_up])
desk = Agent(name="Desk", model="gpt-4o-mini", tools=[forecaster.as_tool("ask_forecaster", "Ask the forecaster.")])
triage = Agent(name="Triage", model="gpt-4o-mini", handoffs=[desk])
print(Runner.run_sync(triage, world.QUESTION, context=User(world.PRIVATE)).final_output)
world.show(look_up.__wrapped__, FunctionTool.__post_init__, Agent.as_tool)
