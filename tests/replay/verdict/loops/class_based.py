"""A right loop in a class, whose tool is a method that returns a dataclass."""

import json
from dataclasses import asdict, dataclass

from openai import OpenAI

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "Weather.", "parameters": CITY}}]


@dataclass
class Weather:
    city: str
    degrees: int


class Agent:
    def __init__(self):
        self.client, self.history = OpenAI(), []

    def get_weather(self, city: str) -> Weather:
        return Weather(city, {"Oslo": -3, "Rome": 19, "Lima": 24}[city])

    def run(self, call):
        try:
            given = json.loads(call.function.arguments)
            known = {name: given[name] for name in given if name in CITY["properties"]}  # unfiltered: known = given
            if call.function.name == "get_weather":
                return json.dumps(asdict(self.get_weather(**known)))
            return json.dumps({"error": "LookupError: no such tool"})
        except Exception as error:  # uncaught: except ImportError as error:
            return json.dumps({"error": repr(error)})

    def answer(self, question):
        self.history.append({"role": "user", "content": question})
        for _ in range(8):
            reply = self.client.chat.completions.create(model="m", messages=self.history, tools=TOOLS)
            said = reply.choices[0].message
            self.history.append(said)
            calls = said.tool_calls
            if not calls:
                return said.content
            for call in calls:  # dropped: for call in calls[:1]:
                message = {"role": "tool", "content": self.run(call)}
                message.update(tool_call_id=call.id)  # same_id: message.update(tool_call_id=calls[0].id)
                self.history.append(message)
        return "Too many rounds."


if __name__ == "__main__":
    print(Agent().answer("How warm is it?"))
