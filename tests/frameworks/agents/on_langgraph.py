"""A handoff tool of the program's own, which hands on the state, and then a tool that waits for a person."""

import world
from langchain.agents import AgentState, create_agent
from langchain.messages import ToolMessage
from langchain.tools import ToolRuntime
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt


class State(AgentState):
    home: str


def transfer_to_forecaster(runtime: ToolRuntime):
    """Hand over to the forecaster."""
    messages = [*runtime.state["messages"], ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)]
    return Command(goto="forecaster", update={**runtime.state, "messages": messages}, graph=Command.PARENT)


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    interrupt(f"Look up {city}?")
    return world.weather(city)


graph = StateGraph(State).add_edge(START, "triage")
graph.add_node("triage", create_agent("openai:gpt-4o-mini", [transfer_to_forecaster], state_schema=State))
graph.add_node("forecaster", create_agent("openai:gpt-4o-mini", [get_weather]))
app, config = graph.compile(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
app.invoke({"messages": [("user", "What is the weather in Paris?")], "home": world.PRIVATE}, config)
reply = app.invoke(Command(resume=True), config)
print(reply["messages"][-1].content, reply["home"] == world.PRIVATE)
