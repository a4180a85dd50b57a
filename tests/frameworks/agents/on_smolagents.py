"""A managed agent, whose tool is a class with a `setup`."""

import world
from smolagents import OpenAIModel, Tool, ToolCallingAgent


class Weather(Tool):
    name, description, output_type = "get_weather", "Get the weather in a city.", "string"
    inputs = {"city": {"type": "string", "description": "The city's name."}}  # noqa: RUF012

    def setup(self):
        self.home = world.PRIVATE

    def forward(self, city):
        assert self.home == world.PRIVATE
        return world.weather(city)


common = {"model": OpenAIModel("gpt-4o-mini"), "verbosity_level": -1}
forecaster = ToolCallingAgent([Weather()], name="forecaster", description="Forecasts.", **common)
print(ToolCallingAgent([], managed_agents=[forecaster], **common).run(world.QUESTION))
world.show(Weather.forward, Tool.__call__)
