import pytest

from benchmarks import written
from benchmarks.accuracy import symptoms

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
}


@pytest.mark.parametrize("batch", written.BATCHES)
def test_the_written_cases_are_judged_as_labelled(batch):
    rows = ((case, {"id": batch, "tools": case.tools, "messages": case.messages}) for case in written.cases(batch))
    assert [case.lines[0] for case, row in rows if symptoms(row) != case.expected] == KNOWN[batch]
