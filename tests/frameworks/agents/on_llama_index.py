"""A handoff to an agent whose renamed tool has a context and a preset argument."""

import asyncio

import world
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI


async def look_up(ctx: Context, city: str, home: str) -> str:
    """Get the weather in a city."""
    assert (await ctx.store.get("current_agent_name"), home) == ("forecaster", world.PRIVATE)
    return world.weather(city)


async def main():
    llm = OpenAI(model="gpt-4o-mini")
    tool = FunctionTool.from_defaults(async_fn=look_up, name="get_weather", partial_params={"home": world.PRIVATE})
    forecaster = FunctionAgent(name="forecaster", description="Forecasts.", tools=[tool], llm=llm, can_handoff_to=[])
    triage = FunctionAgent(name="triage", description="Routes.", llm=llm)
    print(await AgentWorkflow([triage, forecaster], root_agent="triage").run(world.QUESTION))
    world.show(tool.async_fn, tool.acall, tool.call)


asyncio.run(main())
