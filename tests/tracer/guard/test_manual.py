import json

from tests import docs
from tests.support import asks, call, says
from tests.tracer.capture.hosts import python, stored


def test_the_examples_run_one_after_another(model):
    def respond(request):
        if "tools" not in request or request["messages"][-1]["role"] == "tool":
            return says("晴，21 度。")
        return asks(call(f"c{len(model.seen)}", "get_weather", {"city": request["messages"][-1]["content"][:2]}))

    model.respond = respond
    assert python("\n".join(docs.examples("guards.md"))).stdout == "晴，21 度。\n晴，21 度。 None\n"
    assert json.loads(model.seen[-1]["messages"][-1]["content"]) == {"city": "杭州", "degrees": 21}
    assert [len(conversation.recording.runs) for conversation in stored()] == [0, 1, 1, 1]
