import json

import pytest

from benchmarks import written
from benchmarks.accuracy import findings, symptoms

# The requests of the cases that the rules still get wrong. docs/accuracy.md counts them.
KNOWN = {
    "first": [],
    "second": [
        "What's Dana Whitfield's phone number in the CRM?",
        "Get me a taxi from 12 King Street",
        "Book me with Dr. Okafor on Monday at 10",
        "Pods in prod",
        "Where is 1?",
        "Write a short update for my boss saying the deal closed",
    ],
    "third": ["How much data have I used this month?"],
    "fourth": [],
    "fifth": ["Restart the router, you say? Fine. The router restarted and is green."],
    "sixth": ["My payment page is stuck."],
}


@pytest.mark.parametrize("batch", written.BATCHES)
def test_the_written_cases_are_judged_as_labelled(batch):
    rows = ((case, {"id": batch, "tools": case.tools, "messages": case.messages}) for case in written.cases(batch))
    unlabelled = {"no_answer"}
    assert [case.lines[0] for case, row in rows if symptoms(row) - unlabelled != case.expected] == KNOWN[batch]


def as_json(message, escaped):
    """With its result and its arguments as `json.dumps` writes them."""

    def dumped(text):
        return json.dumps(json.loads(text) if text.startswith("{") else {"result": text}, ensure_ascii=escaped)

    if message["role"] == "tool":
        return message | {"content": dumped(message["content"])}
    calls = [
        call | {"function": call["function"] | {"arguments": dumped(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message


def test_chinese_is_judged_alike_when_json_escapes_it():
    def judged(case, escaped):
        row = {"id": "case", "tools": case.tools, "messages": [as_json(message, escaped) for message in case.messages]}
        return [(finding.symptom, finding.cause, finding.message) for finding in findings(row)]

    cases = [case for batch in written.BATCHES for case in written.cases(batch)]
    chinese = [case for case in cases if any(line[:2] in ("< ", "> ") and not line.isascii() for line in case.lines)]
    assert len(chinese) > 40
    assert [case.lines for case in chinese if judged(case, True) != judged(case, False)] == []
