"""A renamed tool with deps, and a structured result with a validator."""

import world
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, RunContext
from pydantic_ai.tool_manager import ToolManager


class Report(BaseModel):
    summary: str


async def look_up(ctx: RunContext[str], city: str) -> str:
    """Get the weather in a city."""
    assert ctx.deps == world.PRIVATE
    return world.weather(city)


tools = FunctionToolset([look_up]).renamed({"get_weather": "look_up"})
agent = Agent("openai:gpt-4o-mini", deps_type=str, output_type=Report, toolsets=[tools])


@agent.output_validator
def check(report: Report) -> Report:
    print("checked")
    return report


print(agent.run_sync(world.QUESTION, deps=world.PRIVATE).output)
world.show(look_up, ToolManager.for_run_step)
